// Package scope describes sets of nodes by the values of node labels, such as zones or racks. Such a set is a
// scope, and a pod's route is the list of scopes in which the scheduler looks for its node.
package scope

import (
	"slices"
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

// Set is an immutable set of label values that keeps their order. The zero value is empty.
type Set struct {
	values  []string
	members sets.Set[string]
	text    string
}

// NewSet returns the set of values, without repeats.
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

// Has reports, in constant time, whether value is in the set.
func (s Set) Has(value string) bool { return s.members.Has(value) }

// Values returns the values. The caller must not change them.
func (s Set) Values() []string { return s.values }

// Scope is a set of nodes, given by the values that their labels must or must not have. The zero value is every node.
type Scope struct {
	// Reason says why a node outside the scope is refused.
	Reason string

	first, second term
	also, except  []term
}

// term requires a node's label to have a value in set, or any value if set is empty. The zero value admits every node.
type term struct {
	applies bool
	label   Label
	set     Set
}

func (t term) admits(value string) bool {
	if len(t.set.values) > 0 {
		return t.set.Has(value)
	}
	return value != "" || !t.applies
}

func (t term) String() string {
	if len(t.set.values) == 0 && t.applies {
		return "*"
	}
	return t.set.text
}

// Of returns the scope of the nodes whose label has a value in set, or, if set is empty, any value.
func Of(label Label, set Set, reason string) Scope {
	return Scope{first: term{true, label, set}, Reason: reason}
}

// With narrows the scope to some values of a second label. lack describes the refused nodes in Reason, as in "have no such value".
func (s Scope) With(key string, values Set, lack string) Scope {
	s.second = term{true, Label{key}, values}
	return s.alsoRefusing(lack)
}

// Without leaves out the nodes whose label has a value in set. what describes them in Reason, as in "are in a closed zone".
func (s Scope) Without(label Label, set Set, what string) Scope {
	if len(set.values) == 0 {
		return s
	}
	s.except = append(slices.Clip(s.except), term{true, label, set})
	return s.alsoRefusing(what)
}

// Match selects the nodes whose Label has one of Values. The value "" selects nodes without the label.
type Match struct {
	Label  Label
	Values Set
}

// Within narrows the scope to the nodes that meet every match.
func (s Scope) Within(matches []Match) Scope {
	var outside []string
	for _, m := range matches {
		s.also = append(slices.Clip(s.also), term{true, m.Label, m.Values})
		outside = append(outside, m.Label[0]+"="+m.Values.text)
	}
	if len(matches) == 0 {
		return s
	}
	return s.alsoRefusing("are outside " + strings.Join(outside, ", "))
}

func (s Scope) alsoRefusing(what string) Scope {
	if s.Everywhere() {
		s.Reason = "node(s) " + what
	} else {
		s.Reason += " or " + what
	}
	return s
}

// narrowedTo returns s with its first and second terms replaced by those that part has. They must admit no more than the terms of s.
func (s Scope) narrowedTo(part Scope) Scope {
	if !part.first.applies {
		part.first = s.first
	}
	if !part.second.applies {
		part.second = s.second
	}
	part.also, part.except = s.also, s.except
	return part
}

// Everywhere reports whether the scope is every node, also those without the label.
func (s Scope) Everywhere() bool { return s.Reason == "" }

// Values lists the first label's values. None means all of them.
func (s Scope) Values() []string { return s.first.set.values }

// Admits reports whether a node with that value of the first label can be in the scope; "" is a node without one.
func (s Scope) Admits(value string) bool {
	return s.first.admits(value) && !slices.ContainsFunc(s.except, func(t term) bool {
		return t.set.Has(value) && (!s.first.applies || t.label[0] == s.first.label[0])
	})
}

// Contains reports whether node is in the scope.
func (s Scope) Contains(node *v1.Node) bool {
	for _, t := range s.except {
		if t.set.Has(t.label.Of(node)) {
			return false
		}
	}
	for _, t := range s.also {
		if !t.set.Has(t.label.Of(node)) {
			return false
		}
	}
	return s.first.admits(s.first.label.Of(node)) && s.second.admits(s.second.label.Of(node))
}

// String gives the values, "*" for any value, or "" for every node.
func (s Scope) String() string {
	text := s.first.String()
	if s.second.applies {
		text += ";" + s.second.label.String() + "=" + s.second.String()
	}
	for _, t := range s.also {
		text += ";" + t.label.String() + "=" + t.String()
	}
	for _, t := range s.except {
		text += ";" + t.label.String() + "!=" + t.String()
	}
	return text
}

// Key is equal for two scopes only if they hold the same nodes.
func (s Scope) Key() string { return s.first.label.String() + "=" + s.String() }
