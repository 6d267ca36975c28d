package scheduler_test

import (
	"fmt"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const backfillArgs = `{fields: [{key: cost, always: true, as: [Label]}], backfill: {enabled: true, podSelector: "!skip", namespaceSelector: "!private"}}`

func awaitCost(f *fixture.Fixture, name, want string) {
	f.T.Helper()
	f.Eventually("the label of "+name, func() error {
		if got := f.Pod(name).Labels["cost"]; got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

func TestBackfill(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("n", "a", "cost=low"), sample.Node("unlabelled", ""))
	foreign := sample.All(sample.Scheduler("other"), sample.OnNode("n"))
	f.AddPod("bare", foreign)
	f.AddPod("partial", foreign, sample.Annotation(sample.Zone, "mine"))
	f.AddPod("complete", foreign, sample.Annotation(sample.Zone, "mine"), sample.Label("cost", "mine"))
	f.AddPod("skipped", foreign, sample.Label("skip", ""))
	f.AddPod("nodeless", foreign, sample.OnNode("gone"))
	f.AddPod("later", foreign, sample.OnNode("unlabelled"))
	private := f.InNewNamespace()
	_, err := f.Client.CoreV1().Namespaces().Patch(f.Ctx, private.Namespace, types.MergePatchType, []byte(`{"metadata":{"labels":{"private":""}}}`), metav1.PatchOptions{})
	f.Must(err)
	private.AddPod("hidden", foreign)
	proxy, through := f.Proxy()
	f.StartScheduler(through, f.Args("ZoneAnnotate", backfillArgs))

	awaitCost(f, "bare", "low")
	awaitCost(f, "partial", "low")
	equal(t, "missing zone", f.Pod("bare").Annotations[sample.Zone], "a")
	equal(t, "existing zone", f.Pod("partial").Annotations[sample.Zone], "mine")
	f.EditNode("unlabelled", func(node *v1.Node) { node.Labels["cost"] = "high" })
	awaitCost(f, "later", "high")
	equal(t, "writes", writesTo(proxy, "pods"), map[string]int{"patch /": 3})
}

func TestBackfillSurvivesPodsThatChangeUnderIt(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("n", "a", "cost=low"))
	for _, name := range []string{"edited", "deleted", "failing"} {
		f.AddPod(name, sample.OnNode("n"))
	}
	proxy, through := f.Proxy()
	var patched sync.Map
	proxy.Inject(func(r localcluster.Request) localcluster.Fault {
		if r.Resource != "pods" || r.Verb != "patch" {
			return localcluster.Pass
		}
		var err error
		switch _, again := patched.LoadOrStore(r.Name, true); {
		case again:
		case r.Name == "edited":
			_, err = f.Pods().Patch(f.Ctx, r.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"mine"}}}`, sample.Zone), metav1.PatchOptions{})
		case r.Name == "deleted":
			err = f.Pods().Delete(f.Ctx, r.Name, metav1.DeleteOptions{})
		default:
			return localcluster.Fail
		}
		if err != nil {
			t.Error(err)
		}
		return localcluster.Pass
	})
	s := f.StartScheduler(through, f.Args("ZoneAnnotate", backfillArgs))
	awaitCost(f, "edited", "low")
	awaitCost(f, "failing", "low")
	equal(t, "the value that won the race", f.Pod("edited").Annotations[sample.Zone], "mine")
	s.AwaitMetric(3, "zone_scheduler_backfill_patches_total", "result=error")
}

func TestOnlyTheLeaderBackfills(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("n", "a", "cost=low"))
	leader := f.StartScheduler("--leader-elect=true")
	leader.AwaitLog("scheduling pods")
	f.AddPod("old", sample.OnNode("n"))
	standby := f.StartScheduler("--leader-elect=true", f.Args("ZoneAnnotate", backfillArgs))
	f.Bound(f.AddPod("marker"))
	equal(t, "label with backfill off on the leader", f.Pod("old").Labels["cost"], "")
	equal(t, "patches of the standby", standby.Metric("zone_scheduler_backfill_patches_total"), 0)
	leader.Stop()
	awaitCost(f, "old", "low")
}
