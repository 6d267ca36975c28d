package drill

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	maxOrders = 12
	// orderBudget limits the placements in all of a zone's trials, and so the number of orders. At least one order is always tried.
	orderBudget = 3000
	// podsPerPlacement is how many running pods take as long to load into a trial as one pod takes to place.
	podsPerPlacement = 20
)

// result is how a trial ends.
type result struct {
	// fates has an entry for each pod that stops running.
	fates map[*v1.Pod]fate
	// unschedulable are the pods that were refused, and have not been requeued since.
	unschedulable []attempt
	// restarted has the outage's restarts, and those that a preemption causes.
	restarted map[unit]findings
}

type fate struct {
	// preemptedBy is nil if the outage itself stops the pod.
	preemptedBy *workload
	// refusal is nil if the pod's replacement gets a node.
	refusal findings
}

// attempt is one try at placing a pod. Until it is committed, it can be undone.
type attempt struct {
	*pendingPod
	// Either placed or refusal is set.
	placed  *v1.Pod
	victims []*v1.Pod
	refusal findings
	// changes and evictions are the trial's counters at the commit of a refusal. They tell whether a retry could help.
	changes, evictions int
}

// trial simulates an outage in one order, until no more pods can be placed. In a real outage the order is a matter of chance.
type trial struct {
	*outage
	*result
	// sim is only read. Changes go through bulk.
	sim     *simulate.Simulation
	bulk    *simulate.Bulk
	planner planner.Planner
	// err is the first failure to change the simulation. It ends the trial.
	err error

	// byArrival is set if the lost pods are evicted one by one, and each is replaced at once. notEvicted are those still on their nodes.
	// Topology spread counts them, and a pod of low priority may be placed first and preempted later.
	byArrival  bool
	notEvicted sets.Set[*v1.Pod]
	// queue is sorted by compare.
	queue []*pendingPod

	placedPods map[*v1.Pod]*pendingPod
	// unreadyOrdinals has an entry for each StatefulSet with the OrderedReady policy.
	unreadyOrdinals map[*controller][]int
	running         map[*gang][]*v1.Pod
	// serving has the ready pods of each dependency.
	serving map[*dependency]sets.Set[types.UID]
	// changes counts the pods placed or removed so far, and evictions the pods preempted.
	changes, evictions int
	// last is the latest attempt, if nothing has changed since. Its refusal also holds for an identical pod.
	last attempt
}

