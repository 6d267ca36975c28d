// Package nodeindex caches which nodes match the label queries of recent pods.
package nodeindex

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

const (
	maxQueries = 128
	// In a smaller cluster kube-scheduler filters every node anyway.
	minNodesToNarrow = 100
)

// Index follows the scheduler's snapshot rather than an informer. An informer's
// handler can lag behind the snapshot, and would then hide a node that fits.
// The zero value is ready for use, by one goroutine at a time.
type Index struct {
	nodes   []*v1.Node
	queries map[string]*query
	uses    uint64
	// values caches the results of Values until a node is added, deleted or relabelled.
	values map[string]sets.Set[string]
}

type query struct {
	matches func(*v1.Node) bool
	names   sets.Set[string]
	lastUse uint64
}

// Matching returns the names of the nodes that satisfy matches. That function may read only labels, and key must identify it.
// The caller must not change the result or keep it past the scheduling cycle.
func (x *Index) Matching(snapshot []fwk.NodeInfo, key string, matches func(*v1.Node) bool) sets.Set[string] {
	x.follow(snapshot)
	q := x.queries[key]
	if q == nil {
		q = x.remember(key, matches)
	}
	x.uses++
	q.lastUse = x.uses
	return q.names
}

// Values returns the distinct results of valueOf over all nodes. The rules of Matching apply to key, valueOf and the result.
func (x *Index) Values(snapshot []fwk.NodeInfo, key string, valueOf func(*v1.Node) string) sets.Set[string] {
	if x.follow(snapshot); x.values == nil {
		x.values = map[string]sets.Set[string]{}
	}
	if x.values[key] == nil {
		x.values[key] = sets.New[string]()
		for _, node := range x.nodes {
			x.values[key].Insert(valueOf(node))
		}
	}
	return x.values[key]
}

// Narrow is Matching, but returns nil where filtering every node is as cheap.
func (x *Index) Narrow(snapshot []fwk.NodeInfo, key string, matches func(*v1.Node) bool) sets.Set[string] {
	if len(snapshot) < minNodesToNarrow {
		return nil
	}
	if names := x.Matching(snapshot, key, matches); len(names) <= len(snapshot)/2 {
		return names
	}
	return nil
}

func (x *Index) remember(key string, matches func(*v1.Node) bool) *query {
	if x.queries == nil {
		x.queries = map[string]*query{}
	}
	if len(x.queries) >= maxQueries {
		maps.DeleteFunc(x.queries, func(_ string, q *query) bool { return q.lastUse+maxQueries/2 < x.uses })
	}
	q := &query{matches: matches, names: sets.New[string]()}
	for _, node := range x.nodes {
		q.update(node)
	}
	x.queries[key] = q
	return q
}

// follow brings the index up to date with the snapshot. An unchanged node costs one pointer comparison.
func (x *Index) follow(snapshot []fwk.NodeInfo) {
	if len(snapshot) != len(x.nodes) {
		x.realign(snapshot)
		return
	}
	for i, info := range snapshot {
		known, node := x.nodes[i], info.Node()
		if known == node {
			continue
		}
		if known.Name != node.Name {
			x.realign(snapshot)
			return
		}
		x.observe(known, node)
		x.nodes[i] = node
	}
}

// realign handles nodes that came, went or moved within the snapshot.
func (x *Index) realign(snapshot []fwk.NodeInfo) {
	gone := make(map[string]*v1.Node, len(x.nodes))
	for _, node := range x.nodes {
		gone[node.Name] = node
	}
	x.nodes, x.values = make([]*v1.Node, len(snapshot)), nil
	for i, info := range snapshot {
		node := info.Node()
		x.observe(gone[node.Name], node)
		x.nodes[i] = node
		delete(gone, node.Name)
	}
	for name := range gone {
		for _, q := range x.queries {
			q.names.Delete(name)
		}
	}
}

func (x *Index) observe(known, node *v1.Node) {
	if known == node || known != nil && maps.Equal(known.Labels, node.Labels) {
		return
	}
	x.values = nil
	for _, q := range x.queries {
		q.update(node)
	}
}

func (q *query) update(node *v1.Node) {
	if q.matches(node) {
		q.names.Insert(node.Name)
	} else {
		q.names.Delete(node.Name)
	}
}
