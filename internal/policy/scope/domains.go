package scope

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Domains tells a pod's hard topology spread constraints which nodes to count, where settings or an outage narrow the pod's choice.
type Domains struct {
	// Counted are the nodes that the constraints count.
	Counted Scope
	// Allowed are the nodes that the pod's settings allow. Serving are the counted nodes that are not in a zone that is down.
	Allowed, Serving Scope
	// Closed are the closed zones, as values of Label. They are listed because they may have no node left.
	Label  Label
	Closed []string
}

// Lapsed counts the values of a topology key that the pod's settings allow, but that the pod cannot use for now.
func (d *Domains) Lapsed(key string, nodes []*v1.Node) int32 {
	allowed, serving := sets.New[string](), sets.New[string]()
	for _, node := range nodes {
		if value, found := node.Labels[key]; found && d.Serving.Contains(node) {
			serving.Insert(value)
		} else if found && d.Allowed.Contains(node) {
			allowed.Insert(value)
		}
	}
	for _, value := range d.Closed {
		if slices.Contains(d.Label, key) && d.Allowed.Admits(value) {
			allowed.Insert(value)
		}
	}
	return int32(allowed.Difference(serving).Len())
}