// tryOrders runs one trial for each order. The first goes by priority and then by name.
func (o *outage) tryOrders(ctx context.Context) error {
	count := min(max(orderBudget/(1+len(o.pending)+len(o.remaining)/podsPerPlacement), 1), maxOrders)
	if o.toTry = count * len(o.pending); o.toTry == 0 {
		count = 1
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range count {
		for j, shuffled := range random.Perm(len(o.workloads)) {
			switch each := o.workloads[j]; {
			case i == 0:
				each.rank = j
			case i%2 == 1: // Reverse the previous order, so that of any two workloads each comes first once.
				each.rank = -each.rank
			default:
				each.rank = shuffled
			}
		}
		if err := o.inTrial(ctx, func(t *trial) {
			t.byArrival, o.results = i >= maxOrders/2, append(o.results, t.result)
			t.run(ctx)
		}); err != nil {
			return err
		}
	}
	return nil
}

// inTrial calls steps with a new trial, which has the pods that keep their nodes.
func (o *outage) inTrial(ctx context.Context, steps func(*trial)) error {
	return o.simulator.Run(ctx, func(sim *simulate.Simulation) error {
		t := &trial{
			outage: o, result: &result{fates: map[*v1.Pod]fate{}}, sim: sim, bulk: simulate.NewBulk(sim), notEvicted: sets.New[*v1.Pod](),
			placedPods: map[*v1.Pod]*pendingPod{}, unreadyOrdinals: map[*controller][]int{}, running: map[*gang][]*v1.Pod{}, serving: map[*dependency]sets.Set[types.UID]{},
		}
		for _, d := range o.dependencies {
			t.serving[d] = sets.New[types.UID]()
		}
		for _, pod := range o.remaining {
			if t.add(pod); o.zoneOf(pod) != o.zone && o.runs(pod) {
				t.noteRunning(pod)
				t.noteServing(pod, o.isReady(pod))
			}
		}
		steps(t)
		return t.err
	})
}

func (t *trial) add(pod *v1.Pod) {
	if err := t.bulk.Add(pod); err != nil && t.err == nil {
		t.err = fmt.Errorf("pod %s: %w", message.Quote(pod.Namespace+"/"+pod.Name), err)
	}
}

func (t *trial) run(ctx context.Context) {
	for _, pod := range slices.Concat(t.remaining, t.waiting) {
		if !t.isReady(pod) {
			t.noteUnready(t.controllerOf[pod], pod)
		}
	}
	for _, pod := range t.lost {
		t.lose(pod, nil)
	}
	t.queue = slices.DeleteFunc(slices.Clone(t.pending), func(p *pendingPod) bool { return p.obstacle != nil })
	slices.SortFunc(t.queue, t.compare)
	for _, p := range t.queue {
		// A pod with a share is evicted at once, or the workload cache would count both it and its waiting replacement.
		if t.byArrival && p.replaces != nil && !p.hasShare && t.State.Node(p.replaces.Spec.NodeName) != nil {
			t.notEvicted.Insert(p.replaces)
			t.add(p.replaces)
		}
	}
	for len(t.queue) > 0 && t.err == nil {
		next := t.queue[0]
		if t.queue = t.queue[1:]; next.leader != nil && next.leader == next.replaces {
			t.probeDomains(ctx, next)
		}
		if next.gang.trivial() && !next.packs {
			t.commit(t.try(ctx, next))
		} else {
			t.placeGang(ctx, next)
		}
		if t.err = cmp.Or(t.err, ctx.Err()); len(t.queue) == 0 {
			t.requeue()
		}
	}
	t.followPreemptions()
	t.failUnits()
}

// compare sorts pods into the order in which they are placed.
func (t *trial) compare(a, b *pendingPod) int {
	var priority int
	if !t.byArrival {
		priority = cmp.Compare(corev1helpers.PodPriority(b.Pod), corev1helpers.PodPriority(a.Pod))
	}
	age := func(p *pendingPod) int {
		switch {
		case p.completes && !t.byArrival:
			return 0
		case p.replaces == nil:
			return 1
		}
		return 2
	}
	if first := cmp.Or(priority, cmp.Compare(age(a), age(b)), cmp.Compare(a.controller.partOf.rank, b.controller.partOf.rank)); first != 0 {
		return first
	}
	return zones.CompareNames(a.Pod.Name, b.Pod.Name)
}

// requeue moves unschedulable pods back to the queue, if a pod that was placed or evicted since their refusal may help them.
func (t *trial) requeue() {
	t.unschedulable = slices.DeleteFunc(t.unschedulable, func(a attempt) bool {
		helped := a.stranded == nil && (a.evictions != t.evictions || a.changes != t.changes && a.refusal.has(Spread, PodAffinity, Ordered, Gang, Webhook, Scheduler))
		if helped {
			t.queue = append(t.queue, a.pendingPod)
		}
		return helped
	})
	slices.SortFunc(t.queue, t.compare)
}

func (t *trial) lose(pod *v1.Pod, preemptedBy *workload) {
	t.fates[pod] = fate{preemptedBy, t.replacementOf(pod).obstacle}
	t.noteUnready(t.controllerOf[pod], pod)
}

func (t *trial) noteUnready(c *controller, pod *v1.Pod) {
	if c.ordered() {
		t.unreadyOrdinals[c] = append(t.unreadyOrdinals[c], ordinalOf(pod))
	}
}

// try places a pod in the simulation, or says why it cannot. The caller commits the attempt or undoes it.
func (t *trial) try(ctx context.Context, p *pendingPod) attempt {
	a := attempt{pendingPod: p}
	switch a.refusal = t.prepare(ctx, p); {
	case a.refusal != nil:
	case p.stranded != nil:
		a.refusal = p.stranded
	case t.last.refusal != nil && p.isLike(t.last.pendingPod):
		a.refusal = t.last.refusal
	default:
		t.last = t.schedule(ctx, p)
		return t.last
	}
	return a
}

// prepare evicts the pod that p replaces, if it is still there. It returns a refusal if p is not made, or not scheduled, as things stand.
func (t *trial) prepare(ctx context.Context, p *pendingPod) findings {
	if t.tried++; t.Progress != nil {
		t.Progress(t.zone, t.tried, max(t.tried, t.toTry)) // Preempted pods and retries can take the count past the estimate.
	}
	if t.notEvicted.Has(p.replaces) {
		t.notEvicted.Delete(p.replaces)
		t.changes, t.last = t.changes+1, attempt{}
		if err := t.bulk.Remove(ctx, p.replaces); err != nil {
			return failure(err)
		}
	}
	if unready := t.unreadyOrdinals[p.controller]; len(unready) > 0 && p.replaces != nil && p.stranded == nil && slices.Min(unready) < ordinalOf(p.Pod) {
		return found(Ordered, "its later pods are not made while an earlier one is not ready")
	}
	if p.leader != nil && t.byChance[t.alike(p.leader)] {
		return found(Unknown, "by exclusive-topology it must follow its leader, which may take a domain too small for the group; it is counted as not replaced")
	}
	return t.missingDependency(p)
}

func (t *trial) schedule(ctx context.Context, p *pendingPod) attempt {
	request, refusal := t.throughGate(ctx, p)
	if refusal != nil {
		return attempt{pendingPod: p, refusal: refusal}
	}
	switch outcome, err := t.bulk.Place(ctx, request); {
	case err != nil:
		return attempt{pendingPod: p, refusal: failure(err)}
	case outcome.Placed == nil:
		return attempt{pendingPod: p, refusal: t.diagnose(request.Pod, outcome.Refusal)}
	default:
		return attempt{pendingPod: p, placed: outcome.Placed, victims: outcome.Victims}
	}
}

// throughGate returns the pod's request with the node affinity that the gate would write, or why the pod would stay gated.
func (t *trial) throughGate(ctx context.Context, p *pendingPod) (simulate.Request, findings) {
	if !p.gated || t.setup.Serves(schedulerOf(p.Pod)) { // Our own pod finds its place before its gate is lifted.
		return p.Request, nil
	}
	profile, request := t.setup.ProfileFor(schedulerOf(p.Pod)), p.Request
	in := gate.Input{Profile: profile, Pod: p.Pod, Namespace: t.State.Namespace(p.Pod.Namespace), Nodes: t.nodesAfter}
	if d := placement.Resolve(ctx, t.sim, profile.Name, p.Pod); d != nil {
		in.Decision = *d
	}
	lifted, err := gate.Preview(in)
	if err != nil {
		return request, found(Pin, "it keeps its gate: "+err.Error())
	}
	request.Pod = lifted
	return request, nil
}

// undo takes attempts back out of the simulation, and puts their victims back.
func (t *trial) undo(ctx context.Context, attempts ...attempt) {
	for _, a := range slices.Backward(attempts) {
		if a.placed != nil {
			t.err = cmp.Or(t.err, t.bulk.Remove(ctx, a.placed))
		}
		for _, victim := range a.victims {
			t.add(victim)
		}
	}
	t.last = attempt{}
}

// commit records attempts in the trial's result, and queues the replacements of their victims.
func (t *trial) commit(attempts ...attempt) {
	for _, a := range attempts {
		if a.placed == nil {
			a.changes, a.evictions = t.changes, t.evictions
			t.unschedulable = append(t.unschedulable, a)
		} else {
			t.changes++
			a.refusal = t.start(a)
		}
		for _, victim := range a.victims {
			t.evict(victim, a.controller.partOf)
		}
		if a.replaces != nil {
			t.fates[a.replaces] = fate{t.fates[a.replaces].preemptedBy, a.refusal}
		}
	}
}

// start counts a placed pod as running, or says why it never runs.
func (t *trial) start(a attempt) findings {
	if t.placedPods[a.placed] = a.pendingPod; t.zoneOf(a.placed) == t.zone {
		return found(Toleration, "its replacements tolerate the lost nodes' taints, and are put there")
	}
	ready := a.replaces == nil || t.isReady(a.replaces)
	t.noteRunning(a.placed)
	if t.noteServing(a.placed, ready); a.controller.ordered() && ready {
		t.unreadyOrdinals[a.controller] = slices.DeleteFunc(t.unreadyOrdinals[a.controller], func(ordinal int) bool { return ordinal == ordinalOf(a.Pod) })
	}
	return nil
}

func (t *trial) evict(victim *v1.Pod, by *workload) {
	t.evictions++
	t.notEvicted.Delete(victim)
	t.noteStopped(victim)
	t.noteServing(victim, false)
	next := t.placedPods[victim]
	if _, lost := t.fates[victim]; next != nil {
		t.noteUnready(next.controller, victim)
	} else if t.controllerOf[victim] != nil && !lost && t.runs(victim) {
		t.lose(victim, by)
		next = t.replacementOf(victim)
	}
	if next != nil && next.obstacle == nil {
		at, _ := slices.BinarySearchFunc(t.queue, next, t.compare)
		t.queue = slices.Insert(t.queue, at, next)
	}
}
