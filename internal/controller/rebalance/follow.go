package rebalance

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

var backoffCauses = map[outcome]string{
	landedElsewhere: "The replacement of an evicted pod did not land at home",
	notReady:        "The replacement of an evicted pod was not ready in time",
	awayAgain:       "A pod is away again within an hour of one coming home",
}

// follow feeds a workload's status to its state machine, acts on the outcome, and updates its Lease.
func (c *Controller) follow(ctx context.Context, w *workload) {
	now, o := c.Clock.Now(), w.cached
	if o == nil {
		w.evictionState = evictionState{}
	} else {
		s := w.status.observation(o.Replicas, w.InFlight)
		for result := w.observe(now, s); result != nothing; result = w.observe(now, s) {
			c.conclude(ctx, w, result)
		}
		if w.InFlight == nil || s.allBound && !s.victimStays {
			w.reservation = nil
		}
	}
	if now.Before(c.recordsAfter) {
		return
	}
	var err error
	switch {
	// While a pod is movable, keep the Lease of a refused eviction: the next attempt would only create it again.
	case w.isExpired(now) && (len(w.status.movable) == 0 || o == nil):
		w.reservation = nil
		if err = c.records.remove(ctx, w.key); err == nil && len(w.status.movable)+len(w.status.groups) == 0 {
			if delete(c.workloads, w.key); len(c.workloads) == 0 {
				clear(c.lastTurn)
			}
		}
	case w.unsaved:
		err = c.records.save(ctx, w.key, w.evictionState)
	}
	if w.unsaved = w.unsaved && err != nil; err != nil {
		c.recordsFailed(ctx, err)
	}
}

func (c *Controller) conclude(ctx context.Context, w *workload, result outcome) {
	if result == went {
		if w.retryNow(); !w.InFlight.inherited {
			c.announce(ctx, w)
		}
		return
	}
	w.unsaved = true
	w.noteAway(c.Clock.Now())
	if result == stayed || result == overtaken {
		return
	}
	metrics.EvictionOutcomes.WithLabelValues(string(result)).Inc()
	klog.FromContext(ctx).V(2).Info("An eviction has had its outcome", "workload", w.key, "outcome", result, "away", len(w.status.Away), "restsUntil", w.BackoffUntil)
	if cause, backsOff := backoffCauses[result]; backsOff {
		w.retryNow()
		c.Recorder.Eventf(w.cached.Object, nil, v1.EventTypeWarning, "ComingHomePaused", "Evicting", "%s, so %s evicts none until %s",
			cause, settings.ReturnAfter.Key(), w.BackoffUntil.UTC().Format(time.RFC3339))
	}
}
