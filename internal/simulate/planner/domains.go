package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// domain is a topology domain: the nodes that have the same value of one label and of all wider labels. The root is the cluster.
type domain struct {
	parent *domain
	label  scope.Label
	// value is "" for the nodes that lack the label. A gang cannot choose these as its domain, but may use them within a wider one.
	value string
	// indexes are the positions of its nodes in the simulation's node list, whose order is fixed.
	indexes  []int
	children map[string]*domain
	// bound counts the gang's members that are already on these nodes.
	bound int
	// room and pressure cache roomFor and laterRoom.pressure, by basis. They are -1 until known.
	room, pressure [2]int
	// placed is the most members that a failed trial placed here, or -1.
	placed int
}

func newDomain(parent *domain, label scope.Label, value string) *domain {
	unknown := [2]int{-1, -1}
	return &domain{parent: parent, label: label, value: value, children: map[string]*domain{}, room: unknown, pressure: unknown, placed: -1}
}

func (d *domain) hasBound() bool { return d.bound > 0 }

// matches returns the label matches that confine a search to the domain.
func (d *domain) matches() []scope.Match {
	if d.parent == nil {
		return nil
	}
	return append(d.parent.matches(), scope.Match{Label: d.label, Values: scope.NewSet(d.value)})
}

func (d *domain) String() string {
	if d.parent == nil {
		return ""
	}
	return d.label[0] + " " + d.value
}

// wider names the domains that this one lies in, the widest first.
func (d *domain) wider() string {
	var names []string
	for above := d.parent; above != nil; above = above.parent {
		if above.value != "" && above.String() != d.String() && !slices.Contains(names, above.String()) {
			names = slices.Insert(names, 0, above.String())
		}
	}
	return strings.Join(names, ", ")
}

// hierarchy is a tree of domains, with one depth for each label.
type hierarchy struct {
	root *domain
	// labels go from widest to narrowest. All members must share the values of the first required labels. widest is the least depth that the gang may use.
	labels           []scope.Label
	required, widest int
	// byZone is set if the first label is the zone of the members' group. zone, if set, is the only one to try.
	byZone bool
	zone   string
}

// level is the domains at one depth of a hierarchy.
type level struct {
	*hierarchy
	depth int
}

// layOut builds the hierarchies to try. A gang whose group may fall back tries one zone first, and then the whole cluster.
func (r *run) layOut() {
	group := r.members[0].together.Group
	r.sharesGroup = group != "" && !slices.ContainsFunc(r.members, func(m *member) bool { return m.together.Group != group })
	if r.sharesGroup {
		r.loosest = r.addHierarchy(true)
	}
	// An outage or a volume may also let a member leave its group's zone. Its route then allows other zones.
	if !r.sharesGroup || slices.ContainsFunc(r.members, func(m *member) bool {
		return m.together.MayLeaveGroupZone || m.together.Zone != "" && !slices.Equal(m.kind.route.Open.Values(), []string{m.together.Zone})
	}) {
		r.loosest = r.addHierarchy(false)
	}
	// With pod affinity between members, the first one's domain decides for all. So each such domain gets a trial of its own.
	var joinedBy []scope.Label
	for _, k := range r.counted() {
		for _, term := range k.info.GetRequiredAffinityTerms() {
			known := slices.ContainsFunc(joinedBy, func(label scope.Label) bool { return label[0] == term.TopologyKey })
			if !known && slices.ContainsFunc(r.members, func(m *member) bool { return term.Matches(m.pod, nil) }) {
				joinedBy = append(joinedBy, scope.Label{term.TopologyKey})
			}
		}
	}
	if len(joinedBy) > 0 && len(r.Bound) == 0 {
		r.addHierarchy(r.loosest.byZone, joinedBy...)
	}
}

func (r *run) addHierarchy(byZone bool, required ...scope.Label) *hierarchy {
	h := &hierarchy{root: newDomain(nil, nil, ""), labels: required, byZone: byZone}
	if first := r.members[0]; byZone {
		h.labels, h.zone = slices.Insert(h.labels, 0, first.kind.route.Label), first.together.Zone
	}
	if key := r.Spec.TopologyKey; key != "" {
		h.labels = append(h.labels, scope.Label{key})
	}
	h.required, h.widest = len(h.labels), len(h.labels)
	for _, key := range slices.Backward(r.packing.Keys) {
		h.labels = append(h.labels, scope.Label{key})
	}
	if len(r.packing.Keys) > 0 && !r.packing.Anywhere {
		h.widest++
	}
	bound := map[string]int{}
	for _, pod := range r.Bound {
		bound[pod.Spec.NodeName]++
	}
	for index, node := range r.sim.Nodes() {
		d := h.root
		for _, label := range h.labels {
			value := label.Of(node.Node())
			if d.children[value] == nil {
				d.children[value] = newDomain(d, label, value)
			}
			d = d.children[value]
		}
		for members := bound[node.Node().Name]; d != nil; d = d.parent {
			d.indexes, d.bound = append(d.indexes, index), d.bound+members
		}
	}
	r.hierarchies = append(r.hierarchies, h)
	return h
}

// levels returns each hierarchy's levels, the narrowest first. A gang with bound members gets only the widest, in which arrange keeps it close to them.
func (r *run) levels() (levels []level) {
	for _, h := range r.hierarchies {
		widest, joins := h.widestLevel()
		for depth := len(h.labels); depth > widest.depth && !joins; depth-- {
			levels = append(levels, level{h, depth})
		}
		levels = append(levels, widest)
	}
	return levels
}

// widestLevel returns the widest level that has bound members, with joins set. Failing that, it returns the widest that has any domain.
func (h *hierarchy) widestLevel() (_ level, joins bool) {
	for depth := h.widest; h.root.hasBound() && depth <= len(h.labels); depth++ {
		if l := (level{h, depth}); slices.ContainsFunc(l.domains(), (*domain).hasBound) {
			return l, true
		}
	}
	for depth := h.widest; depth <= len(h.labels); depth++ {
		if l := (level{h, depth}); len(l.domains()) > 0 {
			return l, false
		}
	}
	return level{h, h.widest}, false
}

// domains returns the level's domains that the gang may use, by name.
func (l level) domains() []*domain {
	domains := []*domain{l.root}
	for depth := 1; depth <= l.depth; depth++ {
		var narrower []*domain
		for _, d := range domains {
			narrower = slices.AppendSeq(narrower, maps.Values(d.children))
		}
		domains = slices.DeleteFunc(narrower, func(d *domain) bool {
			return d.value == "" && (depth == l.depth || depth <= l.required) || depth == 1 && l.zone != "" && d.value != l.zone
		})
		slices.SortStableFunc(domains, func(a, b *domain) int { return cmp.Compare(a.value, b.value) })
	}
	// Stay with the bound members, except in choosing a group's zone: the group's stored zone decides that.
	if (!l.byZone || l.depth > 1) && slices.ContainsFunc(domains, (*domain).hasBound) {
		return slices.DeleteFunc(domains, func(d *domain) bool { return d.bound == 0 })
	}
	return domains
}
