package scheduler_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func podGroup(f *fixture.Fixture, name, spec string) {
	f.T.Helper()
	f.Eventually("PodGroups to be served", func() error {
		return f.Cluster.Apply(f.Ctx, f.Namespace, fmt.Appendf(nil, "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: %q}, spec: %s}", name, spec))
	})
}

func gangCluster(t *testing.T, nodeZones ...string) *fixture.Fixture {
	t.Helper()
	f := fixture.New(t)
	f.InstallPodGroups()
	f.AddZones(nodeZones...)
	return f
}

func inGang(name string) sample.Option { return sample.Label(gangs.Label, name) }

func inZonalGang(name string) sample.Option {
	return sample.All(inGang(name), sample.Set(settings.GroupBy, gangs.Label))
}

func boundCount(f *fixture.Fixture, selector string) int {
	f.T.Helper()
	return len(slices.DeleteFunc(f.ListPods(selector), func(pod v1.Pod) bool { return pod.Spec.NodeName == "" }))
}

func TestTheCRDAndThePodGroupMayComeLater(t *testing.T) {
	f := fixture.NewBareCluster(t)
	f.AddZones("a")
	f.StartScheduler()
	f.Pending(f.AddPod("member", inGang("g")), "CRD", "not installed")
	f.Bound(f.AddPod("loner"))
	f.InstallPodGroups()
	f.Pending("member", `PodGroup "g" does not exist`)
	podGroup(f, "g", "{minMember: 1}")
	f.Bound("member")
}

func TestNoneIsBoundBeforeMinMember(t *testing.T) {
	f := gangCluster(t, "a", "b")
	podGroup(f, "g", "{minMember: 3}")
	s := f.StartScheduler()
	f.AddPods("g", 2, inGang("g"), sample.CPU("3"))
	f.Pending("g-0", "minMember of 3")
	f.Pending("g-1", "minMember of 3")
	s.AwaitMetric(2, "zone_scheduler_pods_waiting", "cause=pod_group")

	// The sum of the room would do, but it lies in pieces.
	f.AddPod("third", inGang("g"), sample.CPU("2"), sample.Label("set", "g"))
	f.Pending("third", "cannot place its minMember")
	equal(t, "bound members", boundCount(f, "set=g"), 0)
	f.AddZones("c")
	f.Zones(f.AllBound("set=g", 3))
}

func TestBoundAndSucceededMembersCount(t *testing.T) {
	f := gangCluster(t, "a")
	podGroup(f, "g", "{minMember: 3}")
	f.AddPod("runs", inGang("g"), sample.OnNode("a1"))
	f.AddPod("done", inGang("g"), sample.OnNode("a1"))
	f.SetPhase("done", v1.PodSucceeded)
	f.StartScheduler()
	f.Bound(f.AddPod("replacement", inGang("g")))
}

func TestAGangMovesOnToAZoneThatHoldsIt(t *testing.T) {
	f := gangCluster(t, "a", "b", "c")
	// Zone a has the room, but only two nodes for three pods that each need the same port.
	f.AddNodes(sample.Node("a2", "a"), sample.Node("b2", "b"), sample.Node("b3", "b"))
	podGroup(f, "g", "{minMember: 3}")
	s := f.StartScheduler()
	f.AddPods("g", 3, inZonalGang("g"), hostPort, sample.CPU("1500m"), prefers("a"))
	equal(t, "zone", oneZone(f, f.AllBound("set=g", 3)), "b")
	awaitRecords(f, "b")
	s.AwaitMetric(1, "zone_scheduler_pod_group_rounds_total", "result=no_room")
}

func TestTheZoneHasRoomForMinResources(t *testing.T) {
	f := gangCluster(t, "a", "b", "c")
	f.AddNodes(sample.Node("c2", "c"))
	podGroup(f, "spark", "{minMember: 1, minResources: {cpu: '7'}}")
	podGroup(f, "huge", "{minMember: 1, minResources: {cpu: '9'}}")
	f.StartScheduler()
	f.Pending(f.AddPod("hopeless", inZonalGang("huge")), "no single zone", "cpu=9")
	equal(t, "driver's zone", f.Bound(f.AddPod("driver", inZonalGang("spark"), sample.CPU("1"), prefers("a"))).Annotations[sample.Zone], "c")
	f.AddPods("executor", 6, inZonalGang("spark"), sample.CPU("1"))
	equal(t, "executors' zone", oneZone(f, f.AllBound("set=executor", 6)), "c")
}

func TestTwoGangsWithRoomForOne(t *testing.T) {
	f := gangCluster(t, "a", "b", "c", "d")
	for _, name := range []string{"x", "y"} {
		podGroup(f, name, "{minMember: 4, scheduleTimeoutSeconds: 600}")
	}
	for i := range 8 {
		name := []string{"x", "y"}[i%2]
		f.AddPod(fmt.Sprint(name, i), inGang(name), sample.CPU("3"))
	}
	f.StartScheduler()
	winner, loser := gangs.Label+"=x", gangs.Label+"=y"
	f.Eventually("one gang to be bound", func() error {
		if winner, loser = loser, winner; boundCount(f, winner) < 4 {
			return errors.New("neither is")
		}
		return nil
	})
	equal(t, "bound members of the other", boundCount(f, loser), 0)
	f.Must(f.Pods().DeleteCollection(f.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: winner}))
	f.AllBound(loser, 4)
}

func TestAGangPreemptsInOneZone(t *testing.T) {
	f := gangCluster(t, "a", "b")
	f.AddNodes(sample.Node("b2", "b"))
	fill(f, "a1", "b1", "b2")
	podGroup(f, "g", "{minMember: 2}")
	f.StartScheduler()
	f.AddPods("g", 2, inZonalGang("g"), highPriority(f), sample.CPU("3"))
	equal(t, "zone", oneZone(f, f.AllBound("set=g", 2)), "b")
	equal(t, "the pod in the zone that is too small", f.Pod("filler-a1").Spec.NodeName, "a1")
}

func TestATimeOutFreesTheNodesAndTheZone(t *testing.T) {
	f := gangCluster(t, "a")
	f.AddNodes(sample.Node("a2", "a"))
	// This victim never ends, so the member that preempts it never gets its node.
	f.AddPod("stubborn", sample.OnNode("a2"), sample.CPU("4"), slowToEnd)
	podGroup(f, "g", "{minMember: 2, scheduleTimeoutSeconds: 1}")
	s := f.StartScheduler()
	high := highPriority(f)
	f.AddPods("g", 2, inZonalGang("g"), high, sample.CPU("3"))
	f.Eventually("a time-out", func() error {
		if s.Metric("zone_scheduler_pod_group_rounds_total", "result=timeout") == 0 {
			return errors.New("none yet")
		}
		return nil
	})
	f.BoundTo(f.AddPod("other", high, sample.CPU("4")), "a1")
	equal(t, "bound members", boundCount(f, "set=g"), 0)
	awaitRecords(f)
	f.AddNodes(sample.Node("b1", "b"), sample.Node("b2", "b"))
	equal(t, "zone", oneZone(f, f.AllBound("set=g", 2)), "b")
}
