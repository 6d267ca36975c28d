package planner

import (
	"context"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// basis says which pods are on a node when its room is counted.
type basis int

const (
	free basis = iota
	// emptied leaves out the pods of lower priority, where free counts all pods.
	emptied
)

const (
	// Room is counted for the largest kinds only, since each costs a pass over the nodes.
	countedKinds     = 8
	rememberedShapes = 32
	// mostOnANode stops the count under a profile that does not limit a node's pods.
	mostOnANode = 4096
	// nodesBetweenChecks is how often a pass over the nodes calls Yield.
	nodesBetweenChecks = 64
)

// nodeCounts caches how many pods of one shape fit on a node, by the node's unique generation and by basis. It stores one more, so that 0 is unknown.
type nodeCounts map[int64][2]int32

// counter counts how many pods of a kind the local filters admit on a node, by adding one after another. The other filters
// can only lower that count, so it rules domains out for certain, and a waiting gang needs few trials.
type counter struct {
	// key is equal for counters that give the same counts.
	key        string
	profile    framework.Framework
	passes     func(fwk.NodeInfo) bool
	info       *framework.PodInfo
	remembered nodeCounts
	// most is the limit for one node. It is 1 for a kind with anti-affinity to itself by hostname.
	most int
}

func (r *run) newCounter(ctx context.Context, k *kind) *counter {
	c, state := &counter{profile: r.sim.Profile(k.pod.Spec.SchedulerName), remembered: nodeCounts{}, most: mostOnANode}, framework.NewCycleState()
	c.passes = localFilters(ctx, c.profile, state, k.pod)
	c.info, _ = framework.NewPodInfo(k.pod) // With affinity that does not parse, its requests still count.
	if r.avoidsItself(k, c.info) {
		c.most = 1
	}
	own, _ := cycle.OwnShape(state)
	key, p := fmt.Sprintln(k.shape, k.devices, own, c.most, r.priority), r.planner
	if p.counts == nil || len(p.counts) >= rememberedShapes && p.counts[key] == nil {
		p.counts = map[string]nodeCounts{}
	}
	// Drop the counts of past generations, which would pile up.
	if known, nodes := p.counts[key], r.sim.Nodes(); known == nil || len(known) > 2*len(nodes) {
		for _, node := range nodes {
			if count, found := known[node.GetGeneration()]; found {
				c.remembered[node.GetGeneration()] = count
			}
		}
		p.counts[key] = c.remembered
	}
	c.key, c.remembered = key, p.counts[key]
	return c
}

func localFilters(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *v1.Pod) func(fwk.NodeInfo) bool {
	return upstream.Passes(ctx, profile, append(upstream.LocalFilters(), settings.NodeSelectorPlugin), state, pod)
}

// avoidsItself reports whether the kind's anti-affinity allows only one of its members on a host.
func (r *run) avoidsItself(k *kind, info *framework.PodInfo) bool {
	return slices.ContainsFunc(info.GetRequiredAntiAffinityTerms(), func(term fwk.AffinityTerm) bool {
		return term.TopologyKey == v1.LabelHostname && !slices.ContainsFunc(r.members, func(m *member) bool { return m.kind == k && !term.Matches(m.pod, nil) })
	})
}

func (r *run) counterOf(ctx context.Context, k *kind) *counter {
	if k.counter == nil {
		k.counter = r.newCounter(ctx, k)
	}
	return k.counter
}

// roomIgnoringNominees is roomOn without the node's nominations and reservations. Its result is cached.
func (r *run) roomIgnoringNominees(ctx context.Context, k *kind, index int, on basis) int {
	node := r.sim.Nodes()[index]
	if !k.route.Open.Contains(node.Node()) {
		return 0
	}
	c := r.counterOf(ctx, k)
	plusOne := c.remembered[node.GetGeneration()]
	if plusOne[on] == 0 {
		plusOne[on] = int32(c.count(ctx, node, r.evictable(node, on), nil)) + 1
		c.remembered[node.GetGeneration()] = plusOne
	}
	return int(plusOne[on]) - 1
}

// roomOn returns the most pods of a kind that the node at index could take, with its nominees and the pods in beside added.
func (r *run) roomOn(ctx context.Context, k *kind, index int, on basis, beside ...fwk.PodInfo) int {
	unreserved := r.roomIgnoringNominees(ctx, k, index, on)
	if unreserved == 0 {
		return 0
	}
	node, c := r.sim.Nodes()[index], k.counter
	nominees := slices.DeleteFunc(c.profile.NominatedPodsForNode(node.Node().Name), func(nominee fwk.PodInfo) bool {
		return corev1helpers.PodPriority(nominee.GetPod()) < corev1helpers.PodPriority(k.pod)
	})
	if others := slices.Concat(nominees, beside); len(others) > 0 {
		return c.count(ctx, node, r.evictable(node, on), others)
	}
	return unreserved
}

func (r *run) evictable(node fwk.NodeInfo, on basis) []fwk.PodInfo {
	return podsBelow(r.priority, node, on)
}

func podsBelow(priority int32, node fwk.NodeInfo, on basis) (lower []fwk.PodInfo) {
	if on == free {
		return nil
	}
	for _, info := range node.GetPods() {
		if corev1helpers.PodPriority(info.GetPod()) < priority {
			lower = append(lower, info)
		}
	}
	return lower
}

func (c *counter) count(ctx context.Context, node fwk.NodeInfo, without, with []fwk.PodInfo) (pods int) {
	if len(without) == 0 && !c.passes(node) {
		return 0
	}
	node = node.Snapshot()
	for _, info := range without {
		_ = node.RemovePod(klog.FromContext(ctx), info.GetPod()) // It fails only for a pod that is not on the node.
	}
	for _, info := range with {
		node.AddPodInfo(info)
	}
	most := c.most
	if node.Node().Labels[v1.LabelHostname] == "" {
		most = mostOnANode
	}
	for ; pods < most && c.passes(node); pods++ {
		node.AddPodInfo(c.info)
	}
	return pods
}

// roomIn is roomOn for a domain. It stops counting at enough.
func (r *run) roomIn(ctx context.Context, k *kind, d *domain, on basis, enough int) (pods int) {
	for i, index := range d.indexes {
		if pods >= enough || i%nodesBetweenChecks == 0 && r.sim.Yield(ctx) != nil { // The next trial reports that error.
			break
		}
		pods += r.roomOn(ctx, k, index, on)
	}
	return pods
}

// atMost returns an upper bound on the number of members that fit in a domain.
func (r *run) atMost(ctx context.Context, d *domain, on basis) (members int) {
	for i, k := range r.kinds {
		if i < countedKinds {
			members += min(r.roomIn(ctx, k, d, on, k.count), k.count)
		} else {
			members += k.count
		}
	}
	return members
}

func (r *run) mayFit(ctx context.Context, d *domain, goal int, on basis) bool {
	return r.atMost(ctx, d, on) >= goal
}

// crowdEachOther reports whether a member, wherever it goes in d, leaves too little room for another kind, as a launcher may for its workers.
func (r *run) crowdEachOther(ctx context.Context, d *domain, on basis) bool {
	counted := r.kinds[:min(len(r.kinds), countedKinds)]
	for _, one := range counted {
		if slices.ContainsFunc(counted, func(others *kind) bool { return one != others && r.crowdsOut(ctx, one, others, d, on) }) {
			return true
		}
	}
	return false
}

func (r *run) crowdsOut(ctx context.Context, one, others *kind, d *domain, on basis) bool {
	room := -1
	for _, index := range d.indexes {
		if r.roomOn(ctx, one, index, on) == 0 {
			continue
		}
		needed := others.count + r.roomOn(ctx, others, index, on) - r.roomOn(ctx, others, index, on, one.counter.info)
		if room < 0 { // roomIn stops at needed, so a smaller result is the whole domain's room.
			room = r.roomIn(ctx, others, d, on, needed)
		}
		if room >= needed || r.sim.Yield(ctx) != nil { // The next trial reports that error.
			return false
		}
	}
	return true
}

// roomFor returns a domain's room, in members of the largest kind. It is used only to sort domains.
func (r *run) roomFor(ctx context.Context, d *domain, on basis) int {
	if d.room[on] < 0 {
		usable := d
		if on == free {
			usable = &domain{indexes: r.usableNow(ctx, d.indexes)}
		}
		d.room[on] = r.roomIn(ctx, r.kinds[0], usable, on, math.MaxInt)
	}
	return d.room[on]
}

// usableNow drops the nodes that any filter refuses for the largest kind, such as nodes whose devices are taken. Counts use only the local filters.
func (r *run) usableNow(ctx context.Context, indexes []int) []int {
	lead := r.kinds[0]
	if lead.dependent || !lead.looksBeyondItsNode() {
		return indexes
	}
	// PreFilter may read the whole cluster, so it runs once for all domains. That is exact enough for sorting.
	if r.leadState == nil {
		if r.leadState, _ = r.sim.Prefilter(ctx, lead.pod, cycle.Limits{}); r.leadState == nil { // The next trial reports an error.
			return indexes
		}
	}
	profile := r.sim.Profile(lead.pod.Spec.SchedulerName)
	return slices.DeleteFunc(slices.Clone(indexes), func(index int) bool {
		return !profile.RunFilterPlugins(ctx, r.leadState, lead.pod, r.sim.Nodes()[index]).IsSuccess()
	})
}
