package autoscaler_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestConsolidationLeavesOneReplicaInEachZone(t *testing.T) {
	c := newCluster(t, onDemand, recommended...)
	c.seed(tiny, zones...)
	c.deploy("web", 3, small, gated)
	c.await(runs("web", "1/1/1"))
	c.note("only web keeps the nodes now")
	c.seeds.Empty()
	c.finish(runs("web", "1/1/1"))
	c.launchedAtMost(3)
}

func TestTheOnDemandShareAndItsMinimumGetTheirNodes(t *testing.T) {
	c := newCluster(t, withSpot, recommended...)
	c.seed(tiny, zones...)
	c.deploy("web", 24, small, gated, split("on-demand=1,spot=3"), sample.Set(settings.SplitMin, "on-demand=3"))
	c.rest(runsOnDemand("web", 6), runs("web", "8/8/8"))
	c.scale("web", 6)
	c.finish(runsOnDemand("web", 3), runs("web", "2/2/2"))
}

func TestOtherZonesGrowWhileTheCheapestIsClosed(t *testing.T) {
	c := newCluster(t, onDemand, recommended...)
	c.setLaunchable(false, "c")
	c.seed(tiny, "a", "b")
	c.deploy("web", 4, small, gated)
	c.await(runs("web", "2/2/0"))
	c.scheduler.CloseZone("c", 0)
	c.setLaunchable(true, "c")
	c.seeds.Empty()
	c.rest(runs("web", "2/2/0"))
	if stopped := c.look().stopped - 2; stopped > 0 { // Two were the seeds.
		t.Errorf("%d pods were stopped, want none", stopped)
	}
	c.scale("web", 12)
	c.finish(runs("web", "6/6/0"))
	c.launchedAtMost(5)
}

// By their specs they fit in c, so the autoscaler may move them for a node there.
func TestPodsWithoutTheGateAreNotStrandedByAClosedZone(t *testing.T) {
	c := newCluster(t, onDemand, recommended...)
	c.scheduler.CloseZone("c", 0)
	c.seed(tiny, "a")
	c.deploy("web", 4, small)
	c.await(serves("web", 4))
	c.seeds.Empty()
	c.finish(serves("web", 4))
	c.scale("web", 8)
	c.finish(serves("web", 8), noNodeIn("c"))
	c.launchedAtMost(6)
}

func TestPodsReturnToAZoneWhoseNodesWereRemoved(t *testing.T) {
	pool := onDemand
	pool.Cheapest = "a" // So that the autoscaler has no reason of its own to launch in c.
	c := newCluster(t, pool, recommended...)
	c.seed(tiny, zones...)
	c.deploy("web", 9, small, gated)
	c.await(runs("web", "3/3/3"))
	c.lose("c", c.awaitOutage)
	c.await(runs("web", "5/4/0", "4/5/0"))
	c.keepServing("web", 9)
	c.setLaunchable(true, "c")
	c.finish(runs("web", "3/3/3"))
	c.launchedAtMost(6)
}

func TestAnotherZoneIsAskedIfTheHomeCannotGrow(t *testing.T) {
	c := newCluster(t, onDemand, recommended...)
	c.seed(full, zones...)
	c.setLaunchable(false, "b")
	// Each needs a node of its own, so the pod whose home is b finds no room on a node that came for another.
	c.deploy("web", 3, large, gated)
	c.rest(runs("web", "2/0/1", "1/0/2"))
	c.launchedAtMost(6)
}

func TestStatefulSetsAndJobsGetTheirNodes(t *testing.T) {
	c := newCluster(t, onDemand, recommended...)
	c.seed(full, zones...)
	c.AddWorkload(fixture.StatefulSet, "queue", 3, large, gated)
	c.AddJob("batch", 3, 3, large, gated)
	// A pod takes the first node that comes, in any zone, and these may not be moved afterwards. So their shares are not judged.
	c.finish(serves("queue", 3), serves("batch", 3))
	c.launchedAtMost(12)
}

// These pods are never moved, so they keep the zones that they start in.
func TestStatefulSetsAndJobsThatHoldOutAreSpreadFromOneNode(t *testing.T) {
	c := newCluster(t, onDemand, append([]string{"fallback-after=5m"}, recommended...)...)
	c.seed(tiny, "a")
	c.AddWorkload(fixture.StatefulSet, "queue", 3, small, gated)
	c.AddJob("batch", 9, 9, small, gated)
	c.finish(runs("queue", "1/1/1"), runs("batch", "3/3/3"))
	c.launchedAtMost(4)
}

func TestPodsThatWaitLeaveAShareForAZoneWhoseFirstNodeIsStarting(t *testing.T) {
	c := open(fixture.New(t), recommended...)
	c.system.StartScheduler(c.Args(settings.ZonePlacementPlugin, "{autoscaler: present}"))
	c.AddZones("a")
	c.AddJob("batch", 9, 9, small, gated)
	has := func(pods string) condition {
		return func(v view) error { return fixture.ContainsAll(v.describe("batch"), pods) }
	}
	// Four do not wait, since they have room.
	c.await(has("4/0/0 +gated×5"), asksFor("b", true))
	starting := sample.Node("b1", "b")
	sample.NotReady.Apply(starting)
	c.AddNodes(starting)
	c.AddZones("c")
	c.await(has("4/0/1 +gated×4"), unchangedFor(5*time.Second))
	c.SetNodes(sample.Ready, "b1")
	c.await(runs("batch", "4/3/2", "4/2/3"))
}

// A volume stays where it was made, so each pod must find its zone before it runs.
func TestNewVolumesAreSpreadFromOneNode(t *testing.T) {
	t.Parallel()
	for _, policy := range []appsv1.PodManagementPolicyType{appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, onDemand, recommended...)
			c.StartProvisioner()
			c.seed(tiny, "a")
			c.AddDatabase("db", 3, policy, small, gated)
			c.finish(runs("db", "1/1/1"))
			c.launchedAtMost(3)
		})
	}
}

func TestANewZonesNodeIsKeptUntilPodsMayMoveThere(t *testing.T) {
	c := newCluster(t, onDemand, "spread=even")
	c.seed(tiny, "a")
	c.deploy("web", 3, small, gated, sample.Set(settings.ReturnAfter, (2*c.quiet).String()))
	c.await(serves("web", 3))
	c.keepServing("web", 3)
	c.finish(runs("web", "1/1/1"))
	c.launchedAtMost(3)
}
