package planner

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// Patience is how long past its grace period a victim is waited for.
const Patience = time.Minute

// overdue reports whether a pod should have ended long ago. Its room cannot be counted on.
func (r *run) overdue(pod *v1.Pod) bool {
	return pod.DeletionTimestamp != nil && !r.sim.Now().Before(pod.DeletionTimestamp.Add(Patience))
}

// withVictims returns a plan that needs the room of lower-priority pods, or nil.
func (r *run) withVictims(ctx context.Context) (*Plan, error) {
	if !r.mayFit(ctx, r.loosest.root, r.evictFor, emptied) {
		return nil, nil
	}
	// Terminating pods of lower priority are free victims. So a plan that is made again, even by the next leader, finds the same victims.
	ending, keptVictims, others := r.lowerPods()
	if len(ending) == 0 && !others {
		return nil, nil
	}
	if err := r.removeAll(ctx, ending); err != nil {
		return nil, err
	}
	plan, err := r.leastDisruptive(ctx, keptVictims, len(ending) > 0)
	if err = cmp.Or(err, r.addAll(ctx, ending)); plan == nil || err != nil {
		return nil, err
	}
	return plan, r.addEnding(ctx, plan, ending)
}

// leastDisruptive returns the plan of the narrowest level that has one, unless a wider level violates fewer budgets or evicts nobody.
// It leaves the simulation as it was.
func (r *run) leastDisruptive(ctx context.Context, keptVictims []*v1.Pod, someAreEnding bool) (best *Plan, _ error) {
	if r.Kept != nil {
		if t, err := r.replay(ctx, r.Kept.Seats, keptVictims); err != nil {
			return nil, err
		} else if t != nil {
			best = t.kept()
			return best, t.undo(ctx)
		}
	}
	violations := math.MaxInt
	for level := range r.levels {
		plan, done, err := r.cheapest(ctx, level)
		switch {
		case err != nil:
			return nil, err
		case plan == nil:
		case len(plan.Victims) == 0:
			return plan, nil
		case r.Spares:
			r.needsEviction = true
		case done.violations < violations:
			best, violations = plan, done.violations
		}
		if (violations == 0 || r.needsEviction) && !someAreEnding {
			break
		}
	}
	return best, nil
}

// lowerPods returns the lower-priority pods that are terminating, and those that Kept has yet to evict. others is set if any is not terminating.
func (r *run) lowerPods() (ending, keptVictims []*v1.Pod, others bool) {
	kept := sets.New[types.UID]()
	if r.Kept != nil {
		for _, victim := range r.Kept.Victims {
			kept.Insert(victim.UID)
		}
	}
	for _, node := range r.sim.Nodes() {
		for _, info := range r.evictable(node, emptied) {
			switch pod := info.GetPod(); {
			case r.overdue(pod):
			case pod.DeletionTimestamp != nil:
				ending = append(ending, pod)
			case kept.Has(pod.UID):
				keptVictims, others = append(keptVictims, pod), true
			default:
				others = true
			}
		}
	}
	return ending, keptVictims, others
}

// addEnding makes the terminating pods on the plan's nodes its victims. If it then has none, yet does not fit, it waits for all terminating pods.
func (r *run) addEnding(ctx context.Context, plan *Plan, ending []*v1.Pod) error {
	nodes := sets.New[string]()
	for _, assignment := range plan.Seats {
		nodes.Insert(assignment.Node)
	}
	for _, pod := range ending {
		if nodes.Has(pod.Spec.NodeName) {
			plan.Victims = append(plan.Victims, pod)
		}
	}
	if len(plan.Victims) > 0 || len(ending) == 0 {
		return nil
	}
	t, err := r.replay(ctx, plan.Seats, nil)
	if t == nil {
		plan.Victims = ending
	}
	return err
}

func (r *run) residents(plan *Plan) sets.Set[types.UID] {
	residents := sets.New[types.UID]()
	for _, assignment := range plan.Seats {
		if node, err := r.sim.Node(assignment.Node); err == nil {
			for _, info := range node.GetPods() {
				residents.Insert(info.GetPod().UID)
			}
		}
	}
	return residents
}

// cheapest returns the least disruptive plan among a level's most preferred domains. It leaves the simulation as it was.
func (r *run) cheapest(ctx context.Context, l level) (best *Plan, least disruption, _ error) {
	domains, err := r.candidates(ctx, l, r.evictFor, emptied)
	if err != nil {
		return nil, least, err
	}
	var chosen candidate
	for _, d := range domains {
		if best != nil && (len(best.Victims) == 0 || d.comparePreference(chosen) > 0 && least.violations == 0) {
			break
		}
		t := r.newTrial(ctx, d.domain, r.evictFor, emptied)
		if reached, err := t.makeRoom(ctx); err != nil {
			return nil, least, err
		} else if !reached {
			continue
		}
		budgets, err := r.budgets()
		if err != nil {
			return nil, least, err
		}
		done := disruptionOf(t.victims, budgets.spend(t.victims))
		if best == nil || done.violations < least.violations || done.compare(least) < 0 && d.comparePreference(chosen) == 0 {
			if err := t.sortByOrdinal(ctx); err != nil {
				return nil, least, err
			}
			best, chosen, least = t.plan(), d, done
		}
		if err := t.undo(ctx); err != nil {
			return nil, least, err
		}
	}
	return best, least, nil
}

