package drill

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// fate is what becomes of a pod that stops running.
type fate struct {
	// preemptedBy is nil for a pod that the outage itself stops.
	preemptedBy *workload
	// Either refusal is set, or the pod is replaced.
	refusal *refusal
}

// result is the end of one trial.
type result struct {
	fates map[*v1.Pod]*fate
	// parked are the applicants that were refused.
	parked []parked
}

// trial plays an outage to its end, in one order.
type trial struct {
	*outage
	*result
	bulk     *simulate.Bulk
	order    order
	progress func()

	// queue is sorted, the next last.
	queue []*applicant
	// lingering are the lost pods that are yet to be evicted.
	lingering sets.Set[*v1.Pod]
	// newcomers are the pods that the trial has placed.
	newcomers map[*v1.Pod]*applicant
	// absent are the ordinals that are not ready, of the StatefulSets that keep order.
	absent map[*controller]sets.Set[int]
	// running are each gang's members that do.
	running map[*gang]map[types.UID]*v1.Pod
	planner planner.Planner
	// changes counts the pods that came or left, and evictions those preempted.
	changes, evictions int
	// last is the latest refusal by a scheduler.
	last *parked
}

// parked is a refusal, with the trial's counts at that time.
type parked struct {
	*applicant
	refusal            *refusal
	changes, evictions int
}

func newTrial(o *outage, bulk *simulate.Bulk, order order, progress func()) *trial {
	return &trial{
		outage: o, result: &result{fates: map[*v1.Pod]*fate{}}, bulk: bulk, order: order, progress: progress,
		lingering: sets.New[*v1.Pod](), newcomers: map[*v1.Pod]*applicant{}, absent: map[*controller]sets.Set[int]{}, running: map[*gang]map[types.UID]*v1.Pod{},
	}
}

