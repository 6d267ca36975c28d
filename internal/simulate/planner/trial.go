package planner

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

const (
	// After this many refusals the rest of a kind is skipped, unless its members have their own claims and the goal is not yet reached.
	refusalsPerKind = 3
	// retries bounds how often a failed trial is adjusted and repeated in one domain.
	retries = 8
)

// trial puts members into one domain of the simulation, until undo takes them out again.
type trial struct {
	*run
	domain *domain
	on     basis
	// The trial succeeds once goal members are placed, and stops once most are.
	goal, most int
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

type placement struct {
	*member
	// copy is the pod in the simulation.
	copy *v1.Pod
}

// assigner finds a node for one member, and reports whether it did.
type assigner func(context.Context, *member) (bool, error)

// fill returns the first trial that places goal members in a domain's free room, or nil.
func (r *run) fill(ctx context.Context, d *domain, goal int) (*trial, error) {
	t, order := r.newTrial(ctx, d, goal, free), r.order(goal)
	if reached, err := t.try(ctx, order, t.byScores()); reached || err != nil {
		return t, err
	}
	// If all members are alike and only local filters apply, another order cannot fit more.
	if r.isUniform() {
		return nil, nil
	}
	if len(t.leaves) > 1 {
		if reached, err := t.try(ctx, order, t.byTightness(t.leaves)); reached || err != nil {
			return t, err
		}
	}
	reached, err := t.tryRepeatedly(ctx, order, func() assigner { return t.byTightness([]*domain{d}) })
	if !reached {
		return nil, err
	}
	return t, t.sortByOrdinal(ctx)
}

func (r *run) isUniform() bool { return len(r.kinds) == 1 && !r.kinds[0].looksBeyondItsNode() }

// newTrial orders the leaves as if all members were of the largest kind. Overestimating uses no extra leaf, but underestimating may.
func (r *run) newTrial(ctx context.Context, d *domain, goal int, on basis) *trial {
	most := r.want
	if on == emptied {
		most = goal
	}
	return &trial{run: r, domain: d, on: on, goal: goal, most: most, leaves: r.arrange(ctx, d, most, on), excluded: map[string][]string{}}
}

// tryRepeatedly adjusts a failed try and repeats it. The unplaced member goes first next time; if that order has failed too, its group avoids that zone.
func (t *trial) tryRepeatedly(ctx context.Context, order []*member, newAssigner func() assigner) (bool, error) {
	var tried [][]*member
	for range retries {
		if reached, err := t.try(ctx, order, newAssigner()); reached || err != nil || t.unplaced == nil {
			return reached, err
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
	return false, nil
}

// smallGang is the size up to which members of one kind are handled singly, because their volumes and devices differ.
const smallGang = 16

// promote moves first's kind to the front of the order. In a small gang, first itself leads if it has its own claims.
func (t *trial) promote(order []*member, first *member) []*member {
	alone := first.ownClaims && len(order) <= smallGang && t.stuckIn == ""
	order = slices.Clone(order)
	slices.SortStableFunc(order, func(a, b *member) int {
		return cmp.Or(compareBools(a.kind != first.kind, b.kind != first.kind), compareBools(alone && a != first, alone && b != first))
	})
	return order
}

// try assigns members in order. If it does not reach the goal, it leaves the simulation as it was.
func (t *trial) try(ctx context.Context, order []*member, assign assigner) (reached bool, _ error) {
	if err := t.assignAll(ctx, order, assign); err != nil || len(t.placed) >= t.goal {
		return err == nil, err
	}
	t.stuckIn = t.chosenZone()
	if t.on == free {
		t.domain.placed = max(t.domain.placed, len(t.placed))
	}
	return false, t.undo(ctx)
}

// assignAll assigns members in order. It retries the refused dependent members for as long as other members are being placed.
func (t *trial) assignAll(ctx context.Context, order []*member, assign assigner) error {
	t.unplaced = nil
	spare := len(order) - t.goal
	for before := -1; len(order) > 0 && len(t.placed) > before; {
		var again []*member
		refusals := map[*kind]int{}
		before = len(t.placed)
		for _, m := range order {
			if len(t.placed) >= t.most || spare < -refusalsPerKind {
				return nil
			}
			if refusals[m.kind] < refusalsPerKind || m.ownClaims && len(t.placed) < t.goal {
				if err := t.sim.Yield(ctx); err != nil {
					return err
				}
				if assigned, err := assign(ctx, m); err != nil {
					return err
				} else if assigned {
					continue
				}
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
	return nil
}

// chosenZone returns the zone that this trial gave the unplaced member's group, or "" if the zone was not the trial's choice.
func (t *trial) chosenZone() string {
	if t.unplaced == nil || t.sharesGroup || t.unplaced.together.Group == "" || t.unplaced.together.Zone != "" {
		return ""
	}
	for _, p := range t.placed {
		if node, err := t.sim.Node(p.copy.Spec.NodeName); err == nil && p.together.Group == t.unplaced.together.Group {
			return p.kind.route.Label.Of(node.Node())
		}
	}
	return ""
}

func (t *trial) limits(m *member, d *domain) cycle.Limits {
	limits := cycle.Limits{Within: d.matches(), Terse: true}
	if excluded, zone := t.excluded[m.together.Group], m.kind.route.Label; len(excluded) > 0 {
		others := slices.DeleteFunc(zone.Existing(t.domain.nodes), func(name string) bool { return slices.Contains(excluded, name) })
		limits.Within = append(limits.Within, scope.Match{Label: zone, Values: scope.NewSet(others...)})
	}
	return limits
}

func (t *trial) assign(ctx context.Context, m *member, limits cycle.Limits) (bool, error) {
	placed, _, err := t.sim.Seat(ctx, m.pod, limits)
	if placed != nil {
		t.placed = append(t.placed, placement{m, placed})
	}
	return placed != nil, err
}

// assignTo puts a member on the first of nodes that fits.
func (t *trial) assignTo(ctx context.Context, m *member, nodes ...string) (bool, error) {
	if len(nodes) == 0 {
		return false, nil
	}
	limits := t.limits(m, t.domain)
	limits.InOrder = nodes
	return t.assign(ctx, m, limits)
}

// byScores lets the scheduler's own search choose the node, in one leaf after another. Members come by ordinal, so neighbours share a leaf.
func (t *trial) byScores() assigner {
	current := map[*kind]int{}
	return func(ctx context.Context, m *member) (bool, error) {
		for i := range t.leaves {
			at := (current[m.kind] + i) % len(t.leaves)
			if len(t.leaves) > 1 && t.roomIn(ctx, m.kind, t.leaves[at], free, 1) == 0 {
				continue
			}
			limits := t.limits(m, t.leaves[at])
			if nodes := t.leaves[at].nodes; len(nodes) == 1 { // Name the only node, which saves the search a pass over the cluster.
				limits.InOrder = []string{nodes[0].Name}
			}
			if assigned, err := t.assign(ctx, m, limits); assigned || err != nil {
				current[m.kind] = at
				return assigned, err
			}
		}
		return false, nil
	}
}

// byTightness gives each member the fitting node with the least free room, in the first of domains that has one.
func (t *trial) byTightness(domains []*domain) assigner {
	var last *kind
	var nodes []string
	var current int
	return func(ctx context.Context, m *member) (bool, error) {
		if m.kind != last {
			last, nodes, current = m.kind, t.tightestFirst(m.kind, domains), 0
		}
		// The nodes that refused the previous member are tried last.
		for _, part := range [][2]int{{current, len(nodes)}, {0, current}} {
			if assigned, err := t.assignTo(ctx, m, nodes[part[0]:part[1]]...); assigned || err != nil {
				if assigned {
					current = part[0] + slices.Index(nodes[part[0]:], t.placed[len(t.placed)-1].copy.Spec.NodeName)
				}
				return assigned, err
			}
		}
		return false, nil
	}
}

func (t *trial) tightestFirst(k *kind, domains []*domain) (names []string) {
	type measured struct {
		name string
		left float64
	}
	resources := resourcesOf(k.requests)
	for _, d := range domains {
		nodes := make([]measured, 0, len(d.nodes))
		for i, node := range d.nodes {
			if info := t.sim.Nodes()[d.indexes[i]]; k.route.Open.Contains(node) {
				var left float64
				for _, resource := range resources {
					left += float64(unusedOn(info, resource)) / float64(t.total[resource])
				}
				nodes = append(nodes, measured{node.Name, left})
			}
		}
		slices.SortFunc(nodes, func(a, b measured) int { return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.name, b.name)) })
		for _, node := range nodes {
			names = append(names, node.name)
		}
	}
	return names
}

func (t *trial) undo(ctx context.Context) error {
	err := cmp.Or(t.unassign(ctx), t.addAll(ctx, t.victims))
	t.victims = nil
	return err
}

func (t *trial) unassign(ctx context.Context) error {
	for _, p := range slices.Backward(t.placed) {
		if err := cmp.Or(t.sim.Yield(ctx), t.sim.RemovePod(ctx, p.copy)); err != nil {
			return err
		}
	}
	t.placed = nil
	return nil
}

func (r *run) addAll(ctx context.Context, pods []*v1.Pod) error {
	for _, pod := range pods {
		if err := cmp.Or(r.sim.Yield(ctx), r.sim.AddPod(pod)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) removeAll(ctx context.Context, pods []*v1.Pod) error {
	for _, pod := range pods {
		if err := cmp.Or(r.sim.Yield(ctx), r.sim.RemovePod(ctx, pod)); err != nil {
			return err
		}
	}
	return nil
}

// plan returns the trial as a Plan, or nil for a nil trial.
func (t *trial) plan() *Plan {
	if t == nil {
		return nil
	}
	return &Plan{Seats: t.assignments(), Domain: t.domain.String(), Victims: slices.Clone(t.victims), within: t.domain.matches()}
}

func (t *trial) assignments() (assignments []Seat) {
	for _, p := range t.placed {
		assignments = append(assignments, Seat{p.pod, p.copy.Spec.NodeName})
	}
	return assignments
}

// kept returns the Plan of a trial that has replayed Request.Kept.
func (t *trial) kept() *Plan {
	plan := t.plan()
	if plan != nil {
		plan.Domain, plan.within, plan.Residents, plan.Same = t.Kept.Domain, t.Kept.within, t.Kept.Residents, true
	}
	return plan
}
