package rebalance

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

var causesOfRest = map[outcome]string{
	strayed:   "The replacement of an evicted pod did not land at home",
	notReady:  "The replacement of an evicted pod was not ready in time",
	awayAgain: "A pod is away again within an hour of one coming home",
}

// follow shows a workload to its journey, and acts on the outcome. o is nil if nothing replaces its pods.
func (c *Controller) follow(ctx context.Context, w *workload, o *owner) {
	now := c.Clock.Now()
	if o == nil {
		w.journey = journey{}
	} else {
		s := sight{
			whole: len(w.survey.members) == o.replicas, ready: w.ready, replicas: o.replicas, away: len(w.survey.away), atHome: w.atHome,
			movable: len(w.movable) > 0, returnAfter: w.returnAfter,
		}
		s.victimStays = w.Trip != nil && w.survey.has(w.Trip.UID)
		for result := w.observe(now, s); result != nothing; result = w.observe(now, s) {
			c.conclude(ctx, w, o, result)
		}
		if w.Trip == nil || s.whole && !s.victimStays {
			w.promise = nil
		}
	}
	if now.Before(c.recordsAfter) {
		return
	}
	var err error
	switch {
	// A refused eviction leaves its record, which the next attempt needs again.
	case w.isPast(now) && (len(w.movable) == 0 || o == nil):
		w.promise = nil
		if err = c.records.remove(ctx, w.key); err == nil && len(w.movable)+len(w.survey.groups) == 0 {
			c.forget(w)
		}
	case w.unsaved:
		err = c.records.save(ctx, w.key, w.journey)
	}
	if w.unsaved = w.unsaved && err != nil; err != nil {
		c.recordsFailed(ctx, err)
	}
}

func (c *Controller) conclude(ctx context.Context, w *workload, o *owner, result outcome) {
	if result == went {
		if !w.Trip.inherited {
			c.announce(ctx, w, o)
		}
		return
	}
	w.unsaved = true
	w.noteAway(c.Clock.Now())
	if result == stayed || result == overtaken {
		return
	}
	metrics.EvictionOutcomes.WithLabelValues(string(result)).Inc()
	klog.FromContext(ctx).V(2).Info("An eviction has had its outcome", "workload", w.key, "outcome", result, "away", len(w.survey.away), "restsUntil", w.RestsUntil)
	if cause, rests := causesOfRest[result]; rests {
		c.Recorder.Eventf(o.object, nil, v1.EventTypeWarning, "ComingHomePaused", "Evicting", "%s, so %s evicts none until %s",
			cause, settings.ReturnAfter.Key(), w.RestsUntil.UTC().Format(time.RFC3339))
	}
}

func (c *Controller) forget(w *workload) {
	if delete(c.workloads, w.key); len(c.workloads) == 0 {
		clear(c.pace.lastTurn)
	}
}
