package gate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// waiter is a pod that keeps its gate until a simulation finds it a node outside the zones that are out of service.
// Nothing would replace it, so if it were ungated with no room elsewhere, its affinity would keep it pending after the zone returns.
type waiter struct {
	// pod is as it will be once its gate is lifted.
	pod      *v1.Pod
	profile  string
	excluded []string
	// admitted is when a round found room for the pod, or zero. Until the pod is bound, later rounds reserve room for it.
	admitted time.Time
	// refused is when this pod, or another of its controller, last found no room. tries counts this pod's own attempts.
	refused time.Time
	tries   int
}

const (
	// roomPoll is how often the waitlist is compared with the nodes.
	roomPoll = 2 * time.Second
	// autoscalerPoll is how often a waiter is resolved anew, in case an autoscaler has been installed.
	autoscalerPoll = 5 * time.Minute
	// A round takes no further pod after longestRound. The next round waits schedulersShare times as long as this one took.
	longestRound    = 50 * time.Millisecond
	schedulersShare = 9
	// longestReservation is how long room is reserved for a pod that its scheduler does not bind. It outlasts a preemption victim's default grace period.
	longestReservation = time.Minute
)

// mayLift reports whether the gate can be lifted, if that excludes zones. A pod that must wait is queued again later.
func (c *Controller) mayLift(ctx context.Context, in Input, lifted *v1.Pod) (bool, error) {
	record, _ := shares.RecordOf(lifted)
	excluded := record.Excluded
	// While every zone is in service, the record is not of our making: the pod came with it.
	if len(excluded) == 0 || in.Situation.States.AllInService() || in.replaceable() {
		return true, nil
	}
	// An autoscaler adds nodes only for ungated pods, so with one the gate is lifted at once.
	if present, err := c.hasAutoscaler(ctx, in.Profile.Zones); present || err != nil {
		return present, err
	}
	c.queue.AddAfter(cache.MetaObjectToName(in.Pod), autoscalerPoll)
	if len(in.Pod.Spec.SchedulingGates) > 1 {
		// Room that is found now may be long gone when the other gate is lifted.
		c.warn(in.Pod, "ZoneClosed", fmt.Errorf("zone %s is out of service, so it is lifted after the pod's other gates", message.QuoteAll(excluded)))
		return false, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.waitlist[lifted.UID]
	if w == nil || !slices.Equal(w.excluded, excluded) {
		w = &waiter{profile: in.Profile.Name, excluded: excluded}
		c.waitlist[lifted.UID] = w
		c.rounds.Add(struct{}{})
	}
	w.pod = lifted
	return !w.admitted.IsZero(), nil
}

// waiters drops the pods that no longer need room, and returns copies of the rest. waiting starts with the pod
// that was refused longest ago, so that rounds which are cut short starve no pod.
func (c *Controller) waiters() (admitted, waiting []waiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, w := range c.waitlist {
		switch pod := c.unbound(w.pod); {
		case pod != nil && c.Clock.Since(w.admitted) < longestReservation:
			admitted = append(admitted, *w)
		case pod != nil && w.admitted.IsZero() && cluster.Gated(pod):
			waiting = append(waiting, *w)
		default:
			delete(c.waitlist, uid)
		}
	}
	slices.SortFunc(waiting, func(a, b waiter) int {
		return cmp.Or(a.refused.Compare(b.refused), cmp.Compare(corev1helpers.PodPriority(b.pod), corev1helpers.PodPriority(a.pod)),
			cmp.Compare(a.tries, b.tries), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	return admitted, waiting
}

// findRoom is one round: it admits the waiters that fit on a node. They share one simulation, so that no two count on the same room.
func (c *Controller) findRoom(ctx context.Context, _ struct{}) error {
	if early := c.nextRound.Sub(c.Clock.Now()); early > 0 {
		c.rounds.AddAfter(struct{}{}, early)
		return nil
	}
	admitted, waiting := c.waiters()
	if len(admitted)+len(waiting) > 0 {
		c.rounds.AddAfter(struct{}{}, roomPoll)
	}
	if len(waiting) == 0 {
		return nil
	}
	return c.Simulator.RunLazily(ctx, func(sim *simulate.Simulation) error {
		start := c.Clock.Now()
		place := func(w waiter) error { return sim.PlaceForeign(ctx, w.profile, w.pod) }
		for _, w := range admitted {
			_ = place(w) // If the pod no longer fits, there is nothing to reserve.
		}
		if !c.tryInTurn(waiting, place) {
			c.rounds.Add(struct{}{})
		}
		c.nextRound = c.Clock.Now().Add(schedulersShare * c.Clock.Since(start))
		return nil
	})
}

// tryInTurn tries to place each waiter, and reports whether it finished in time. Once a pod is refused, its controller's other pods wait for the next round.
func (c *Controller) tryInTurn(waiting []waiter, place func(waiter) error) bool {
	start, refusals, complete := c.Clock.Now(), map[cluster.Key]error{}, true
	for _, w := range waiting {
		owner := cluster.KeyOf(w.pod)
		if refusals[owner] == nil {
			if !complete {
				continue
			}
			w.tries++
			refusals[owner] = place(w)
			complete = c.Clock.Since(start) < longestRound
		}
		c.settle(w, refusals[owner], start)
	}
	return complete
}

// settle admits a waiter if refusal is nil, and otherwise tells it once why it waits.
func (c *Controller) settle(tried waiter, refusal error, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.waitlist[tried.pod.UID]
	switch {
	case w == nil || w.pod != tried.pod: // It has changed meanwhile.
	case refusal == nil:
		w.admitted = now
		c.queue.Add(cache.MetaObjectToName(w.pod))
	default:
		if w.refused.IsZero() {
			metrics.GateResolutions.WithLabelValues("closed").Inc()
			c.warn(w.pod, "ZoneClosed", fmt.Errorf("zone %s is out of service, and no other has a place for the pod: %w", message.QuoteAll(w.excluded), refusal))
		}
		w.refused, w.tries = now, tried.tries
	}
}
