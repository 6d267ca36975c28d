package rebalance

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// No pod is scheduled during a simulation, so these bound what thousands of pods with no room at home can cost.
const (
	// A probe takes no further workload after longestProbe.
	longestProbe = 50 * time.Millisecond
	// The next simulation waits schedulersShare times as long as the last one took.
	schedulersShare = 9
	// maxReads bounds the templates that are read in one pass.
	maxReads = 20
)

func (c *Controller) simulate(ctx context.Context, steps func(*simulate.Simulation) error) error {
	start := c.Clock.Now()
	err := c.Simulator.Run(ctx, steps)
	end := c.Clock.Now()
	if c.simulateAfter.Before(end) {
		c.simulateAfter = end
	}
	// Cap the time at a second: much of a long simulation was spent waiting for a scheduling cycle to end.
	c.simulateAfter = c.simulateAfter.Add(schedulersShare * min(end.Sub(start), time.Second))
	return err
}

// probe looks for room at home for as many workloads as one simulation allows, the least recently probed first.
func (c *Controller) probe(ctx context.Context, waiting []*workload, changes uint64) {
	now, reads := c.Clock.Now(), 0
	due := slices.DeleteFunc(waiting, func(w *workload) bool { return w.phase(now) == moving || !w.needsProbe(now, changes) })
	slices.SortFunc(due, func(a, b *workload) int { return a.probed.Compare(b.probed) })
	due = slices.DeleteFunc(due, func(w *workload) bool {
		if w.live != nil && w.live.Object.GetGeneration() >= w.cached.Object.GetGeneration() {
			return false
		}
		if reads++; reads > maxReads {
			return true
		}
		var err error
		if w.live, err = c.readLive(ctx, w.cached); err != nil {
			klog.FromContext(ctx).V(2).Info("Cannot read a workload's template", "workload", w.key, "cause", err)
			w.noteRoom(now, nil, 0)
		}
		return err != nil
	})
	if len(due) == 0 {
		return
	}
	err := c.simulate(ctx, func(sim *simulate.Simulation) error {
		start := c.Clock.Now()
		for _, w := range due {
			if w.noteRoom(c.Clock.Now(), c.findRoom(ctx, sim, w), changes); c.Clock.Since(start) >= longestProbe {
				break
			}
		}
		return nil
	})
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot look for room at home", "cause", err)
	}
}
