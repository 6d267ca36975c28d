package gate

import (
	"cmp"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/placeholders"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// waiter is a pod that has no place.
type waiter struct {
	Input
	// record is what the gate would note if the pod passed now. spec is the pod with only what is certain, and no share.
	record shares.Record
	spec   *v1.Pod
	cause  placeholders.Cause
	progress
}

// progress is what a waiter keeps when it is decided anew.
type progress struct {
	// since is when it began to wait. asked is when room was first asked for it, or zero.
	since, asked time.Time
	// refused is when a simulation last found no place for it, or for another like it. tries counts its own.
	refused time.Time
	tries   int
}

// backlog is the waiters of one workload or gang.
type backlog struct {
	waiters map[types.UID]*waiter
	// newest is the waiter that was decided last, and so knows best which zones count.
	newest *waiter
	// zones are those that its wants were last divided among, since zonesAt.
	zones   string
	zonesAt time.Time
	// gangZone is the zone that a gang asks for, since gangZoneAt.
	gangZone   string
	gangZoneAt time.Time
	// sample is its first want, or nil. announced is set once an Event has told of that.
	sample    *placeholders.Want
	announced bool
	// refused is set once the API server has refused one of its placeholders, or a gang needs more than the bound allows.
	refused bool
	// asked is set while no waiter has left since the last ask.
	asked bool
	inspection
}

// hopeless reports whether no placeholder can ask for the backlog's room.
func (b *backlog) hopeless() bool { return b.refused || b.doubts >= doubtsNeeded }

func newWaiter(in Input, lifted *v1.Pod) *waiter {
	w := &waiter{Input: in, spec: lifted, cause: placeholders.Cause{Kind: placeholders.ForPods, Key: cluster.KeyOf(in.Pod)}}
	if w.record, _ = shares.RecordOf(lifted); in.Share != nil {
		in.Share = nil
		if spec, err := Preview(in); err == nil {
			w.spec = spec
		}
	}
	if name, member := podgroups.Of(in.Pod); member && in.scheduledHere() {
		w.cause = placeholders.Cause{Kind: placeholders.ForGang, Key: cluster.Key{Namespace: name.Namespace, Name: name.Name}}
	}
	w.Nodes = nil // Thousands may wait.
	return w
}

func (w *waiter) gated() bool { return cluster.Gated(w.Pod) || cluster.GateHidden(w.Pod) }

// needsPlace reports whether anything about the pod's zone is yet to be decided. Any other pod asks an autoscaler best by itself.
func (w *waiter) needsPlace() bool {
	return w.Rules != nil && !cluster.Static(w.Pod) &&
		(w.Rules.Any() || !w.Route.Open.Everywhere() || len(w.record.Excluded) > 0 || w.cause.Kind == placeholders.ForGang)
}

// mayPass reports whether the pod can do without a place. Our own plugins keep a hold-out after the gate too. Another scheduler's pod sits out one that ends by itself.
func (w *waiter) mayPass() bool { return w.scheduledHere() || w.Route.Gang.HoldOutEnds.IsZero() }

// givesUp reports whether another scheduler's pod has waited so long that its scheduler may know of room that our filters do not, as through an extender.
// With an autoscaler it waits longer, since its zone is then only preferred.
func (w *waiter) givesUp(now time.Time, hasAutoscaler bool) bool {
	longest := 5 * time.Minute
	if hasAutoscaler {
		longest *= 4
	}
	return !w.scheduledHere() && now.Sub(w.since) >= longest && w.Refusal == nil && len(w.record.Excluded) == 0 && (!w.Route.HoldsOut || w.record.Required)
}

// lack is nil unless the pod's gang needs more room.
func (w *waiter) lack() *podgroups.Lack {
	if refusal, ok := errors.AsType[*podgroups.Refusal](w.Refusal); ok {
		return refusal.Lack
	}
	return nil
}

// needsRoom is false for a pod that waits for something which no node would change.
func (w *waiter) needsRoom() bool {
	if !w.scheduledHere() && w.refused.IsZero() {
		return false // It has not been tried yet.
	}
	return w.Refusal == nil || errors.Is(w.Refusal, errFirstNode) || w.lack() != nil
}

// join adds a waiter or renews it. For a gated pod, it reports whether no placeholder can ask for its room, so that it should pass and ask
// by itself. For one without the gate, it reports whether placeholders do ask.
func (c *Controller) join(w *waiter) bool {
	present := c.hasAutoscaler(w.Pod)
	// An autoscaler reads a bound volume's zone by itself.
	hasVolume := c.State.Storage.Of(w.Pod).Limited() && (w.Share == nil || !w.Share.Values.Divides())
	refused := c.placeholders.Refusal(w.cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	name := cache.MetaObjectToName(w.Pod)
	if _, admitted := c.admitted[w.Pod.UID]; admitted || c.unbound(w.Pod) == nil || !cluster.Gated(w.Pod) && c.unplaced[name].Pod == nil {
		return false // It has found a place meanwhile.
	}
	w.since = c.Clock.Now()
	if last := c.waiters[w.Pod.UID]; last != nil {
		w.progress = last.progress
		if last.cause != w.cause {
			c.remove(last)
		}
	}
	b := cmp.Or(c.backlogs[w.cause], &backlog{waiters: map[types.UID]*waiter{}})
	c.waiters[w.Pod.UID], c.backlogs[w.cause], b.waiters[w.Pod.UID], b.newest = w, b, w, w
	c.asks.AddAfter(w.cause, batchTime)
	if !w.scheduledHere() {
		c.queue.AddAfter(name, w.nextDecision())
		if w.refused.IsZero() {
			c.rounds.Add(struct{}{})
		}
	}
	switch {
	case w.givesUp(c.Clock.Now(), present):
		return true
	case !present || !w.needsRoom():
		return false
	case !w.gated():
		return b.stranded && b.sample != nil
	}
	tooMany := w.cause.Kind == placeholders.ForGang && len(b.waiters) > placeholders.MostInNamespace
	c.noteRefusal(b, w.Pod, refused)
	b.refused = b.refused || tooMany
	return hasVolume && w.cause.Kind != placeholders.ForGang || w.mayPass() && (b.hopeless() || !placeholders.CanStandFor(w.Pod))
}

// nextDecision is when another scheduler's pod is decided again. Its group, its share and the time may change its route.
func (w *waiter) nextDecision() time.Duration {
	const poll = 10 * time.Second
	if ends := w.Route.Gang.HoldOutEnds; !ends.IsZero() {
		return min(ends.Sub(w.Situation.Now), poll)
	}
	return poll
}

// leave ends a pod's wait.
func (c *Controller) leave(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(c.waiters[pod])
}

// forget drops a pod that has a node, or is gone. It returns its waiter, or nil.
func (c *Controller) forget(pod *v1.Pod) *waiter {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.waiters[pod.UID]
	c.remove(w)
	if name := cache.MetaObjectToName(pod); c.unplaced[name].Pod != nil && c.unplaced[name].Pod.UID == pod.UID {
		delete(c.unplaced, name)
	}
	return w
}

// remove needs mu held. w may be nil.
func (c *Controller) remove(w *waiter) {
	if w == nil {
		return
	}
	b := c.backlogs[w.cause]
	delete(c.waiters, w.Pod.UID)
	b.asked = false
	if delete(b.waiters, w.Pod.UID); len(b.waiters) == 0 {
		delete(c.backlogs, w.cause)
	}
	c.asks.AddAfter(w.cause, batchTime)
}

// resolveAgain queues a backlog's waiters. It needs mu held.
func (c *Controller) resolveAgain(b *backlog) {
	for _, w := range b.waiters {
		c.queue.Add(cache.MetaObjectToName(w.Pod))
	}
}
