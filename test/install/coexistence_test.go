//go:build install

package install

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestServerRunsBesideTheDefaultScheduler(t *testing.T) {
	f := fixture.New(t)
	linux := v1.LabelOSStable + "=linux"
	f.AddNodes(sample.Node("a1", "a", linux), sample.Node("a2", "a", linux), sample.Node("a3", "a", linux), sample.Node("b1", "b", linux))
	f.Launch(fixture.StockScheduler(t), "--leader-elect-resource-namespace="+metav1.NamespaceSystem)
	byDefault := sample.Scheduler(v1.DefaultSchedulerName)
	f.Bound(f.AddPod("before", byDefault))
	holder := func() string {
		lease, err := f.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(f.Ctx, "kube-scheduler", metav1.GetOptions{})
		f.Must(err)
		return *lease.Spec.HolderIdentity
	}
	before := holder()

	in := install(f, "")
	// They exist only if restricted Pod Security admits them.
	replicas := in.AllBound(ownLabel, 2)
	if replicas[0].Spec.NodeName[0] == replicas[1].Spec.NodeName[0] {
		t.Errorf("the replicas are on %s and %s, want two zones", replicas[0].Spec.NodeName, replicas[1].Spec.NodeName)
	}
	privileged := sample.Pod("unrestricted")
	if _, err := in.Pods().Create(f.Ctx, privileged, metav1.CreateOptions{}); err == nil {
		t.Error("the namespace admits an unrestricted pod, so the replicas prove nothing")
	}

	r := in.start()
	f.AddPods("ours", 5, sample.Set(settings.Zones, "b"))
	f.AddPods("theirs", 5, byDefault)
	if zones := f.Zones(f.AllBound("set=ours", 5)); zones["b"] != 5 {
		t.Errorf("our pods by zone: %v, want all in b", zones)
	}
	for _, pod := range f.AllBound("set=theirs", 5) {
		if len(pod.Annotations) > 0 {
			t.Errorf("the default scheduler's pod %s has the annotations %v", pod.Name, pod.Annotations)
		}
	}

	r.Stop()
	in.uninstall()
	f.Bound(f.AddPod("after", byDefault))
	if after := holder(); after != before {
		t.Errorf("the default scheduler's lease went from %q to %q", before, after)
	}
}

func TestSecondReleaseForTheSamePodsIsRefused(t *testing.T) {
	f := fixture.New(t)
	install(f, "")
	second := &installation{Fixture: f.InNewNamespace(), chart: chart(t)}
	checkFails(t, second.upgradeCommand(""), "invalid ownership metadata")
	install(f, "schedulerName: batch-scheduler")
}
