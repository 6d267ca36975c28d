package planner

import (
	"cmp"
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// domain is a topology domain: the nodes that have the same value of one label and of all wider labels. The root is the cluster.
type domain struct {
	parent *domain
	label  scope.Label
	// value is "" for the nodes that lack the label. A gang cannot choose these as its domain, but may use them within a wider one.
	value string
	nodes []*v1.Node
	// indexes are the positions of nodes in the simulation's node list, whose order is fixed.
	indexes  []int
	children []*domain
	byValue  map[string]*domain
	// bound counts the gang's members that are already on these nodes.
	bound int
	// room caches roomFor, by basis. placed is the most members that a failed trial placed here. Both are -1 until known.
	room   [2]int
	placed int
}

func newDomain(parent *domain, label scope.Label, value string) *domain {
	return &domain{parent: parent, label: label, value: value, room: [2]int{-1, -1}, placed: -1}
}

func (d *domain) hasBound() bool { return d.bound > 0 }

func (d *domain) child(label scope.Label, value string) *domain {
	if d.byValue[value] == nil {
		if d.byValue == nil {
			d.byValue = map[string]*domain{}
		}
		d.byValue[value] = newDomain(d, label, value)
		d.children = append(d.children, d.byValue[value])
	}
	return d.byValue[value]
}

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
	for above := d.parent; above != nil && above.parent != nil; above = above.parent {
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
	// zone, if set, is the only value of the first label to try.
	zone string
	// byZone is set if the first label is the zone of the members' group.
	byZone bool
}

// level is the domains at one depth of a hierarchy.
type level struct {
	*hierarchy
	depth int
}

// layOut builds the hierarchies to try. A gang whose group may fall back tries one zone first, and then the whole cluster.
func (r *run) layOut(packing scope.Packing) {
	first := r.members[0]
	r.packs = len(packing.Keys) > 0
	r.sharesGroup = first.together.Group != "" && !slices.ContainsFunc(r.members, func(m *member) bool { return m.together.Group != first.together.Group })
	divide := func(byZone bool, required ...scope.Label) *hierarchy {
		if !byZone {
			return r.newHierarchy(packing, required...)
		}
		g := r.newHierarchy(packing, slices.Insert(required, 0, first.kind.route.Label)...)
		g.zone, g.byZone = first.together.Zone, true
		return g
	}
	if r.sharesGroup {
		r.hierarchies = append(r.hierarchies, divide(true))
	}
	// An outage or a volume may also let a member leave its group's zone. Its route then allows other zones.
	if !r.sharesGroup || slices.ContainsFunc(r.members, func(m *member) bool {
		return m.together.Scatters || m.together.Zone != "" && !slices.Equal(m.kind.route.Open.Values(), []string{m.together.Zone})
	}) {
		r.hierarchies = append(r.hierarchies, divide(false))
	}
	r.loosest = r.hierarchies[len(r.hierarchies)-1]
	// With pod affinity between members, the first one's domain decides for all. So each such domain gets a trial of its own.
	if labels := r.joinedBy(); len(labels) > 0 && len(r.Bound) == 0 {
		r.hierarchies = append(r.hierarchies, divide(r.loosest.byZone, labels...))
	}
}

// joinedBy returns the topology keys of the required pod affinity between members.
func (r *run) joinedBy() (labels []scope.Label) {
	for _, k := range r.kinds[:min(len(r.kinds), countedKinds)] {
		info, _ := framework.NewPodInfo(k.pod) // The filters report affinity that does not parse.
		for _, term := range info.GetRequiredAffinityTerms() {
			known := slices.ContainsFunc(labels, func(label scope.Label) bool { return label[0] == term.TopologyKey })
			if !known && slices.ContainsFunc(r.members, func(m *member) bool { return term.Matches(m.pod, nil) }) {
				labels = append(labels, scope.Label{term.TopologyKey})
			}
		}
	}
	return labels
}

func (r *run) newHierarchy(packing scope.Packing, required ...scope.Label) *hierarchy {
	if key := r.Spec.TopologyKey; key != "" {
		required = append(required, scope.Label{key})
	}
	g := &hierarchy{root: newDomain(nil, nil, ""), labels: required, required: len(required), widest: len(required)}
	for _, key := range slices.Backward(packing.Keys) {
		g.labels = append(g.labels, scope.Label{key})
	}
	if r.packs && !packing.Anywhere {
		g.widest++
	}
	bound := map[string]int{}
	for _, pod := range r.Bound {
		bound[pod.Spec.NodeName]++
	}
	nodes, values := r.sim.Nodes(), make([][]string, len(g.labels))
	for depth, label := range g.labels {
		values[depth] = r.planner.valuesOf(label, nodes)
	}
	for index, info := range nodes {
		d, node, members := g.root, info.Node(), 0
		if len(bound) > 0 {
			members = bound[node.Name]
		}
		for depth := 0; ; depth++ {
			if d.nodes, d.indexes, d.bound = append(d.nodes, node), append(d.indexes, index), d.bound+members; depth == len(g.labels) {
				break
			}
			d = d.child(g.labels[depth], values[depth][index])
		}
	}
	return g
}

// levels yields each hierarchy's levels, the narrowest first. A gang with bound members gets only the widest, in which arrange keeps it close to them.
func (r *run) levels(yield func(level) bool) {
	for _, g := range r.hierarchies {
		widest, joins := g.widestLevel()
		narrowest := len(g.labels)
		if joins {
			narrowest = widest.depth
		}
		for depth := narrowest; depth >= widest.depth; depth-- {
			if !yield(level{g, depth}) {
				return
			}
		}
	}
}

// widestLevel returns the widest level that has bound members, with joins set. Failing that, it returns the widest that has any domain.
func (g *hierarchy) widestLevel() (_ level, joins bool) {
	for depth := g.widest; g.root.hasBound() && depth <= len(g.labels); depth++ {
		if l := (level{g, depth}); slices.ContainsFunc(l.domains(), (*domain).hasBound) {
			return l, true
		}
	}
	for depth := g.widest; depth <= len(g.labels); depth++ {
		if l := (level{g, depth}); len(l.domains()) > 0 {
			return l, false
		}
	}
	return level{g, g.widest}, false
}

// domains returns the level's domains that the gang may use.
func (l level) domains() []*domain {
	domains := []*domain{l.root}
	for depth := 1; depth <= l.depth; depth++ {
		var narrower []*domain
		for _, d := range domains {
			narrower = append(narrower, d.children...)
		}
		domains = slices.DeleteFunc(narrower, func(d *domain) bool {
			return d.value == "" && (depth == l.depth || depth <= l.required) || depth == 1 && l.zone != "" && d.value != l.zone
		})
	}
	// Stay with the bound members, except in choosing a group's zone: the group's stored zone decides that.
	if (!l.byZone || l.depth > 1) && slices.ContainsFunc(domains, (*domain).hasBound) {
		return slices.DeleteFunc(domains, func(d *domain) bool { return d.bound == 0 })
	}
	return domains
}

// candidate is a domain with its sort keys.
type candidate struct {
	*domain
	// pressure is how badly the domain serves minResources, and preference is its position in the members' route. Lower is better.
	pressure, preference int
	// favoured is set if the scores would put the first member there.
	favoured bool
}

func (a candidate) comparePreference(b candidate) int {
	return cmp.Or(cmp.Compare(b.bound, a.bound), cmp.Compare(a.pressure, b.pressure), cmp.Compare(a.preference, b.preference))
}

// candidates returns the domains of a level that are not ruled out, the best first.
func (r *run) candidates(ctx context.Context, l level, goal int, on basis) ([]candidate, error) {
	var found []candidate
	preference := r.preference(ctx, on)
	for _, d := range l.domains() {
		if !r.mayFit(ctx, d, goal, on) || goal == len(r.members) && r.crowdEachOther(ctx, d, on) {
			continue
		}
		if pressure, roomy := r.later.pressure(ctx, l.widestAround(d), on); roomy {
			found = append(found, candidate{domain: d, pressure: pressure, preference: preference(d)})
		}
	}
	if len(found) < 2 {
		return found, ctx.Err()
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(a.comparePreference(b), cmp.Compare(a.value, b.value), cmp.Compare(a.wider(), b.wider()))
	})
	switch {
	case on == emptied: // The victims decide.
	case !r.packs && l.depth == 1:
		if err := r.markFavoured(ctx, found); err != nil {
			return nil, err
		}
		slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Or(a.comparePreference(b), compareBools(b.favoured, a.favoured)) })
	case goal == r.want:
		slices.SortStableFunc(found, func(a, b candidate) int {
			return cmp.Or(a.comparePreference(b), cmp.Compare(r.roomFor(ctx, a.domain, free), r.roomFor(ctx, b.domain, free)))
		})
	default: // No domain fits all members, so prefer the most room.
		slices.SortStableFunc(found, func(a, b candidate) int {
			return cmp.Or(a.comparePreference(b), cmp.Compare(r.roomFor(ctx, b.domain, free), r.roomFor(ctx, a.domain, free)))
		})
	}
	return found, ctx.Err()
}

