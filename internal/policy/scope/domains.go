package scope

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Domains are what a pod's hard topology spread goes by.
type Domains struct {
	// Counted are the nodes that it counts.
	Counted Scope
	// Allowed are the nodes that the pod's settings allow. Serving are those that it can expect to use for now.
	Allowed, Serving Scope
	// Closed are values of Label, which need have no node.
	Label  Label
	Closed []string
}

// Lapsed counts the values of a topology key that the pod is allowed, but has to do without for now.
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
