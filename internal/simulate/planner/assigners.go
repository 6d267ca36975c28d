package planner

import (
	"cmp"
	"slices"

	fwk "k8s.io/kube-scheduler/framework"
)

// assigner finds a node for one member of a trial, and reports whether it did.
type assigner func(*member) bool

// byScores lets the scheduler's own search choose the node, in one leaf after another. Members come by ordinal, so neighbours share a leaf.
func (t *trial) byScores() assigner {
	current := map[*kind]int{}
	return func(m *member) bool {
		for i := range t.leaves {
			at := (current[m.kind] + i) % len(t.leaves)
			leaf := t.leaves[at]
			if len(t.leaves) > 1 && t.roomIn(m.kind, leaf, free, 1) == 0 {
				continue
			}
			var only []string
			if len(leaf.indexes) == 1 { // Name the only node, which saves the search a pass over the cluster.
				only = []string{t.sim.Nodes()[leaf.indexes[0]].Node().Name}
			}
			if t.assign(m, leaf, only...) {
				current[m.kind] = at
				return true
			}
		}
		return false
	}
}

// byTightness gives each member the fitting node with the least free room, in the first of domains that has one.
func (t *trial) byTightness(domains ...*domain) assigner {
	return (&nodeQueue{trial: t, domains: domains}).assignNext
}

// nodeQueue holds the nodes that may have free room for one kind, in the order in which to try them.
type nodeQueue struct {
	*trial
	domains []*domain
	kind    *kind
	nodes   []string
}

func (q *nodeQueue) assignNext(m *member) bool {
	if m.kind != q.kind {
		q.kind, q.nodes = m.kind, q.tightestFirst(m.kind, q.domains, m.kind.passes)
	}
	if len(q.nodes) == 0 || !q.assign(m, q.domain, q.nodes...) {
		return false
	}
	// The nodes that refused this member are tried last for the next one.
	at := slices.Index(q.nodes, q.lastNode())
	if q.nodes = append(q.nodes[at:], q.nodes[:at]...); !q.mayTakeAnother(q.nodes[0]) {
		q.nodes = q.nodes[1:]
	}
	return true
}

// mayTakeAnother is asked of a node that has just taken a member.
func (q *nodeQueue) mayTakeAnother(name string) bool {
	node := q.node(name)
	return q.kind.mostOn(node) > 1 && q.kind.passes(node)
}

// tightestFirst names the wanted nodes of each domain in turn, those with the least free room for a kind first.
func (t *trial) tightestFirst(k *kind, domains []*domain, wanted func(fwk.NodeInfo) bool) (names []string) {
	type measured struct {
		name string
		left float64
	}
	resources := k.requests.names()
	for _, d := range domains {
		var nodes []measured
		for node := range t.nodesIn(d) {
			if !k.route.Open.Contains(node.Node()) || !wanted(node) {
				continue
			}
			var left float64
			for _, resource := range resources {
				left += unusedOn(node, resource) / t.total[resource]
			}
			nodes = append(nodes, measured{node.Node().Name, left})
		}
		if k.dependent { // The snapshot takes its nodes from each zone in turn, and so does a hard spread.
			slices.SortStableFunc(nodes, func(a, b measured) int { return cmp.Compare(a.left, b.left) })
		} else {
			slices.SortFunc(nodes, func(a, b measured) int { return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.name, b.name)) })
		}
		for _, node := range nodes {
			names = append(names, node.name)
		}
	}
	return names
}
