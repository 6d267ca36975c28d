package cli

import (
	"fmt"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/overview"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestWorkloadsAndTheLeaderAgreeWhilePodsArePending(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	f.AddPod("filler", sample.OnNode("c1"), sample.CPU("4"), sample.Scheduler("other"))
	// Another scheduler's pod, as the gate leaves one that prefers zone c.
	f.AddPod("gated", sample.OnNode("a1"), sample.Scheduler("other"), sample.Set(settings.PreferZones, "c"), sample.PreferNodes(100, sample.Zone, "c"))
	scheduler := f.StartScheduler()
	f.AddWorkload(fixture.Deployment, "web", 6, sample.CPU("10m"), sample.Set(settings.Spread, "even"), sample.Set(settings.FallbackAfter, "never"))
	agree := func(pending, away int) {
		t.Helper()
		f.Eventually("the workload to settle", func() error {
			gotPods, gotPending, gotAway := 0, 0, 0
			for _, w := range fixture.Decode[overview.Report](zone(f, "workloads", "-o", "json", records(f))).Workloads {
				gotPods, gotPending, gotAway = gotPods+w.Pods, gotPending+w.Pending, gotAway+len(w.Away)
			}
			if gotPods < 7 || gotPending != pending || gotAway != away {
				return fmt.Errorf("of %d pods, %d are pending and %d away, want %d and %d", gotPods, gotPending, gotAway, pending, away)
			}
			return nil
		})
		scheduler.AwaitMetric(float64(away), "zone_scheduler_pods_away")
	}
	// The two Pending pods have zone c's share, so only the gated pod is away.
	agree(2, 1)
	f.DeletePod("filler")
	agree(0, 1)
}
