package planner

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// option is a node on which evictions may fit one more member.
type option struct {
	node string
	// cost is that of the node's cheapest pod, until preemption has been asked for its victims. It goes stale as the trial goes on.
	cost disruption
	// index breaks ties.
	index int
}

func (o *option) compare(other *option) int {
	return cmp.Or(o.cost.compare(other.cost), cmp.Compare(o.index, other.index))
}

// evictor assigns members one by one as preemption would, but only in the simulation, and with the budgets shared between them.
type evictor struct {
	*trial
	inFreeRoom nodeQueue
	left       budgets
	ranks      gangRanks
	// options are for one kind, the cheapest first. They are nil until that kind has found no free room.
	kind    *kind
	options []*option
	// asked has, by node, the victims that preemption has named for that kind.
	asked map[string][]*v1.Pod
	// listedFor is how many members had yet to be placed when the options were listed.
	listedFor int
}

func (t *trial) newEvictor(broken gangRanks) *evictor {
	return &evictor{trial: t, inFreeRoom: nodeQueue{trial: t, domains: t.leaves}, left: t.budgets(), ranks: maps.Clone(broken)}
}

func (e *evictor) remaining() int { return e.goal - len(e.placed) }

// varies reports whether a node that refuses m may take the next member of its kind.
func (e *evictor) varies(m *member) bool { return m.kind.dependent || m.ownClaims }

func (e *evictor) assignNext(m *member) bool {
	if m.kind != e.kind {
		e.kind, e.options, e.asked = m.kind, nil, map[string][]*v1.Pod{}
	}
	// The previous member found no free room, so this one needs victims too, unless the last ones have left room for more.
	if len(e.options) > 0 && len(e.placed) > 0 && !e.varies(m) && (e.assignTo(m, e.lastNode()) || e.takeCheapest(m)) {
		return true
	}
	if e.inFreeRoom.assignNext(m) {
		return true
	}
	if len(e.options) == 0 {
		e.listOptions(m.kind)
	}
	if !e.takeCheapest(m) {
		return false
	}
	if node := e.lastNode(); e.inFreeRoom.mayTakeAnother(node) {
		e.inFreeRoom.nodes = append(e.inFreeRoom.nodes, node)
	}
	return true
}

// assignOrEvict puts a member on a given node, and evicts pods if it has to.
func (e *evictor) assignOrEvict(m *member, node string) bool {
	if e.assignTo(m, node) {
		return true
	}
	e.options, e.asked = []*option{{node: node}}, map[string][]*v1.Pod{}
	return e.takeCheapest(m)
}

// listOptions makes an option of each node that has pods to evict.
func (e *evictor) listOptions(k *kind) {
	nodes := e.tightestFirst(k, e.leaves, func(node fwk.NodeInfo) bool { return len(e.evictable(node, emptied)) > 0 })
	e.rankGangs(k, nodes)
	e.options, e.listedFor = nil, e.remaining()
	for i := 0; i < len(nodes) && !e.stopped(); i++ {
		victims := e.asked[nodes[i]]
		if victims == nil {
			cheapest := slices.MinFunc(e.evictable(e.node(nodes[i]), emptied), func(a, b fwk.PodInfo) int { return e.ranks.compare(a.GetPod(), b.GetPod()) })
			victims = []*v1.Pod{cheapest.GetPod()}
		}
		e.options = append(e.options, &option{node: nodes[i], index: i, cost: e.ranks.disruptionOf(victims, 0)})
	}
	slices.SortFunc(e.options, (*option).compare)
}

// takeCheapest asks preemption for the victims of the first option. It takes them if they cost no more than expected, and else moves the option back.
func (e *evictor) takeCheapest(m *member) bool {
	lowered := new(*m.pod)
	lowered.Spec.Priority = &e.priority
	state := e.prefilter(lowered, e.limits(m, e.domain))
	preempter, _ := upstream.PreempterOf(m.kind.profile)
	for at := 0; state != nil && at < len(e.options) && !e.stopped(); {
		if e.hurried() { // Settle for a node that has been asked, if it keeps the budgets.
			settled := max(slices.IndexFunc(e.options[at:], func(o *option) bool { return e.asked[o.node] != nil && o.cost.violations == 0 }), 0) + at
			e.options[at], e.options[settled] = e.options[settled], e.options[at]
		}
		o := e.options[at]
		victims, violations, fits := preempter.Victims(e.ctx, state, lowered, e.node(o.node), e.left, e.ranks.compare)
		fits = fits && !slices.ContainsFunc(victims, e.overdue)
		switch cost := e.ranks.disruptionOf(victims, violations); {
		case fits && cost.compare(o.cost) > 0:
			o.cost, e.asked[o.node] = cost, victims
			behind, _ := slices.BinarySearchFunc(e.options[at+1:], o, (*option).compare)
			copy(e.options[at:], e.options[at+1:][:behind])
			e.options[at+behind] = o
		case fits && cost.gangs > 0 && e.remaining() <= e.listedFor/2 && !e.hurried():
			// With so few members left, a smaller or quicker gang may be enough.
			e.listOptions(m.kind)
			at = 0
		case fits && e.take(m, o.node, victims):
			return true
		case e.varies(m) && e.roomOn(m.kind, e.node(o.node), emptied) > 0:
			at++
		default:
			e.options = slices.Delete(e.options, at, at+1)
		}
	}
	return false
}

// take removes the victims and assigns the member, if the full search, with its extenders, accepts the node.
func (e *evictor) take(m *member, node string, victims []*v1.Pod) bool {
	if e.remove(victims...); !e.assignTo(m, node) {
		e.add(victims...)
		return false
	}
	e.victims = append(e.victims, victims...)
	delete(e.asked, node)
	e.left.spend(victims)
	e.ranks.markBroken(victims)
	return true
}
