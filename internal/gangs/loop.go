package gangs

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// moment is the longest that cycles stop for the plans of gangs that come before their pods, and that a pod waits for a node that is merely on offer.
const moment = 500 * time.Millisecond

// turns is how the planner and the scheduling cycles agree on who goes first.
type turns struct {
	leading bool
	// current is the plan that is under way, and finishedPlan is closed when it ends.
	current      *job
	finishedPlan chan struct{}
	// busySince is when the planner last began after having nothing to do. It is zero while it has nothing.
	busySince time.Time
	// blocking is set while a pod's cycle waits for a gang's plan.
	blocking bool
	// moving counts the changes of which the queue has not yet told its pods.
	moving int
	// roomFound and supplyFound are when room, and a volume or a device, last came free ahead of the queue's event.
	roomFound, supplyFound time.Time
}

func (c *Coordinator) loop(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for ctx.Err() == nil {
		g, again := c.next()
		if g != nil {
			c.plan(ctx, g)
			continue
		}
		timer.Reset(again)
		select {
		case <-c.poked:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// next returns the gang to plan now, or else how long nothing will be due by itself.
func (c *Coordinator) next() (g *gang, again time.Duration) {
	c.screen()
	if again = time.Hour; c.resumeDeferred() {
		again = rivalsPoll
	}
	c.mu.Lock()
	if at := c.tick(); !at.IsZero() {
		again = min(again, at.Sub(c.clock.Now()))
	}
	switch g = c.first(); {
	case g == nil:
		c.busySince = time.Time{}
		if c.blocking {
			c.endPlan()
		}
	case c.busySince.IsZero():
		c.busySince = time.Now()
	}
	todo := c.takeEffects()
	c.mu.Unlock()
	c.carryOut(todo)
	return g, again
}

func (c *Coordinator) endPlan() {
	close(c.finishedPlan)
	c.current, c.finishedPlan, c.blocking = nil, make(chan struct{}), false
}

// plan makes one plan. The machine hears the outcome before the snapshot is given back, so that no pod slips into its room.
func (c *Coordinator) plan(ctx context.Context, g *gang) {
	var j *job
	var stranded []upstream.Stranded
	var began time.Time
	isOwn := func(other *gang) bool { return other == g }
	c.lookAtSupply(isOwn)
	c.mu.Lock()
	changes, freed := g.changes, c.freed.count
	c.mu.Unlock()
	err := c.simulator.RunLazily(ctx, func(sim *simulate.Simulation) error {
		began = time.Now()
		c.Search.Queue.AwaitTold()
		c.screen()
		c.do(func() {
			// The snapshot may hold a change that has made a higher gang due.
			if c.first() == g {
				j = c.begin(g, changes, freed)
				c.current = j
			}
		})
		if j == nil {
			return nil
		}
		outcome, err := c.planSafely(ctx, sim, j)
		switch {
		case err != nil:
		case outcome.Plan != nil:
			c.lookAtSupply(isOwn)
			c.screen()
			j.contested = c.hasRivals(j.rank, j.began)
		case !outcome.Gap.Spared:
			stranded, err = c.findStranded(ctx, sim, g)
		}
		c.do(func() {
			if err == nil {
				c.planned(j, outcome, c.clock.Since(j.began))
			} else if ctx.Err() == nil {
				utilruntime.HandleErrorWithContext(ctx, err, "Planning a gang failed; will retry", "podGroup", j.Name)
				c.planFailed(j, err)
			}
			c.endPlan()
		})
		return nil
	})
	if err != nil && ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Cannot plan gangs; will retry")
		time.Sleep(time.Second)
	}
	if err := releaseDevices(ctx, stranded); err != nil && ctx.Err() == nil {
		c.do(func() { c.planFailed(j, err) })
	}
	// A whole Slice after each of many quick plans would keep the last of those waiting for seconds.
	c.Search.LetCyclesRun(min(time.Since(began), simulate.Slice))
}

// planSafely keeps one gang that trips the planner up from ending the scheduler.
func (c *Coordinator) planSafely(ctx context.Context, sim *simulate.Simulation, j *job) (_ planner.Outcome, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("internal error: %v", fault)
			utilruntime.HandleErrorWithContext(ctx, err, "The planner panicked", "podGroup", j.Name, "stack", string(debug.Stack()))
		}
	}()
	for _, pod := range j.unprepared {
		c.Profile(pod.Spec.SchedulerName).Prepare(ctx, pod)
		if err := sim.Yield(ctx); err != nil {
			return planner.Outcome{}, err
		}
	}
	for uid := range j.deferring {
		sim.IgnoreNomination(uid)
	}
	j.takenBy = c.intruder(sim, j)
	j.Spares = j.Spares || j.takenBy != ""
	return c.planner.Plan(ctx, sim, j.Request)
}

// intruder names the scheduler of a lower pod that has come to one of the plan's nodes since the gang evicted there.
// It knows nothing of our holds, so the victims' replacements would take the room again and again.
func (c *Coordinator) intruder(sim *simulate.Simulation, j *job) string {
	if j.Kept == nil || !j.evicted {
		return ""
	}
	for _, seat := range j.Kept.Seats {
		node, err := sim.Node(seat.Node)
		if err != nil {
			continue
		}
		for _, info := range node.GetPods() {
			pod := info.GetPod()
			if sim.Profile(pod.Spec.SchedulerName) == nil && corev1helpers.PodPriority(pod) < j.rank.priority && !j.Kept.Residents.Has(pod.UID) {
				return pod.Spec.SchedulerName
			}
		}
	}
	return ""
}