func (l level) widestAround(d *domain) *domain {
	for range l.depth - l.widest {
		d = d.parent
	}
	return d
}

// preference returns a function that ranks a domain by the first scope, in the largest kind's route, where it has a node with room.
// It checks nodes and not the domain's name, since one rack name may be in use in several zones.
func (r *run) preference(ctx context.Context, on basis) func(*domain) int {
	route := r.kinds[0].route
	var existing sets.Set[string]
	if len(route.Preferred) > 0 {
		existing = sets.New(route.Label.Existing(r.hierarchies[0].root.nodes)...)
	}
	scopes := slices.Collect(route.Before(existing))
	return func(d *domain) int {
		for at, s := range scopes {
			for i, node := range d.nodes {
				if s.Contains(node) && r.roomOn(ctx, r.kinds[0], d.indexes[i], on) > 0 {
					return at
				}
			}
		}
		return len(scopes)
	}
}

// markFavoured lets the scores break a tie between the best of the sorted zones, as they do for a group that is not a gang.
func (r *run) markFavoured(ctx context.Context, zones []candidate) error {
	var best []string
	for _, zone := range zones {
		if zone.comparePreference(zones[0]) == 0 {
			best = append(best, zone.value)
		}
	}
	if len(best) == 1 {
		return nil
	}
	name, err := r.sim.Choose(ctx, r.kinds[0].pod, cycle.Limits{Within: []scope.Match{{Label: zones[0].label, Values: scope.NewSet(best...)}}, Terse: true})
	if node, missing := r.sim.Node(name); missing == nil {
		for i := range zones {
			zones[i].favoured = zones[i].value == zones[i].label.Of(node.Node())
		}
	}
	return err
}