// makeRoom is try with evictions.
func (t *trial) makeRoom(ctx context.Context) (bool, error) {
	order := t.order(t.goal)
	reached, err := t.tryRepeatedly(ctx, order, t.byEviction)
	if !reached && err == nil && len(t.kinds) > 1 {
		reached, err = t.asIfEmptied(ctx, order)
	}
	if !reached || err != nil {
		return false, err
	}
	if !slices.ContainsFunc(t.kinds, func(k *kind) bool { return k.dependent }) {
		return true, t.reprieve(ctx)
	}
	// Check again: a later member's victim may be the pod that an earlier member's affinity or spread relied on.
	if fits, err := t.reassign(ctx, t.assignments(), t.assignTo); fits || err != nil {
		return fits, err
	}
	return false, t.undo(ctx)
}

// asIfEmptied assigns the members with all lower-priority pods removed, and only then chooses the victims.
// Choosing member by member can fail, since the cheapest node for one member may be the only node for another.
func (t *trial) asIfEmptied(ctx context.Context, order []*member) (bool, error) {
	var lower []*v1.Pod
	for _, index := range t.domain.indexes {
		for _, info := range t.evictable(t.sim.Nodes()[index], emptied) {
			if !t.overdue(info.GetPod()) {
				lower = append(lower, info.GetPod())
			}
		}
	}
	if len(lower) == 0 {
		return false, nil
	}
	if err := t.removeAll(ctx, lower); err != nil {
		return false, err
	}
	clear(t.excluded)
	reached, err := t.tryRepeatedly(ctx, order, func() assigner { return t.byTightness([]*domain{t.domain}) })
	assignments := t.assignments()
	if err = cmp.Or(err, t.unassign(ctx), t.addAll(ctx, lower)); !reached || err != nil {
		return false, err
	}
	if fits, err := t.reassign(ctx, assignments, (&evictor{trial: t}).assignOrEvict); fits || err != nil {
		return fits, err
	}
	return false, t.undo(ctx)
}

// reprieve puts back each victim whose room is not needed after all, because a later member's victim on that node has left enough.
func (t *trial) reprieve(ctx context.Context) error {
	// With anti-affinity, a victim also matters to members on other nodes, which are not checked here.
	if slices.ContainsFunc(t.kinds, func(k *kind) bool { return hasAntiAffinity(k.pod) }) {
		return nil
	}
	victimsOn, assignedOn := map[string]int{}, map[string][]int{}
	for _, victim := range t.victims {
		victimsOn[victim.Spec.NodeName]++
	}
	for i, p := range t.placed {
		assignedOn[p.copy.Spec.NodeName] = append(assignedOn[p.copy.Spec.NodeName], i)
	}
	highestFirst := func(a, b *v1.Pod) int { return cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)) }
	for _, victim := range slices.SortedStableFunc(slices.Values(t.victims), highestFirst) {
		node := victim.Spec.NodeName
		if victimsOn[node] < 2 || len(assignedOn[node]) < 2 || hasAntiAffinity(victim) {
			continue
		}
		spared, err := t.fitsBeside(ctx, victim, assignedOn[node])
		if err != nil {
			return err
		}
		if spared {
			t.victims = slices.DeleteFunc(t.victims, func(other *v1.Pod) bool { return other == victim })
		}
	}
	return nil
}

// fitsBeside puts a victim back, and leaves it there if the given placements on its node still pass the filters. The members are
// removed first: NodeInfo does not count the users of a host port, so removing one later would free the victim's port too.
func (t *trial) fitsBeside(ctx context.Context, victim *v1.Pod, placements []int) (bool, error) {
	copies := make([]*v1.Pod, len(placements))
	for i, at := range placements {
		copies[i] = t.placed[at].copy
	}
	if err := cmp.Or(t.removeAll(ctx, copies), t.sim.AddPod(victim)); err != nil {
		return false, err
	}
	copies, err := t.assignAgain(ctx, placements)
	if fits := len(copies) == len(placements); fits || err != nil {
		return fits, err
	}
	if err := t.removeAll(ctx, append(copies, victim)); err != nil {
		return false, err
	}
	if copies, err = t.assignAgain(ctx, placements); len(copies) < len(placements) {
		return false, cmp.Or(err, errChanged)
	}
	return false, nil
}

// assignAgain puts removed placements back on their nodes, until one is refused. It returns their new copies.
func (t *trial) assignAgain(ctx context.Context, placements []int) (copies []*v1.Pod, _ error) {
	for _, at := range placements {
		p := &t.placed[at]
		limits := t.limits(p.member, t.domain)
		limits.InOrder = []string{p.copy.Spec.NodeName}
		again, _, err := t.sim.Seat(ctx, p.pod, limits)
		if again == nil || err != nil {
			return copies, err
		}
		p.copy, copies = again, append(copies, again)
	}
	return copies, nil
}

var errChanged = errors.New("the cluster changed while the plan was being made")
