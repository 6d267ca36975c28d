package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// attempt is a try at placing a pod that has not been committed to the trial's result, and can still be undone.
type attempt struct {
	*pendingPod
	simulate.Outcome
	refusal *refusal
}

// placeGang places all waiting members of first's gang.
func (t *trial) placeGang(ctx context.Context, first *pendingPod) error {
	members := append([]*pendingPod{first}, t.withdraw(func(a *pendingPod) bool { return a.gang == first.gang })...)
	switch {
	case !t.plansGangs(first.Pod):
		return t.placeForeignGang(ctx, members)
	case first.gang.unusable != nil:
		for _, member := range members {
			t.commit(member, simulate.Outcome{}, &refusal{findings: []*Finding{finding(Unknown, first.gang.unusable.Error())}})
		}
		return nil
	}
	// The planner looks at every node, so try the cheap way first: the members may all fit without preemption.
	if !first.gang.confines() && !slices.ContainsFunc(members, func(a *pendingPod) bool { return a.packs }) && len(members) >= t.lacking(first.gang) {
		tries := t.tryEach(ctx, members)
		if !slices.ContainsFunc(tries, func(a attempt) bool { return a.Placed == nil || len(a.Victims) > 0 }) {
			t.commitAll(tries)
			return nil
		}
		if err := t.takeBack(ctx, tries); err != nil {
			return err
		}
	}
	return t.planGang(ctx, members)
}

// lacking returns how many more members a gang needs for its minimum.
func (t *trial) lacking(g *gang) int {
	spec, finished := t.specOf(g)
	return spec.MinMember - finished - len(t.running[g])
}

func (t *trial) placeForeignGang(ctx context.Context, members []*pendingPod) error {
	t.cannotJudge("Another scheduler's gang is placed one member at a time, so one that fits only in a certain packing, or must share a topology, may be misjudged.")
	tries, g, placed := t.tryEach(ctx, members), members[0].gang, 0
	for _, try := range tries {
		if try.Placed != nil {
			placed++
		}
	}
	if lacking := t.lacking(g); placed < lacking {
		return t.refuseAll(ctx, tries, finding(Gang, fmt.Sprintf("PodGroup %s needs places for %d pods at once, and there are %d", message.Quote(g.Name.Name), lacking, placed)))
	}
	t.commitAll(tries)
	return nil
}

// planGang places members with the scheduler's own planner, and plans again for any that a plan leaves out.
func (t *trial) planGang(ctx context.Context, members []*pendingPod) error {
	for len(members) > 0 {
		assigned, why, err := t.plan(ctx, members)
		if err != nil {
			why = failure(err).findings[0]
			if err := t.takeBack(ctx, assigned); err != nil {
				return err
			}
		}
		if why != nil {
			// Try each member alone, to report which of them lack room, and how much.
			return t.refuseAll(ctx, t.tryEach(ctx, members), why)
		}
		t.commitAll(assigned)
		done := sets.New[*pendingPod]()
		for _, try := range assigned {
			done.Insert(try.pendingPod)
		}
		members = slices.DeleteFunc(members, done.Has)
	}
	return nil
}