// arrange returns the leaves of d in the order in which to fill them, so that the members use few of them: first the leaves
// with bound members, then the roomiest, and for the last members the tightest one that fits them.
func (r *run) arrange(ctx context.Context, d *domain, members int, on basis) (leaves []*domain) {
	if len(d.children) == 0 {
		return []*domain{d}
	}
	// The number that a failed trial placed is exact, even where devices or affinity set the limit.
	room := func(d *domain) int {
		if d.placed >= 0 && len(r.kinds) == 1 && on == free {
			return d.placed
		}
		return r.roomFor(ctx, d, on)
	}
	rest := slices.SortedFunc(slices.Values(d.children), func(a, b *domain) int {
		return cmp.Or(cmp.Compare(b.bound, a.bound), compareBools(a.value == "", b.value == ""), cmp.Compare(room(b), room(a)), cmp.Compare(a.value, b.value))
	})
	for len(rest) > 0 {
		next := 0
		for i := 1; rest[0].bound == 0 && members > 0 && i < len(rest) && rest[i].value != "" && room(rest[i]) >= members; i++ {
			if room(rest[i]) < room(rest[next]) {
				next = i
			}
		}
		chosen := rest[next]
		copy(rest[1:next+1], rest[:next])
		leaves, rest = append(leaves, r.arrange(ctx, chosen, min(members, room(chosen)), on)...), rest[1:]
		members -= room(chosen)
	}
	return leaves
}
