package cli

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestExplainShowsTheSharesThatTheSchedulerKeeps(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	f.AddPod("filler", sample.OnNode("c1"), sample.CPU("4"))
	f.StartScheduler()
	f.AddReplicaSet("web", 8, sample.CPU("500m"), sample.Set(settings.Spread, "a=2,b,c"), sample.Set(settings.FallbackAfter, "never"))
	var pods []v1.Pod
	f.Eventually("all but the pods of c to be bound", func() error {
		pods = f.ListPods("app=web")
		if bound := len(slices.DeleteFunc(slices.Clone(pods), func(pod v1.Pod) bool { return pod.Spec.NodeName == "" })); bound != 6 || len(pods) != 8 {
			return fmt.Errorf("%d of %d are", bound, len(pods))
		}
		return nil
	})
	want := []shares.Status{{Name: "a", Weight: 2, Pods: 4, Share: 4}, {Name: "b", Weight: 1, Pods: 2, Share: 2}, {Name: "c", Weight: 1, Pods: 2, Share: 2}}
	for _, pod := range pods {
		home := "c"
		if pod.Spec.NodeName != "" {
			if home = pod.Spec.NodeName[:1]; home == "a" {
				continue
			}
		} else {
			f.Pending(pod.Name, `outside zone "c"`)
			zone(f, "explain", pod.Name).Want(1, "Shares of ReplicaSet/web", `Its home is zone "c"`, "never falls back", "To let the pod use another share")
		}
		got := explanation(zone(f, "explain", pod.Name, "-o", "json")).Shares
		if got == nil || !slices.Equal(got.Zones, want) || got.Home.Zone != home || got.DeletionCost != pod.Annotations[v1.PodDeletionCost] {
			t.Errorf("%s on %q: got %+v", pod.Name, pod.Spec.NodeName, got)
		}
	}
}