// plan makes one plan and applies it to the simulation, or says why there is none.
func (t *trial) plan(ctx context.Context, members []*pendingPod) (assigned []attempt, why *Finding, _ error) {
	g, byUID := members[0].gang, map[types.UID]*pendingPod{}
	request := planner.Request{Name: g.Name}
	request.Spec, request.Finished = t.specOf(g)
	for _, pod := range t.running[g] {
		request.Bound = append(request.Bound, pod)
	}
	for _, member := range members {
		if t.prepare(ctx, member) != nil {
			continue
		}
		if written, refused := t.throughGate(ctx, member); refused == nil {
			request.Pending, byUID[member.Pod.UID] = append(request.Pending, planner.NewMember(written.Pod)), member
		}
	}
	if len(request.Pending) == 0 || len(request.Bound) == 0 && len(request.Pending) < request.Lacking() {
		return nil, finding(Gang, g.TooFew(request.Spec).Error()), nil
	}
	var outcome planner.Outcome
	err := t.bulk.Sketch(ctx, func(sim *simulate.Simulation) (err error) {
		outcome, err = t.planner.Plan(ctx, sim, request)
		return err
	})
	if err != nil {
		return nil, nil, err
	} else if outcome.Plan == nil {
		return nil, finding(Gang, outcome.Gap.Reason.Error()), nil
	}
	for _, assignment := range outcome.Plan.Seats {
		assigned = append(assigned, attempt{pendingPod: byUID[assignment.Pod.UID]})
	}
	return assigned, nil, t.carryOut(ctx, outcome.Plan, assigned)
}

// carryOut applies a plan to the simulation, and fills in each member's attempt. All victims are charged to the first attempt.
func (t *trial) carryOut(ctx context.Context, plan *planner.Plan, assigned []attempt) (err error) {
	for _, victim := range plan.Victims {
		if err := t.bulk.Remove(ctx, victim); err != nil {
			return err
		}
		assigned[0].Victims = append(assigned[0].Victims, victim)
	}
	for i, assignment := range plan.Seats {
		if assigned[i].Placed, err = t.bulk.Seat(ctx, assignment.Pod, assignment.Node); err != nil {
			return err
		} else if assigned[i].Placed == nil {
			return errors.New("its gang's plan does not hold")
		}
		t.changes++
	}
	return nil
}

func (t *trial) tryEach(ctx context.Context, members []*pendingPod) []attempt {
	tries := make([]attempt, len(members))
	for i, member := range members {
		outcome, refused := t.try(ctx, member)
		if tries[i] = (attempt{member, outcome, refused}); outcome.Placed != nil {
			t.changes++
		}
	}
	return tries
}

func (t *trial) commitAll(tries []attempt) {
	for _, try := range tries {
		t.commit(try.pendingPod, try.Outcome, try.refusal)
	}
}

// refuseAll undoes the attempts, and records every member as refused. Members that did fit get the finding why.
func (t *trial) refuseAll(ctx context.Context, tries []attempt, why *Finding) error {
	if err := t.takeBack(ctx, tries); err != nil {
		return err
	}
	for _, try := range tries {
		if try.refusal == nil {
			try.refusal = &refusal{findings: []*Finding{why}}
		}
		t.commit(try.pendingPod, simulate.Outcome{}, try.refusal)
	}
	return nil
}

func (t *trial) takeBack(ctx context.Context, tries []attempt) error {
	for _, try := range slices.Backward(tries) {
		if try.Placed != nil {
			if err := t.bulk.Remove(ctx, try.Placed); err != nil {
				return err
			}
			t.changes--
		}
		for _, victim := range try.Victims {
			if err := t.bulk.Add(victim); err != nil {
				return err
			}
		}
	}
	// The cached refusal may have been caused by the pods that were just removed.
	t.last = nil
	return nil
}

// noteRunning counts a pod as a running member of its gang, if it has one.
func (t *trial) noteRunning(pod *v1.Pod) {
	if g := t.gangOf(pod); g != nil {
		if t.running[g] == nil {
			t.running[g] = map[types.UID]*v1.Pod{}
		}
		t.running[g][pod.UID] = pod
	}
}

// putStartedGangsFirst marks the pods of gangs that the outage leaves running but below their minimum. These are placed first.
func (o *outage) putStartedGangsFirst() {
	left := map[*gang]int{}
	for _, pod := range o.remaining {
		left[o.gangOf(pod)]++
	}
	for _, a := range o.pendingPods {
		a.completes = a.gang != nil && o.plansGangs(a.Pod) && left[a.gang] > 0 && left[a.gang] < min(a.gang.spec.MinMember, a.gang.bound)
	}
}
