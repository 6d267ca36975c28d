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

// basis is what room is counted on.
type basis int

const (
	free basis = iota
	// emptied is without the pods of lower priority.
	emptied
)

const (
	// Room is counted for the largest kinds only, since each costs a pass over the nodes.
	countedKinds     = 8
	rememberedShapes = 32
	// mostOnANode ends the count under a profile that does not limit a node's pods.
	mostOnANode = 4096
	// nodesBetweenChecks is how often a pass over the nodes asks whether it should give way.
	nodesBetweenChecks = 64
)

// nodeCounts is how many pods of one shape a node takes, plus one, on each basis. The key is the node's generation, which no other node has.
type nodeCounts map[int64][2]int32

// counter asks the local filters how many pods of a kind a node takes, by adding one after the other. The other
// filters can only lower that, so it rules domains out for certain. It is what makes a waiting gang cheap.
type counter struct {
	// key is the same for counters that count alike.
	key        string
	profile    framework.Framework
	passes     func(fwk.NodeInfo) bool
	info       *framework.PodInfo
	remembered nodeCounts
	// most is 1 for a kind that keeps its own pods off its node.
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
	// Past generations would pile up.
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

// avoidsItself reports whether the kind's anti-affinity allows one of its members on a host.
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

// roomUnheld is roomOn without the pods that are nominated there.
func (r *run) roomUnheld(ctx context.Context, k *kind, place int, on basis) int {
	node := r.sim.Nodes()[place]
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

// roomOn returns the most pods of a kind that the node at a place could take, beside some more pods.
func (r *run) roomOn(ctx context.Context, k *kind, place int, on basis, beside ...fwk.PodInfo) int {
	unheld := r.roomUnheld(ctx, k, place, on)
	if unheld == 0 {
		return 0
	}
	node, c := r.sim.Nodes()[place], k.counter
	nominees := slices.DeleteFunc(c.profile.NominatedPodsForNode(node.Node().Name), func(nominee fwk.PodInfo) bool {
		return corev1helpers.PodPriority(nominee.GetPod()) < corev1helpers.PodPriority(k.pod)
	})
	if others := slices.Concat(nominees, beside); len(others) > 0 {
		return c.count(ctx, node, r.evictable(node, on), others)
	}
	return unheld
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
		_ = node.RemovePod(klog.FromContext(ctx), info.GetPod()) // It is there.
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
	for i, place := range d.places {
		if pods >= enough || i%nodesBetweenChecks == 0 && r.sim.GiveWay(ctx) != nil { // The next trial reports that error.
			break
		}
		pods += r.roomOn(ctx, k, place, on)
	}
	return pods
}

// atMost returns how many of the members a domain could hold.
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

func (r *run) mayHold(ctx context.Context, d *domain, goal int, on basis) bool {
	return r.atMost(ctx, d, on) >= goal
}

// crowdEachOther reports whether a member leaves another kind too little room wherever it goes, as a launcher may its workers.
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
	for _, place := range d.places {
		if r.roomOn(ctx, one, place, on) == 0 {
			continue
		}
		needed := others.count + r.roomOn(ctx, others, place, on) - r.roomOn(ctx, others, place, on, one.counter.info)
		if room < 0 { // If that falls short, it has counted the whole domain.
			room = r.roomIn(ctx, others, d, on, needed)
		}
		if room >= needed || r.sim.GiveWay(ctx) != nil { // The next trial reports that error.
			return false
		}
	}
	return true
}

// roomFor is a domain's room, in members of the largest kind. It only puts domains in order.
func (r *run) roomFor(ctx context.Context, d *domain, on basis) int {
	if d.room[on] < 0 {
		usable := d
		if on == free {
			usable = &domain{places: r.usableNow(ctx, d.places)}
		}
		d.room[on] = r.roomIn(ctx, r.kinds[0], usable, on, math.MaxInt)
	}
	return d.room[on]
}

// usableNow leaves out the nodes that a filter which looks further refuses, such as those whose devices are taken.
func (r *run) usableNow(ctx context.Context, places []int) []int {
	lead := r.kinds[0]
	if lead.sociable || !lead.looksBeyondItsNode() {
		return places
	}
	// PreFilter may read the whole cluster, so it runs once for all domains. For an order that is exact enough.
	if r.leadState == nil {
		if r.leadState, _ = r.sim.Prefilter(ctx, lead.pod, cycle.Limits{}); r.leadState == nil { // The next trial reports an error.
			return places
		}
	}
	profile := r.sim.Profile(lead.pod.Spec.SchedulerName)
	return slices.DeleteFunc(slices.Clone(places), func(place int) bool {
		return !profile.RunFilterPlugins(ctx, r.leadState, lead.pod, r.sim.Nodes()[place]).IsSuccess()
	})
}
