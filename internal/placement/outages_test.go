package placement

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhereAVolumeIsIsRememberedForAWhileOnceItIsBound(t *testing.T) {
	factory, clock := informers.NewSharedInformerFactory(fake.NewSimpleClientset(), 0), clocktesting.NewFakeClock(time.Now())
	core, pod := factory.Core().V1(), sample.Pod("db", sample.Claim("data"))
	pod.Namespace = "ns"
	o := groupOutages{&Shared{nodes: core.Nodes().Lister(), storage: storage.NewReader(factory)}, cache.NewExpiringWithClock(clock)}
	want := func(when string, confined bool, errs ...error) {
		t.Helper()
		if got, err := o.Confines(pod, zones.Labels{sample.Zone}, "c"), errors.Join(errs...); got != confined || err != nil {
			t.Errorf("%s: got %t and %v", when, got, err)
		}
	}
	nodes := core.Nodes().Informer().GetStore()
	want("with no claim", false, nodes.Add(sample.Node("c1", "c")))
	want("once it is bound", true,
		core.PersistentVolumeClaims().Informer().GetStore().Add(&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data"}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"}}),
		core.PersistentVolumes().Informer().GetStore().Add(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk", Labels: sample.Map(sample.Zone + "=a__c")}}))
	want("just after its other zone got a node", true, nodes.Add(sample.Node("a1", "a")))
	clock.Step(time.Minute)
	want("a while later", false)
}
