package scheduler_test

import (
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestADaemonSetInheritsNoPlacement(t *testing.T) {
	const room = "topology.kubernetes.io/room"
	f := fixture.New(t)
	f.AddNodes(sample.Node("a1", "a", "gpu=true", room+"=1"), sample.Node("b1", "b"), sample.Node("bare", ""))
	f.SetOnNamespace(settings.Zones, "a")
	f.SetOnNamespace(settings.GroupBy, "app")
	f.SetOnNamespace(settings.Copy, room)
	f.StartScheduler(f.Args(settings.NodeSelectorPlugin, "{defaults: {node-selector: gpu}}"))
	f.StartStockScheduler("--leader-elect=false")
	f.AddDaemonSet("ours")
	f.AddDaemonSet("gated", gated)
	f.AddDaemonSet("theirs", gated, byDefaultScheduler)
	for _, app := range []string{"ours", "gated"} {
		pods := f.AllBound("app="+app, 3)
		equal(t, "pods by zone", f.Zones(pods), map[string]int{"a": 1, "b": 1, "": 1})
		for _, pod := range pods {
			equal(t, "room on "+pod.Spec.NodeName, pod.Annotations[room], map[string]string{"a1": "1"}[pod.Spec.NodeName])
		}
	}
	f.AllBound("app=theirs", 3)
	equal(t, "records", recordedZones(f), []string(nil))
}

func TestADaemonSetFollowsItsOwnSettings(t *testing.T) {
	f, s := threeZones(t)
	f.AddDaemonSet("agent", sample.Set(settings.Zones, "a"))
	s.AwaitMetric(2, "zone_scheduler_pods_waiting")
	s.AwaitMetric(1, "scheduler_schedule_attempts_total", "result=scheduled")
	for _, pod := range f.ListPods("app=agent") {
		if pod.Spec.NodeName != "a1" {
			f.Pending(pod.Name, `outside zone "a" (zone-scheduler.io/zones on the pod)`)
		}
	}
}

func TestADaemonSetsPodsHoldNoGroup(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a")
	f.SetOnNamespace(settings.GroupBy, "run")
	f.StartScheduler()
	f.AddDaemonSet("agent", sample.Label("run", "1"))
	f.AllBound("app=agent", 1)
	f.AddZones("b")
	f.AllBound("app=agent", 2)
	f.BoundTo(f.AddPod("member", sample.Label("run", "1"), prefers("b")), "b1")
}
