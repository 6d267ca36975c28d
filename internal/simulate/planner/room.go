package planner

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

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
	countedKinds = 8
	cachedShapes = 32
	// mostOnANode stops the count under a profile that does not limit a node's pods.
	mostOnANode = 4096
)

// nodeCounts caches how many pods of one shape fit on a node, by the node's unique generation and by basis. It stores one more, so that 0 is unknown.
type nodeCounts map[int64][2]int32

// counter counts how many pods of a kind the local filters admit on a node, by adding one after another. The other filters
// can only lower that count, so it rules domains out for certain, and a waiting gang needs few trials.
type counter struct {
	passes func(fwk.NodeInfo) bool
	info   fwk.PodInfo
	cache  nodeCounts
	// onePerHost is set for a kind with anti-affinity to itself by hostname.
	onePerHost bool
}

func (r *run) newCounter(k *kind) counter {
	state := upstream.NewCycleState()
	c := counter{passes: upstream.Passes(r.ctx, k.profile, append(upstream.LocalFilters(), settings.NodeSelectorPlugin), state, k.pod), cache: nodeCounts{}}
	c.info = upstream.NewPodInfo(k.pod)
	c.onePerHost = slices.ContainsFunc(c.info.GetRequiredAntiAffinityTerms(), func(term fwk.AffinityTerm) bool {
		return term.TopologyKey == v1.LabelHostname && !slices.ContainsFunc(r.members, func(m *member) bool { return m.kind == k && !term.Matches(m.pod, nil) })
	})
	if k.index >= countedKinds {
		return c
	}
	own, _ := cycle.OwnShape(state)
	key, p := fmt.Sprintln(k.shape, k.devices, own, c.onePerHost, r.priority), r.planner
	if p.counts == nil || len(p.counts) >= cachedShapes && p.counts[key] == nil {
		p.counts = map[string]nodeCounts{}
	}
	if known := p.counts[key]; known != nil && len(known) <= 2*len(r.sim.Nodes()) { // Beyond that, it is mostly of past generations.
		c.cache = known
	}
	p.counts[key] = c.cache
	return c
}

func (r *run) counted() []*kind { return r.kinds[:min(len(r.kinds), countedKinds)] }

// roomOn returns the most pods of a kind that a node could take, with its nominees and the pods in beside added.
func (r *run) roomOn(k *kind, node fwk.NodeInfo, on basis, beside ...fwk.PodInfo) int {
	if !k.route.Open.Contains(node.Node()) {
		return 0
	}
	plusOne := k.cache[node.GetGeneration()]
	if plusOne[on] == 0 {
		plusOne[on] = int32(r.countOn(k, node, on, nil)) + 1
		k.cache[node.GetGeneration()] = plusOne
	}
	if plusOne[on] > 1 {
		nominees := slices.DeleteFunc(k.profile.NominatedPodsForNode(node.Node().Name), func(nominee fwk.PodInfo) bool {
			return corev1helpers.PodPriority(nominee.GetPod()) < corev1helpers.PodPriority(k.pod)
		})
		if others := slices.Concat(nominees, beside); len(others) > 0 {
			return r.countOn(k, node, on, others)
		}
	}
	return int(plusOne[on]) - 1
}

func (r *run) countOn(k *kind, node fwk.NodeInfo, on basis, with []fwk.PodInfo) (pods int) {
	without := r.evictable(node, on)
	if len(without) == 0 && !k.passes(node) {
		return 0
	}
	node = node.Snapshot()
	for _, info := range without {
		_ = node.RemovePod(klog.FromContext(r.ctx), info.GetPod()) // It fails only for a pod that is not on the node.
	}
	for _, info := range with {
		node.AddPodInfo(info)
	}
	for ; pods < k.mostOn(node) && k.passes(node); pods++ {
		node.AddPodInfo(k.info)
	}
	return pods
}

func (c *counter) mostOn(node fwk.NodeInfo) int {
	if c.onePerHost && node.Node().Labels[v1.LabelHostname] != "" {
		return 1
	}
	return mostOnANode
}

func (r *run) evictable(node fwk.NodeInfo, on basis) (lower []fwk.PodInfo) {
	if on == free {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(node.GetPods()), func(info fwk.PodInfo) bool { return corev1helpers.PodPriority(info.GetPod()) >= r.priority })
}

// roomIn is roomOn for a domain. It stops counting at enough.
func (r *run) roomIn(k *kind, d *domain, on basis, enough int) (pods int) {
	for node := range r.nodesIn(d) {
		if pods += r.roomOn(k, node, on); pods >= enough {
			return enough
		}
	}
	return pods
}

// atMost returns an upper bound on the number of members that fit in a domain.
func (r *run) atMost(d *domain, on basis) int {
	members := len(r.members)
	for _, k := range r.counted() {
		members -= k.count - r.roomIn(k, d, on, k.count)
	}
	return members
}

func (r *run) mayFit(d *domain, goal int, on basis) bool { return r.atMost(d, on) >= goal }

// crowdEachOther reports whether a member, wherever it goes in d, leaves too little room for another kind, as a launcher may for its workers.
func (r *run) crowdEachOther(d *domain, on basis) bool {
	return slices.ContainsFunc(r.counted(), func(one *kind) bool {
		return slices.ContainsFunc(r.counted(), func(others *kind) bool { return one != others && r.crowdsOut(one, others, d, on) })
	})
}

func (r *run) crowdsOut(one, others *kind, d *domain, on basis) bool {
	room := -1
	for node := range r.nodesIn(d) {
		if r.roomOn(one, node, on) == 0 {
			continue
		}
		needed := others.count + r.roomOn(others, node, on) - r.roomOn(others, node, on, one.info)
		if room < 0 { // roomIn stops at needed, so a smaller result is the whole domain's room.
			room = r.roomIn(others, d, on, needed)
		}
		if room >= needed {
			return false
		}
	}
	return true
}

// roomFor returns a domain's room, in members of the largest kind. It is used only to sort domains.
func (r *run) roomFor(d *domain, on basis) int {
	if d.room[on] < 0 {
		d.room[on] = 0
		for node := range r.nodesIn(d) {
			if room := r.roomOn(r.kinds[0], node, on); room > 0 && (on == emptied || r.usableNow(node)) {
				d.room[on] += room
			}
		}
	}
	return d.room[on]
}

// usableNow is false if any filter refuses the node for the largest kind, as when its devices are taken. Counts use only the local filters.
func (r *run) usableNow(node fwk.NodeInfo) bool {
	lead := r.kinds[0]
	if lead.dependent || !lead.looksBeyondItsNode() {
		return true
	}
	// PreFilter may read the whole cluster, so it runs once for all nodes. That is exact enough for sorting.
	state := r.leadState()
	return state == nil || lead.profile.RunFilterPlugins(r.ctx, state, lead.pod, node).IsSuccess()
}
