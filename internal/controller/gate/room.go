package gate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// A pod that is kept out of a zone by its affinity stays out when the zone returns. If nothing would
// replace it, and no other zone has room, it would wait for good. So it keeps its gate until it has a place.

// waitlist holds those pods, until they have a node.
type waitlist struct {
	mu   sync.Mutex
	pods map[types.UID]*waiter
	// notBefore leaves the scheduler most of its time, since it stands still during a simulation.
	notBefore time.Time
}

type waiter struct {
	// pod is as it will be once its gate is lifted.
	pod      *v1.Pod
	profile  string
	excluded []string
	// admitted is set once it has a place, which it then takes from the pods after it.
	admitted, told bool
}

// roomPoll is how often the waitlist is compared with the nodes.
const roomPoll = 2 * time.Second

// mayExclude reports whether the gate can be lifted with an affinity that rules out zones. A pod that must wait comes back by itself.
func (c *Controller) mayExclude(ctx context.Context, in Input, affinity *v1.NodeAffinity, excluded []string) (bool, error) {
	if len(excluded) == 0 || in.replaceable() {
		return true, nil
	}
	// An autoscaler does not see a gated pod, and makes room for any other.
	if present, err := c.hasAutoscaler(ctx, in.Profile.Zones); present || err != nil {
		return present, err
	}
	if len(in.Pod.Spec.SchedulingGates) > 1 {
		return false, nil // A place would be long gone when the other gate is lifted.
	}
	lifted := in.Pod.DeepCopy()
	own := ptr.Deref(lifted.Spec.Affinity, v1.Affinity{})
	own.NodeAffinity = cmp.Or(affinity, own.NodeAffinity)
	lifted.Spec.Affinity, lifted.Spec.SchedulingGates = &own, nil

	c.waitlist.mu.Lock()
	defer c.waitlist.mu.Unlock()
	w := c.waitlist.pods[lifted.UID]
	if w == nil || !slices.Equal(w.excluded, excluded) {
		w = &waiter{profile: in.Profile.Name, excluded: excluded}
		c.waitlist.pods[lifted.UID] = w
		c.rounds.AddAfter(struct{}{}, c.waitlist.notBefore.Sub(c.Clock.Now()))
	}
	w.pod = lifted
	return w.admitted, nil
}

func (c *Controller) hasAutoscaler(ctx context.Context, policy *zones.Policy) (bool, error) {
	if policy.Autoscaler == zones.AutoscalerAuto {
		return c.DetectAutoscaler(ctx)
	}
	return policy.Autoscaler == zones.AutoscalerPresent, nil
}

// waiters drops the pods that need no place any more, and returns copies of the rest: the admitted ones, then the others in a scheduler's order.
func (c *Controller) waiters() (waiters []waiter) {
	c.waitlist.mu.Lock()
	defer c.waitlist.mu.Unlock()
	maps.DeleteFunc(c.waitlist.pods, func(_ types.UID, w *waiter) bool {
		pod := c.unbound(w.pod)
		return pod == nil || !Gated(pod) && !w.admitted
	})
	for _, w := range c.waitlist.pods {
		waiters = append(waiters, *w)
	}
	slices.SortFunc(waiters, func(a, b waiter) int {
		switch {
		case a.admitted == b.admitted:
			return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b.pod), corev1helpers.PodPriority(a.pod)),
				a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.Name, b.pod.Name))
		case a.admitted:
			return -1
		}
		return 1
	})
	return waiters
}

// findRoom admits the waiters that have a place. It tries them in one simulation, so that no two are given the same.
func (c *Controller) findRoom(ctx context.Context, _ struct{}) error {
	waiters, start := c.waiters(), c.Clock.Now()
	if len(waiters) == 0 {
		return nil
	}
	var err error
	if !waiters[len(waiters)-1].admitted {
		err = c.Simulator.RunLazily(ctx, func(sim *simulate.Simulation) error { return c.placeAll(ctx, sim, waiters) })
	}
	const schedulersShare = 4
	pause := schedulersShare * c.Clock.Since(start)
	c.rounds.AddAfter(struct{}{}, max(pause, roomPoll))
	c.waitlist.mu.Lock()
	defer c.waitlist.mu.Unlock()
	c.waitlist.notBefore = c.Clock.Now().Add(pause)
	return err
}

func (c *Controller) placeAll(ctx context.Context, sim *simulate.Simulation, waiters []waiter) error {
	for _, w := range waiters {
		if err := sim.GiveWay(ctx); err != nil {
			return err
		}
		if refusal := sim.PlaceOrPreempt(ctx, w.profile, w.pod); !w.admitted {
			c.decide(w, refusal)
		}
	}
	return nil
}

// decide admits a waiter if refusal is nil, and otherwise tells it once why it waits.
func (c *Controller) decide(tried waiter, refusal error) {
	c.waitlist.mu.Lock()
	defer c.waitlist.mu.Unlock()
	switch w := c.waitlist.pods[tried.pod.UID]; {
	case w == nil || w.pod != tried.pod: // It has changed meanwhile.
	case refusal == nil:
		w.admitted = true
		c.queue.Add(cache.MetaObjectToName(w.pod))
	case !w.told:
		w.told = true
		metrics.GateResolutions.WithLabelValues("closed").Inc()
		c.warn(w.pod, "ZoneClosed", fmt.Errorf("zone %s is out of service, and no other has a place for the pod: %w", message.QuoteAll(w.excluded), refusal))
	}
}