func (t *trial) run(ctx context.Context) error {
	if err := t.start(); err != nil {
		return err
	}
	for ; len(t.queue) > 0; t.wake() {
		for len(t.queue) > 0 {
			next := t.queue[len(t.queue)-1]
			if t.queue = t.queue[:len(t.queue)-1]; next.gang.trivial() && !next.packs {
				outcome, refused := t.try(ctx, next)
				t.settle(next, outcome, refused)
			} else if err := t.placeGang(ctx, next); err != nil {
				return err
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	}
	t.failJobs()
	return nil
}

func (t *trial) start() error {
	for _, pod := range t.remaining {
		if err := t.bulk.Add(pod); err != nil {
			return fmt.Errorf("pod %s: %w", message.Quote(pod.Namespace+"/"+pod.Name), err)
		}
		if t.zoneOf(pod) != t.zone && t.runs(pod) {
			t.noteRunning(pod)
		}
		if !t.serves(pod) {
			t.noteAbsent(t.controllerOf[pod], pod)
		}
	}
	for _, pod := range t.waiting {
		t.noteAbsent(t.controllerOf[pod], pod)
	}
	for _, pod := range t.lost {
		t.lose(pod, nil)
	}
	t.queue = slices.DeleteFunc(slices.Clone(t.applicants), func(a *applicant) bool { return a.obstacle != nil })
	slices.SortFunc(t.queue, t.later)
	for _, a := range t.queue {
		// The cache would count a pod and its waiting replacement.
		if t.order.byArrival && a.replaces != nil && !a.HasShare && t.nodeNamed[a.replaces.Spec.NodeName] != nil {
			t.lingering.Insert(a.replaces)
			if err := t.bulk.Add(a.replaces); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) later(a, b *applicant) int { return t.order.compare(b, a) }

func (t *trial) enqueue(a *applicant) {
	if a.obstacle == nil {
		at, _ := slices.BinarySearchFunc(t.queue, a, t.later)
		t.queue = slices.Insert(t.queue, at, a)
	}
}

// withdraw takes applicants out of the queue and from among the parked ones.
func (t *trial) withdraw(which func(*applicant) bool) (taken []*applicant) {
	take := func(a *applicant) bool {
		if !which(a) {
			return false
		}
		taken = append(taken, a)
		return true
	}
	t.queue = slices.DeleteFunc(t.queue, take)
	t.parked = slices.DeleteFunc(t.parked, func(p parked) bool { return take(p.applicant) })
	slices.SortFunc(taken, t.order.compare)
	return taken
}

// wake gives another try to the applicants that the pods placed or evicted since may have helped.
func (t *trial) wake() {
	t.parked = slices.DeleteFunc(t.parked, func(p parked) bool {
		helped := !p.Hopeless && (p.evictions != t.evictions || p.changes != t.changes && p.refusal.dependsOnOthers())
		if helped {
			t.queue = append(t.queue, p.applicant)
		}
		return helped
	})
	slices.SortFunc(t.queue, t.later)
}

func (t *trial) lose(pod *v1.Pod, preemptedBy *workload) {
	t.fates[pod] = &fate{preemptedBy: preemptedBy}
	if obstacle := t.replacementOf(pod).obstacle; obstacle != nil {
		t.fates[pod].refusal = &refusal{findings: []*Finding{obstacle}}
	}
	t.noteAbsent(t.controllerOf[pod], pod)
}

func (t *trial) noteAbsent(c *controller, pod *v1.Pod) {
	if c != nil && c.ordered() {
		if t.absent[c] == nil {
			t.absent[c] = sets.New[int]()
		}
		t.absent[c].Insert(ordinalOf(pod))
	}
}

// try places an applicant in the simulation, or says why not. It keeps no books.
func (t *trial) try(ctx context.Context, a *applicant) (simulate.Outcome, *refusal) {
	if held := t.arrive(ctx, a); held != nil {
		return simulate.Outcome{}, held
	}
	if last := t.last; last != nil && a.alike && last.alike && last.controller == a.controller && last.changes == t.changes && (last.replaces == nil) == (a.replaces == nil) {
		return simulate.Outcome{}, last.refusal
	}
	outcome, refused := t.schedule(ctx, a)
	if refused != nil {
		t.last = &parked{a, refused, t.changes, t.evictions}
	}
	return outcome, refused
}

// arrive evicts the pod that an applicant replaces, if it lingers. It returns a refusal if a StatefulSet does not make the new one yet.
func (t *trial) arrive(ctx context.Context, a *applicant) *refusal {
	if t.progress(); t.lingering.Has(a.replaces) {
		t.lingering.Delete(a.replaces)
		t.changes++
		if err := t.bulk.Remove(ctx, a.replaces); err != nil {
			return failure(err)
		}
	}
	absent := t.absent[a.controller]
	if len(absent) == 0 || a.replaces == nil || a.stranded != nil || slices.Min(absent.UnsortedList()) >= ordinalOf(a.Pod) {
		return nil
	}
	return &refusal{findings: []*Finding{finding(Ordered, "its later pods are not made while an earlier one is not ready")}}
}

func (t *trial) schedule(ctx context.Context, a *applicant) (outcome simulate.Outcome, _ *refusal) {
	// In a closed zone, the plugins would walk every node to find the same.
	if a.stranded != nil && t.draining != "" {
		return outcome, t.explain(a, nil)
	}
	request, refused := t.throughGate(ctx, a)
	if refused != nil {
		return outcome, refused
	}
	outcome, err := t.bulk.Place(ctx, request)
	switch {
	case err != nil:
		return simulate.Outcome{}, failure(err)
	case outcome.Placed == nil:
		return outcome, t.explain(a, outcome.Refusal)
	}
	return outcome, nil
}

// settle enters the outcome of a try in the books.
func (t *trial) settle(a *applicant, outcome simulate.Outcome, refused *refusal) {
	if placed := outcome.Placed; placed != nil {
		t.changes++
		t.newcomers[placed] = a
		if t.zoneOf(placed) != t.zone {
			t.noteRunning(placed)
			if a.replaces == nil || t.serves(a.replaces) {
				delete(t.absent[a.controller], ordinalOf(a.Pod))
			}
		} else {
			refused = &refusal{findings: []*Finding{finding(Toleration, "its replacements tolerate the lost nodes' taints, and are put there")}}
		}
		for _, victim := range outcome.Victims {
			t.evict(victim, a.controller.workload)
		}
	} else {
		t.parked = append(t.parked, parked{a, refused, t.changes, t.evictions})
	}
	if a.replaces != nil {
		t.fates[a.replaces].refusal = refused
	}
}

func (t *trial) evict(victim *v1.Pod, by *workload) {
	t.evictions++
	t.lingering.Delete(victim)
	delete(t.running[t.gangOf(victim)], victim.UID)
	if a := t.newcomers[victim]; a != nil {
		t.noteAbsent(a.controller, victim)
		t.enqueue(a)
	} else if t.controllerOf[victim] != nil && t.fates[victim] == nil && t.runs(victim) {
		t.lose(victim, by)
		t.enqueue(t.replacementOf(victim))
	}
}

// failJobs ends the Jobs that preemption has taken past their limit.
func (t *trial) failJobs() {
	lost := map[*controller]int{}
	for pod := range t.fates {
		lost[t.controllerOf[pod]]++
	}
	for c, count := range lost {
		failed := c.failsAfter(count)
		if failed == nil || !slices.ContainsFunc(c.pods, func(pod *v1.Pod) bool { return t.fates[pod] != nil && t.fates[pod].preemptedBy != nil }) {
			continue
		}
		for _, pod := range c.pods {
			if t.fates[pod] == nil {
				t.fates[pod] = &fate{}
			}
			t.fates[pod].refusal = &refusal{findings: []*Finding{failed}}
		}
	}
}
