package drill_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// single adds one pod in zone c, with its Deployment.
func (b *builder) single(name string, options ...sample.Option) {
	set, _ := b.deployment(name, "c1", options...)
	b.add(&appsv1.Deployment{ObjectMeta: meta(name), Spec: appsv1.DeploymentSpec{
		Selector: set.Spec.Selector, Template: set.Spec.Template, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType},
	}})
}

func (b *builder) wantMending(t *testing.T, want ...string) *drill.Report {
	t.Helper()
	report := b.run(t, drill.Request{Mend: true})
	var got []string
	for _, r := range report.Mending.Patched {
		got = append(got, fmt.Sprint(r.Name, " ", r.Detail))
	}
	for _, r := range report.Mending.Unmended {
		got = append(got, r.Name+" stays")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s\n%s", diff, text(t, report))
	}
	return report
}

func TestEachWorkloadGetsTheLeastPatchThatHelps(t *testing.T) {
	b := threeZones()
	b.deployment("apart", "a1 b1 c1", stock(), sample.Shuns(sample.Zone, "app=apart"))
	b.deployment("blocked", "a1 b1 c1", stock(), sample.SpreadOver(sample.Zone, "app=blocked"))
	b.deployment("crowded", "c1 c1", stock())
	b.deployment("fine", "a1 b1 c1", stock())
	b.deployment("ours", "c1 c1")
	b.deployment("pinned", "c1 c1", stock(), sample.RequireZones("c"))
	b.single("single", stock())
	b.deployment("unread", "c1", stock())
	b.deployment("tolerant", "a1 b1 c1", stock(), sample.SpreadOver(sample.Zone, "app=tolerant"), tolerates(v1.Toleration{Key: v1.TaintNodeUnreachable, Operator: v1.TolerationOpExists},
		v1.Toleration{Key: v1.TaintNodeOutOfService, Operator: v1.TolerationOpExists}))
	b.store("db", "c1", "")
	owned, _ := b.statefulSet("owned", "a1 b1 c1", stock(), sample.SpreadOver(sample.Zone, "app=owned"))
	owned.OwnerReferences = ownedBy("example.com/v1", "Cache", "main")
	report := b.wantMending(t, "apart makes its anti-affinity to zones a preference beside a hard spread", "blocked has its hard spread leave out lost nodes", "crowded adds a soft spread over zones",
		"ours has zone-scheduler spread it over zones", "single adds a soft spread over zones, and runs a second replica: check that its program allows that", "db stays", "owned stays", "pinned stays", "tolerant stays", "unread stays")
	wantText(t, report, "change it through its Cache")
}

func TestNoSecondReplicaWhereThatMayDoHarm(t *testing.T) {
	scratch := func(pod *v1.Pod) {
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}}
	}
	b := threeZones()
	b.single("cache", stock(), func(pod *v1.Pod) { pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 6379}} })
	b.single("dns", stock(), scratch, sample.Label("k8s-app", "kube-dns"))
	b.single("files", stock(), scratch)
	b.single("scaled", stock())
	b.add(&autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: meta("any"), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{Kind: "Deployment", Name: "scaled"},
	}})
	report := b.wantMending(t, "dns adds a soft spread over zones, and runs a second replica: check that its program allows that", "cache stays", "files stays", "scaled stays")
	wantText(t, report, "its port is that of a data store", "what it keeps in its emptyDir", "raise its minReplicas")

	b = threeZones()
	b.single("web", stock())
	b.edit = withGap("horizontalpodautoscalers")
	b.apply = written("Deployment", "files", "", "volumes: [{name: data, emptyDir: {}}],")
	b.wantMending(t, "web adds a soft spread over zones, and runs a second replica: check that its program allows that, and that no HPA sets the number", "files stays")
}

func TestASpreadsKeyIsOneThatNodesHave(t *testing.T) {
	b := &builder{}
	b.add(sample.Node("0-control-plane", ""), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
	for _, zone := range []string{"a", "b", "c"} {
		b.add(sample.Node(zone+"1", "", v1.LabelFailureDomainBetaZone+"="+zone))
	}
	b.deployment("web", "c1 c1", stock())
	b.wantMending(t, "web adds a soft spread over zones")
}

func TestAdoptingIsLeastWhereThePolicyIsSetAndTheSchedulerRuns(t *testing.T) {
	b := threeZones()
	b.objects[3].(*v1.Namespace).Annotations = sample.Map(settings.Spread.Key() + "=even")
	b.deployment("web", "c1 c1", stock())
	b.deployment("dns", "c1 c1", stock(), sample.Label("k8s-app", "kube-dns"))
	b.wantMending(t, "dns adds a soft spread over zones", "web adds a soft spread over zones")
	b.add(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "records", Name: "zone-scheduler"}, Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("one"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(600)),
	}})
	b.wantMending(t, "dns adds a soft spread over zones", "web has zone-scheduler spread it over zones")
}

func TestNoPatchTakesAnotherWorkloadsRoom(t *testing.T) {
	b := threeZones()
	b.deployment("blocked", "a1 b1 c1", stock(), sample.SpreadOver(sample.Zone, "app=blocked"))
	b.deployment("large", "a1 b1 c1", stock(), sample.CPU("1"))
	b.single("single", stock(), sample.CPU("3"), sample.Priority(5))
	report := b.wantMending(t, "blocked has its hard spread leave out lost nodes", "single stays")
	wantText(t, report, "is not proved to leave others their room")
}

func TestPatchesSayWhatRoomIsStillLacking(t *testing.T) {
	b := threeZones()
	b.deployment("web", "a1 b1 c1", stock(), sample.CPU("3"))
	wantText(t, b.wantMending(t, "web stays"), "3 cpu without zone a, once patched")
}

func TestARolloutMendsNeitherAdmissionNorAnUnreadyPod(t *testing.T) {
	b := threeZones()
	for name, admitted := range map[string]sample.Option{"large": sample.CPU("3"), "pinned": sample.NodeSelector(sample.Zone + "=c"), "unready": sample.All()} {
		_, pods := b.deployment(name, map[bool]string{true: "a1 b1", false: "c1 c1"}[name == "unready"], stock())
		for i, pod := range pods {
			if admitted(pod); name != "unready" || i == 0 {
				pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
			}
		}
	}
	b.objects[2].(*v1.Node).Status.Allocatable[v1.ResourceCPU] = resource.MustParse("8")
	b.pods("filler", ownedBy("apps/v1", "DaemonSet", "filler"), "a1 b1", sample.CPU("2"))
	wantText(t, b.wantMending(t, "large stays", "pinned stays", "unready stays"), "get its pods ready first")
}
