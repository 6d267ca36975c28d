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

// FirstInUse returns the key to write into a selector: the first that some node has, or else the first.
func (l Label) FirstInUse(nodes ...*v1.Node) string {
	for _, key := range l {
		if slices.ContainsFunc(nodes, func(node *v1.Node) bool { return node.Labels[key] != "" }) {
			return key
		}
	}
	return l[0]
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

	// zones is the term on the zone label, and rest are the terms that narrow the scope further.
	zones term
	rest  []term
}

// term admits the nodes whose label has a value in set or, unless required, those whose label has not. The zero value admits every node.
type term struct {
	label    Label
	set      Set
	required bool
}

func (t term) admits(value string) bool { return t.set.Has(value) == t.required }

var unlabelled = NewSet("")

// Of returns the scope of the nodes whose label has a value in set, or, if set is empty, any value.
func Of(label Label, set Set, reason string) Scope {
	if len(set.values) == 0 {
		return Scope{zones: term{label, unlabelled, false}, Reason: reason}
	}
	return Scope{zones: term{label, set, true}, Reason: reason}
}

// With narrows the scope to some values of a second label. lack describes the refused nodes in Reason, as in "have no such value".
func (s Scope) With(key string, values Set, lack string) Scope {
	return s.and(lack, term{Label{key}, values, true})
}

// Without leaves out the nodes whose label has a value in set. what describes them in Reason, as in "are in a closed zone".
func (s Scope) Without(label Label, set Set, what string) Scope {
	if len(set.values) == 0 {
		return s
	}
	return s.and(what, term{label, set, false})
}

// Match selects the nodes whose Label has one of Values. The value "" selects nodes without the label.
type Match struct {
	Label  Label
	Values Set
}

// Within narrows the scope to the nodes that meet every match.
func (s Scope) Within(matches []Match) Scope {
	if len(matches) == 0 {
		return s
	}
	terms, outside := make([]term, len(matches)), make([]string, len(matches))
	for i, m := range matches {
		terms[i], outside[i] = term{m.Label, m.Values, true}, m.Label[0]+"="+m.Values.text
	}
	return s.and("are outside "+strings.Join(outside, ", "), terms...)
}

func (s Scope) and(refused string, terms ...term) Scope {
	if s.rest = slices.Concat(s.rest, terms); s.Everywhere() {
		s.Reason = "node(s) " + refused
	} else {
		s.Reason += " or " + refused
	}
	return s
}

// narrowedTo returns the nodes of s that are in part. If part names zones, s must admit them.
func (s Scope) narrowedTo(part Scope) Scope {
	if !part.zones.required {
		part.zones = s.zones
	}
	part.rest = append(slices.Clip(part.rest), s.rest...)
	return part
}

// Everywhere reports whether the scope is every node, also those without the label.
func (s Scope) Everywhere() bool { return s.Reason == "" }

// Values lists the zones that the scope is limited to. None means all of them.
func (s Scope) Values() []string {
	if !s.zones.required {
		return nil
	}
	return s.zones.set.values
}

// Admits reports whether a node in that zone can be in the scope; "" is a node without one.
func (s Scope) Admits(zone string) bool {
	return s.zones.admits(zone) && !slices.ContainsFunc(s.rest, func(t term) bool {
		return !t.required && t.set.Has(zone) && (s.zones.label == nil || t.label[0] == s.zones.label[0])
	})
}

// Contains reports whether node is in the scope.
func (s Scope) Contains(node *v1.Node) bool {
	refuses := func(t term) bool { return !t.admits(t.label.Of(node)) }
	return !refuses(s.zones) && !slices.ContainsFunc(s.rest, refuses)
}

// Requirements says in node affinity what the scope's nodes have in common. That can name only one key of each label.
func (s Scope) Requirements() (all []v1.NodeSelectorRequirement) {
	for _, t := range append([]term{s.zones}, s.rest...) {
		switch {
		case t.label == nil:
		case t.required:
			all = append(all, v1.NodeSelectorRequirement{Key: t.label[0], Operator: v1.NodeSelectorOpIn, Values: t.set.values})
		case t.set.Has(""):
			all = append(all, v1.NodeSelectorRequirement{Key: t.label[0], Operator: v1.NodeSelectorOpExists})
		default:
			all = append(all, v1.NodeSelectorRequirement{Key: t.label[0], Operator: v1.NodeSelectorOpNotIn, Values: t.set.values})
		}
	}
	return all
}

// String gives the zones, "*" for any zone, or "" for every node, and then the other terms.
func (s Scope) String() string {
	text := s.zones.set.text
	if s.zones.set.Has("") && !s.zones.required {
		text = "*"
	}
	for _, t := range s.rest {
		operator := "="
		if !t.required {
			operator = "!="
		}
		text += ";" + t.label.String() + operator + t.set.text
	}
	return text
}

// Key is equal for two scopes only if they hold the same nodes.
func (s Scope) Key() string { return s.zones.label.String() + "=" + s.String() }
