package planner

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

const (
	// After this many refusals the rest of a kind is skipped, unless its members have their own claims and the goal is not yet reached.
	refusalsPerKind = 3
	// retries bounds how often a failed trial is adjusted and repeated in one domain.
	retries = 8
	// smallGang is the size up to which a single member is moved to the front of its kind, because their volumes and devices differ.
	smallGang = 16
)

// trial puts members into one domain of the simulation, until undo takes them out again.
type trial struct {
	*run
	domain *domain
	on     basis
	// The trial succeeds once goal members are placed.
	goal int
	// leaves are the narrowest domains within domain, in the order in which they are filled.
	leaves []*domain
	// excluded holds, by group, the zones in which an earlier try could not place the whole group.
	excluded map[string][]string

	placed  []placement
	victims []*v1.Pod
	// unplaced is the first member that found no node. stuckIn is the zone that the trial had given its group, if any.
	unplaced *member
	stuckIn  string
}

// placement is a member, with its copy in the simulation.
type placement struct {
	*member
	copy *v1.Pod
}

func (p placement) node() string { return p.copy.Spec.NodeName }

// fill returns a plan with goal members or more in a domain's free room, or nil.
func (r *run) fill(d *domain, goal int) *Plan {
	t, order := r.newTrial(d, goal, free), r.order(goal)
	switch {
	case t.try(order, t.byScores()):
		return t.plan()
	case r.isUniform(): // Another order cannot fit more.
		return nil
	case len(t.leaves) > 1 && t.try(order, t.byTightness(t.leaves...)):
		return t.plan()
	case t.tryRepeatedly(order, func() assigner { return t.byTightness(d) }):
		return t.planByOrdinal()
	}
	return nil
}

// isUniform reports whether all members are alike, and only local filters apply to them.
func (r *run) isUniform() bool { return len(r.kinds) == 1 && !r.kinds[0].looksBeyondItsNode() }

// newTrial orders the leaves as if all members were of the largest kind. Overestimating uses no extra leaf, but underestimating may.
func (r *run) newTrial(d *domain, goal int, on basis) *trial {
	t := &trial{run: r, domain: d, on: on, goal: goal, excluded: map[string][]string{}}
	t.leaves = r.arrange(d, t.most(), on)
	return t
}

// most is how many members the trial places if it can. Those beyond the goal take free room only.
func (t *trial) most() int {
	if t.on == emptied {
		return t.goal
	}
	return t.want
}

// tryRepeatedly adjusts a failed try and repeats it. The unplaced member goes first next time; if that order has failed too, its group avoids that zone.
func (t *trial) tryRepeatedly(order []*member, newAssigner func() assigner) bool {
	var tried [][]*member
	for range retries {
		if reached := t.try(order, newAssigner()); reached || t.unplaced == nil {
			return reached
		}
		tried, order = append(tried, order), t.promote(order, t.unplaced)
		if !slices.ContainsFunc(tried, func(before []*member) bool { return slices.Equal(before, order) }) {
			continue
		}
		if t.stuckIn == "" {
			break
		}
		group := t.unplaced.together.Group
		t.excluded[group], tried = append(t.excluded[group], t.stuckIn), nil
	}
	return false
}

// promote moves first's kind to the front of the order. In a small gang, first itself leads if it has its own claims.
func (t *trial) promote(order []*member, first *member) []*member {
	alone := first.ownClaims && len(order) <= smallGang && t.stuckIn == ""
	return slices.SortedStableFunc(slices.Values(order), func(a, b *member) int {
		return cmp.Or(compareBools(a.kind != first.kind, b.kind != first.kind), compareBools(alone && a != first, alone && b != first))
	})
}

// try assigns members in order. If it does not reach the goal, it leaves the simulation as it was.
func (t *trial) try(order []*member, assign assigner) (reached bool) {
	// Once time is up, the required members are enough. The others get a later plan.
	if t.assignAll(order, assign); len(t.placed) >= t.goal || t.on == free && t.stopped() && len(t.placed) >= t.need {
		return true
	}
	if t.stuckIn = t.chosenZone(); t.on == free {
		t.domain.placed = max(t.domain.placed, len(t.placed))
	}
	t.undo()
	return false
}

// assignAll assigns members in order. It retries the refused dependent members for as long as other members are being placed.
func (t *trial) assignAll(order []*member, assign assigner) {
	t.unplaced = nil
	spare := len(order) - t.goal
	for before := -1; len(order) > 0 && len(t.placed) > before; {
		var again []*member
		refusals := map[*kind]int{}
		before = len(t.placed)
		for _, m := range order {
			if len(t.placed) >= t.most() || spare < -refusalsPerKind || t.stopped() {
				return
			}
			if (refusals[m.kind] < refusalsPerKind || m.ownClaims && len(t.placed) < t.goal) && assign(m) {
				continue
			}
			if refusals[m.kind]++; m.kind.dependent {
				again = append(again, m)
			} else if t.unplaced = cmp.Or(t.unplaced, m); m.ownClaims {
				spare--
			}
		}
		order = again
	}
	if len(order) > 0 {
		t.unplaced = cmp.Or(t.unplaced, order[0])
	}
}

// chosenZone returns the zone that this trial gave the unplaced member's group, or "" if the zone was not the trial's choice.
func (t *trial) chosenZone() string {
	if t.unplaced == nil || t.sharesGroup || t.unplaced.together.Group == "" || t.unplaced.together.Zone != "" {
		return ""
	}
	for _, p := range t.placed {
		if p.together.Group == t.unplaced.together.Group {
			return p.kind.route.Label.Of(t.node(p.node()).Node())
		}
	}
	return ""
}

func (t *trial) limits(m *member, d *domain) cycle.Limits {
	limits := cycle.Limits{Within: d.matches(), Terse: true}
	if excluded := t.excluded[m.together.Group]; len(excluded) > 0 {
		others := sets.List(t.zones().Difference(sets.New(excluded...)))
		limits.Within = append(limits.Within, scope.Match{Label: m.kind.route.Label, Values: scope.NewSet(others...)})
	}
	return limits
}

// assign puts a member on the first of nodes that fits. With no nodes, the scheduler's own search chooses one in d.
func (t *trial) assign(m *member, d *domain, nodes ...string) bool {
	limits := t.limits(m, d)
	limits.InOrder = nodes
	placed := t.place(m.pod, limits)
	if placed != nil {
		t.placed = append(t.placed, placement{m, placed})
	}
	return placed != nil
}

func (t *trial) assignTo(m *member, node string) bool { return t.assign(m, t.domain, node) }

func (t *trial) lastNode() string { return t.placed[len(t.placed)-1].node() }

// unassign takes the members out, the last one first: a simulation can undo that without copying the nodes.
func (t *trial) unassign() {
	for _, p := range slices.Backward(t.placed) {
		t.remove(p.copy)
	}
	t.placed = nil
}

func (t *trial) undo() {
	t.unassign()
	t.add(t.victims...)
	t.victims = nil
}

func (t *trial) plan() *Plan {
	plan := &Plan{Domain: t.domain.String(), Victims: slices.Clone(t.victims), within: t.domain.matches()}
	for _, p := range t.placed {
		plan.Assignments = append(plan.Assignments, Assignment{p.pod, p.node()})
	}
	return plan
}
