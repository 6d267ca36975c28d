package planner

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// candidate is a domain that is worth a trial, with its sort keys. Lower is better.
type candidate struct {
	*domain
	level level
	// pressure is how badly the domain serves minResources, and preference is its position in the members' route.
	pressure, preference int
	// fit decides between domains that are equally preferred.
	fit int
}

func (a candidate) comparePreference(b candidate) int {
	return cmp.Or(cmp.Compare(b.bound, a.bound), cmp.Compare(a.pressure, b.pressure), cmp.Compare(a.preference, b.preference))
}

// candidates yields the domains that the counts do not rule out, the best first.
// In a hurry, the narrower levels come last: what fits there also fits in the widest.
func (r *run) candidates(goal int, on basis) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		var postponed []candidate
		for _, l := range r.levels() {
			for _, c := range r.candidatesAt(l, goal, on) {
				if l.depth > l.widest && r.hurried() {
					postponed = append(postponed, c)
				} else if r.stopped() || !yield(c) {
					return
				}
			}
		}
		for _, c := range postponed {
			if r.stopped() || !yield(c) {
				return
			}
		}
	}
}

func (r *run) candidatesAt(l level, goal int, on basis) (found []candidate) {
	for _, d := range l.domains() {
		if !r.mayFit(d, goal, on) || goal == len(r.members) && r.crowdEachOther(d, on) {
			continue
		}
		widest := d
		for range l.depth - l.widest {
			widest = widest.parent
		}
		if pressure := r.later.pressure(widest, on); pressure != cramped {
			found = append(found, candidate{domain: d, level: l, pressure: pressure, preference: r.preference(d, on)})
		}
	}
	if len(found) > 1 && on == free { // With evictions, the victims decide.
		r.rate(found, goal)
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Or(a.comparePreference(b), cmp.Compare(a.fit, b.fit)) })
	return found
}

// rate sets the fit of one level's candidates.
func (r *run) rate(found []candidate, goal int) {
	if len(r.packing.Keys) == 0 && found[0].level.depth == 1 {
		r.favourByScores(found)
		return
	}
	for i, c := range found {
		if found[i].fit = r.roomFor(c.domain, free); goal < r.want { // No domain fits all members, so the most room is best.
			found[i].fit *= -1
		}
	}
}

// favourByScores lets the scores break a tie between the most preferred zones, as they do for a group that is not a gang.
func (r *run) favourByScores(zones []candidate) {
	best, tied := slices.MinFunc(zones, candidate.comparePreference), []string{}
	for _, zone := range zones {
		if zone.comparePreference(best) == 0 {
			tied = append(tied, zone.value)
		}
	}
	placed := r.place(r.kinds[0].pod, cycle.Limits{Within: []scope.Match{{Label: best.label, Values: scope.NewSet(tied...)}}, Terse: true})
	if placed == nil {
		return
	}
	r.remove(placed)
	favoured := best.label.Of(r.node(placed.Spec.NodeName).Node())
	for i := range zones {
		if zones[i].value == favoured {
			zones[i].fit = -1
		}
	}
}

// preference ranks a domain by the first scope, in the largest kind's route, where it has a node with room.
// It checks nodes and not the domain's name, since one rack name may be in use in several zones.
func (r *run) preference(d *domain, on basis) int {
	route, existing := r.kinds[0].route, sets.Set[string]{}
	if len(route.Preferred) > 0 {
		existing = r.zones()
	}
	scopes := slices.Collect(route.Before(existing))
	for at, s := range scopes {
		for node := range r.nodesIn(d) {
			if s.Contains(node.Node()) && r.roomOn(r.kinds[0], node, on) > 0 {
				return at
			}
		}
	}
	return len(scopes)
}

// arrange returns the leaves of d in the order in which to fill them, so that the members use few of them: first the leaves
// with bound members, then the roomiest, and for the last members the tightest one that fits them.
func (r *run) arrange(d *domain, members int, on basis) (leaves []*domain) {
	if len(d.children) == 0 {
		return []*domain{d}
	}
	// The number that a failed trial placed is exact, even where devices or affinity set the limit.
	room := func(d *domain) int {
		if d.placed >= 0 && len(r.kinds) == 1 && on == free {
			return d.placed
		}
		return r.roomFor(d, on)
	}
	rest := slices.SortedFunc(maps.Values(d.children), func(a, b *domain) int {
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
		leaves, rest = append(leaves, r.arrange(chosen, min(members, room(chosen)), on)...), rest[1:]
		members -= room(chosen)
	}
	return leaves
}
