//go:build soak

package soak_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// An autoscaler removes zone c's last node while it is well, so c is never down, and only time ends the hold-outs.
func TestAHoldOutEndsOnceItsHomeHasNoUsableNode(t *testing.T) {
	f := fixture.NewCluster(t, localcluster.Options{})
	f.AddZones("a", "b", "c")
	f.StartKubelets(localcluster.FollowNodes)
	s := f.StartScheduler()
	f.StartStockScheduler("--leader-elect=false")

	// The time must count from the loss of the node, not from the scheduler's start.
	time.Sleep(20 * time.Second)
	unusable := time.Now().Add(zones.UnusableTimeout).Truncate(time.Second)
	f.DeleteNodes("c1")
	// Nor from a pod's creation. These come so late that no periodic retry can stand in for the wake-up.
	time.Sleep(time.Until(unusable) - fixture.Patience/2)
	workloads := map[string]sample.Option{
		"ours":  sample.All(),
		"gated": sample.All(sample.Gate(settings.ResolveGate), sample.Scheduler(v1.DefaultSchedulerName)),
	}
	for name, option := range workloads {
		f.AddWorkload(fixture.Deployment, name, 3, sample.Set(settings.Spread, "a,b,c"), sample.Set(settings.FallbackAfter, "outage"), option)
	}

	time.Sleep(time.Until(unusable))
	for name := range workloads {
		var bound []time.Time
		for _, pod := range f.AllBound("app="+name, 3) {
			_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
			bound = append(bound, scheduled.LastTransitionTime.Time)
		}
		slices.SortFunc(bound, time.Time.Compare)
		if !bound[1].Before(unusable) || bound[2].Before(unusable) {
			t.Errorf("%s: bound at %v, want only the last at or after %v", name, bound, unusable)
		}
		t.Logf("%s: the hold-out ended %v after the home was unusable", name, bound[2].Sub(unusable))
	}
	if strings.Contains(s.Log(), `down=["c"]`) {
		t.Error("zone c was called down")
	}
}
