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
	// preemptedBy is nil if the outage itself stops the pod.
	preemptedBy *workload
	// refusal is nil if the pod's replacement gets a node.
	refusal *refusal
}

type result struct {
	fates map[*v1.Pod]*fate
	// unschedulable are the pods that were refused, and have not been requeued since.
	unschedulable []unschedulable
}

// trial simulates an outage in one order, until no more pods can be placed.
type trial struct {
	*outage
	*result
	bulk     *simulate.Bulk
	order    order
	progress func()

	// queue is sorted so that the next pod to place is last.
	queue []*pendingPod
	// notEvicted are the lost pods that are still on their nodes, in an order with byArrival.
	notEvicted sets.Set[*v1.Pod]
	placedPods map[*v1.Pod]*pendingPod
	// unreadyOrdinals has an entry for each StatefulSet with the OrderedReady policy.
	unreadyOrdinals map[*controller]sets.Set[int]
	running         map[*gang]map[types.UID]*v1.Pod
	planner         planner.Planner
	// changes counts the pods placed or removed so far, and evictions the pods preempted.
	changes, evictions int
	// last is the latest refusal by a scheduler. try reuses it for an identical pod, if nothing has changed since.
	last *unschedulable
}

// unschedulable is a refused pod, with the trial's counters at that time, which tell whether a retry could help.
type unschedulable struct {
	*pendingPod
	refusal            *refusal
	changes, evictions int
}

func newTrial(o *outage, bulk *simulate.Bulk, order order, progress func()) *trial {
	return &trial{
		outage: o, result: &result{fates: map[*v1.Pod]*fate{}}, bulk: bulk, order: order, progress: progress,
		notEvicted: sets.New[*v1.Pod](), placedPods: map[*v1.Pod]*pendingPod{}, unreadyOrdinals: map[*controller]sets.Set[int]{}, running: map[*gang]map[types.UID]*v1.Pod{},
	}
}

