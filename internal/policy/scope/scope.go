// Package scope describes sets of nodes by the values of a node label, such as zones or racks.
package scope

import (
	"iter"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Label is the keys of one node label, in order of precedence: a zone has a current key and a legacy one.
type Label []string

// Of returns a node's value, or "" if it has none.
func (l Label) Of(node *v1.Node) string {
	for _, key := range l {
		if value := node.Labels[key]; value != "" {
			return value
		}
	}
	return ""
}

// Existing returns, sorted, the values that some node has.
func (l Label) Existing(nodes []*v1.Node) []string {
	existing := sets.New[string]()
	for _, node := range nodes {
		existing.Insert(l.Of(node))
	}
	return sets.List(existing.Delete(""))
}

func (l Label) String() string { return strings.Join(l, ",") }

// Set is some values, in the order in which they were named. It never changes. The zero value is empty.
type Set struct {
	values  []string
	members sets.Set[string]
	text    string
}

// NewSet drops repeats.
func NewSet(values ...string) Set {
	if len(values) == 0 {
		return Set{}
	}
	s := Set{members: make(sets.Set[string], len(values))}
	for _, value := range values {
		if !s.members.Has(value) {
			s.members.Insert(value)
			s.values = append(s.values, value)
		}
	}
	s.text = strings.Join(s.values, ",")
	return s
}

// Has takes the same time however many values there are.
func (s Set) Has(value string) bool { return s.members.Has(value) }

// Values returns the values. The caller must not change them.
func (s Set) Values() []string { return s.values }

// Scope is the nodes that have one of some values of a label. The zero value is every node.
type Scope struct {
	// Reason says why a node outside the scope is refused.
	Reason string

	label Label
	// set is empty where any value will do.
	set Set
}

// Of returns the scope of the nodes whose label has a value in set, or, if set is empty, any value.
func Of(label Label, set Set, reason string) Scope {
	return Scope{label: label, set: set, Reason: reason}
}

// Everywhere reports whether the scope is every node, also those without the label.
func (s Scope) Everywhere() bool { return s.Reason == "" }

// Values lists the values. None means all of them.
func (s Scope) Values() []string { return s.set.values }

// Admits reports whether a node with that value is in the scope; "" is a node without one.
func (s Scope) Admits(value string) bool {
	if len(s.set.values) > 0 {
		return s.set.Has(value)
	}
	return value != "" || s.Everywhere()
}

// Contains reports whether node is in the scope.
func (s Scope) Contains(node *v1.Node) bool { return s.Admits(s.label.Of(node)) }

// String gives the values, "*" for any value, or "" for every node.
func (s Scope) String() string {
	if len(s.set.values) == 0 && !s.Everywhere() {
		return "*"
	}
	return s.set.text
}

// Key is equal for two scopes only if they hold the same nodes.
func (s Scope) Key() string { return s.label.String() + "=" + s.String() }

// Route is the scopes in which one pod looks for a node, in order.
type Route struct {
	// Preferred are values of Label that are searched one at a time, before Open as a whole.
	Label     Label
	Preferred []string
	// Open is every node that the pod may use, or preempt on.
	Open Scope
}

// PreferredScopes yields a scope for each preferred value that existing holds. So the work for a long list is bounded by the cluster.
func (r Route) PreferredScopes(existing sets.Set[string]) iter.Seq[Scope] {
	sameLabel := r.Label.String() == r.Open.label.String()
	return func(yield func(Scope) bool) {
		for _, value := range r.Preferred {
			if existing.Has(value) && (!sameLabel || r.Open.Admits(value)) && !yield(Of(r.Label, NewSet(value), "node(s) are not the preferred ones")) {
				return
			}
		}
	}
}
