package planner

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// hasLeftItsDomain reports whether a node of the plan has been relabelled out of its domain. replay would not notice, since no filter reads pack-by.
func (r *run) hasLeftItsDomain(plan *Plan) bool {
	domain := scope.Scope{}.Within(plan.within)
	return slices.ContainsFunc(plan.Seats, func(assignment Seat) bool {
		node, err := r.sim.Node(assignment.Node)
		return err == nil && !domain.Contains(node.Node())
	})
}

// replay removes the victims, and puts members on the nodes of an earlier plan. It returns nil if a member does not fit.
func (r *run) replay(ctx context.Context, assignments []Seat, victims []*v1.Pod) (*trial, error) {
	if len(assignments) < r.need {
		return nil, nil
	}
	if err := r.removeAll(ctx, victims); err != nil {
		return nil, err
	}
	t := &trial{run: r, domain: &domain{}, goal: len(assignments), most: len(assignments), victims: victims}
	if fits, err := t.reassign(ctx, assignments, t.assignTo); fits || err != nil {
		return t, err
	}
	return nil, t.undo(ctx)
}

// reassign removes the trial's members, makes the given assignments, and reports whether all of them fit. The trial's victims stay removed.
func (t *trial) reassign(ctx context.Context, assignments []Seat, assignTo func(context.Context, *member, ...string) (bool, error)) (bool, error) {
	members, nodes := make(map[types.UID]*member, len(t.members)), make(map[*member]string, len(assignments))
	for _, m := range t.members {
		members[m.pod.UID] = m
	}
	var order []*member
	for _, assignment := range assignments {
		m := members[assignment.Pod.UID]
		if m == nil {
			return false, nil
		}
		order, nodes[m] = append(order, m), assignment.Node
	}
	if err := t.unassign(ctx); err != nil {
		return false, err
	}
	err := t.assignAll(ctx, order, func(ctx context.Context, m *member) (bool, error) { return assignTo(ctx, m, nodes[m]) })
	return err == nil && len(t.placed) == len(assignments), err
}

// sortByOrdinal swaps nodes between members of a kind, so that consecutive ordinals share a leaf, if the filters allow it.
func (t *trial) sortByOrdinal(ctx context.Context) error {
	if len(t.leaves) < 2 {
		return nil
	}
	leafOf := make(map[string]int, len(t.domain.nodes))
	for i, leaf := range t.leaves {
		for _, node := range leaf.nodes {
			leafOf[node.Name] = i
		}
	}
	byKind := map[*kind][]int{}
	for i, p := range t.placed {
		byKind[p.kind] = append(byKind[p.kind], i)
	}
	before := t.assignments()
	traded := slices.Clone(before)
	for _, byOrdinal := range byKind {
		byLeaf := slices.Clone(byOrdinal)
		slices.SortStableFunc(byLeaf, func(a, b int) int { return cmp.Compare(leafOf[before[a].Node], leafOf[before[b].Node]) })
		slices.SortStableFunc(byOrdinal, func(a, b int) int { return cmp.Compare(t.placed[a].together.Ordinal, t.placed[b].together.Ordinal) })
		for i, at := range byOrdinal {
			traded[at].Node = before[byLeaf[i]].Node
		}
	}
	if slices.Equal(before, traded) {
		return nil
	}
	for _, assignments := range [][]Seat{traded, before} {
		if fits, err := t.reassign(ctx, assignments, t.assignTo); fits || err != nil {
			return err
		}
	}
	return errChanged
}