func (t *trial) run(ctx context.Context) error {
	if err := t.start(); err != nil {
		return err
	}
	for ; len(t.queue) > 0; t.requeue() {
		for len(t.queue) > 0 {
			next := t.queue[len(t.queue)-1]
			if t.queue = t.queue[:len(t.queue)-1]; next.gang.trivial() && !next.packs {
				outcome, refused := t.try(ctx, next)
				t.commit(next, outcome, refused)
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
		if !t.isReady(pod) {
			t.noteUnreadyOrdinal(t.controllerOf[pod], pod)
		}
	}
	for _, pod := range t.waiting {
		t.noteUnreadyOrdinal(t.controllerOf[pod], pod)
	}
	for _, pod := range t.lost {
		t.lose(pod, nil)
	}
	t.queue = slices.DeleteFunc(slices.Clone(t.pendingPods), func(a *pendingPod) bool { return a.obstacle != nil })
	slices.SortFunc(t.queue, t.later)
	for _, a := range t.queue {
		// A pod with a share is evicted at once, or the workload cache would count both it and its waiting replacement.
		if t.order.byArrival && a.replaces != nil && !a.HasShare && t.nodeNamed[a.replaces.Spec.NodeName] != nil {
			t.notEvicted.Insert(a.replaces)
			if err := t.bulk.Add(a.replaces); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) later(a, b *pendingPod) int { return t.order.compare(b, a) }

func (t *trial) enqueue(a *pendingPod) {
	if a.obstacle == nil {
		at, _ := slices.BinarySearchFunc(t.queue, a, t.later)
		t.queue = slices.Insert(t.queue, at, a)
	}
}

// withdraw removes the matching pods from the queue and from the unschedulable pods, and returns them.
func (t *trial) withdraw(which func(*pendingPod) bool) (taken []*pendingPod) {
	take := func(a *pendingPod) bool {
		if !which(a) {
			return false
		}
		taken = append(taken, a)
		return true
	}
	t.queue = slices.DeleteFunc(t.queue, take)
	t.unschedulable = slices.DeleteFunc(t.unschedulable, func(p unschedulable) bool { return take(p.pendingPod) })
	slices.SortFunc(taken, t.order.compare)
	return taken
}

// requeue moves unschedulable pods back to the queue, if a pod that was placed or evicted since their refusal may help them.
func (t *trial) requeue() {
	t.unschedulable = slices.DeleteFunc(t.unschedulable, func(p unschedulable) bool {
		helped := !p.Hopeless && (p.evictions != t.evictions || p.changes != t.changes && p.refusal.dependsOnOthers())
		if helped {
			t.queue = append(t.queue, p.pendingPod)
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
	t.noteUnreadyOrdinal(t.controllerOf[pod], pod)
}

func (t *trial) noteUnreadyOrdinal(c *controller, pod *v1.Pod) {
	if c != nil && c.ordered() {
		if t.unreadyOrdinals[c] == nil {
			t.unreadyOrdinals[c] = sets.New[int]()
		}
		t.unreadyOrdinals[c].Insert(ordinalOf(pod))
	}
}

// try places a pod in the simulation, or says why it cannot. The caller commits the outcome or undoes it.
func (t *trial) try(ctx context.Context, a *pendingPod) (simulate.Outcome, *refusal) {
	if blocked := t.prepare(ctx, a); blocked != nil {
		return simulate.Outcome{}, blocked
	}
	if last := t.last; last != nil && a.alike && last.alike && last.controller == a.controller && last.changes == t.changes && (last.replaces == nil) == (a.replaces == nil) {
		return simulate.Outcome{}, last.refusal
	}
	outcome, refused := t.schedule(ctx, a)
	if refused != nil {
		t.last = &unschedulable{a, refused, t.changes, t.evictions}
	}
	return outcome, refused
}

// prepare evicts the pod that a replaces, if it is still there. It returns a refusal if a's StatefulSet waits for a lower ordinal.
func (t *trial) prepare(ctx context.Context, a *pendingPod) *refusal {
	if t.progress(); t.notEvicted.Has(a.replaces) {
		t.notEvicted.Delete(a.replaces)
		t.changes++
		if err := t.bulk.Remove(ctx, a.replaces); err != nil {
			return failure(err)
		}
	}
	unreadyOrdinals := t.unreadyOrdinals[a.controller]
	if len(unreadyOrdinals) == 0 || a.replaces == nil || a.stranded != nil || slices.Min(unreadyOrdinals.UnsortedList()) >= ordinalOf(a.Pod) {
		return nil
	}
	return &refusal{findings: []*Finding{finding(Ordered, "its later pods are not made while an earlier one is not ready")}}
}

func (t *trial) schedule(ctx context.Context, a *pendingPod) (outcome simulate.Outcome, _ *refusal) {
	// In a drain the zone is closed, so the plugins would walk every node only to refuse the pod for the same reason.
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

// commit records the outcome of try in the trial's result, and queues the replacements of any preempted pods.
func (t *trial) commit(a *pendingPod, outcome simulate.Outcome, refused *refusal) {
	if placed := outcome.Placed; placed != nil {
		t.changes++
		t.placedPods[placed] = a
		if t.zoneOf(placed) != t.zone {
			t.noteRunning(placed)
			if a.replaces == nil || t.isReady(a.replaces) {
				delete(t.unreadyOrdinals[a.controller], ordinalOf(a.Pod))
			}
		} else {
			refused = &refusal{findings: []*Finding{finding(Toleration, "its replacements tolerate the lost nodes' taints, and are put there")}}
		}
		for _, victim := range outcome.Victims {
			t.evict(victim, a.controller.workload)
		}
	} else {
		t.unschedulable = append(t.unschedulable, unschedulable{a, refused, t.changes, t.evictions})
	}
	if a.replaces != nil {
		t.fates[a.replaces].refusal = refused
	}
}

func (t *trial) evict(victim *v1.Pod, by *workload) {
	t.evictions++
	t.notEvicted.Delete(victim)
	delete(t.running[t.gangOf(victim)], victim.UID)
	if a := t.placedPods[victim]; a != nil {
		t.noteUnreadyOrdinal(a.controller, victim)
		t.enqueue(a)
	} else if t.controllerOf[victim] != nil && t.fates[victim] == nil && t.runs(victim) {
		t.lose(victim, by)
		t.enqueue(t.replacementOf(victim))
	}
}

// failJobs marks all pods of a Job as lost, if preemption has made the Job fail.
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
