package scheduler_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestASmallMemberLeavesTheLargeOnesTheirNodes(t *testing.T) {
	f := gangCluster(t)
	addManyNodes(f, 8, "a")
	small := sample.Node("small", "a")
	small.Status.Allocatable[v1.ResourceCPU] = resource.MustParse("2")
	f.AddNodes(small)
	podGroup(f, "g", "{minMember: 9}")
	f.AddPod("launcher", inGang("g"), sample.CPU("1"))
	f.AddPods("worker", 8, inGang("g"), sample.CPU("4"))
	f.StartScheduler()
	f.BoundTo("launcher", "small")
	f.AllBound("set=worker", 8)
}

func TestMembersMayNeedASiblingThatComesLast(t *testing.T) {
	f := gangCluster(t, "a", "b")
	podGroup(f, "g", "{minMember: 9}")
	f.AddPods("worker", 8, inGang("g"), sample.CPU("100m"), func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{
			TopologyKey: sample.Zone, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map("role=leader")},
		}}}}
	})
	f.AddPod("leader", inGang("g"))
	f.StartScheduler()
	f.Pending("leader", "cannot place its minMember", "pod affinity")
	f.EditPod("leader", sample.Label("role", "leader"))
	oneZone(f, f.AllBound("", 9))
}

func TestMembersOfDifferentGroupsMayTakeDifferentZones(t *testing.T) {
	f := gangCluster(t, "a", "b", "c")
	podGroup(f, "g", "{minMember: 3}")
	f.StartScheduler()
	for i := range 3 {
		f.AddPod(fmt.Sprint("p", i), inGang("g"), sample.Group(strconv.Itoa(i)), sample.CPU("3"))
	}
	f.AllBound("", 3)
	awaitRecords(f, "a", "b", "c")
}

func TestMinResourcesCountsOnlyNodesThatThePodsMayUse(t *testing.T) {
	f := gangCluster(t)
	tainted := sample.Node("c2", "c", "pool=spark")
	tainted.Spec.Taints = []v1.Taint{{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}}
	f.AddNodes(sample.Node("a1", "a", "pool=spark"), sample.Node("a2", "a"), sample.Node("b1", "b", "pool=spark"), sample.Node("b2", "b", "pool=spark"),
		sample.Node("c1", "c", "pool=spark"), tainted)
	for _, name := range []string{"pool", "taint", "absent"} {
		podGroup(f, name, "{minMember: 1, minResources: {cpu: '7'}}")
	}
	f.StartScheduler()
	f.Pending(f.AddPod("taint", inZonalGang("taint"), sample.Set(settings.Zones, "c")), "no single zone")
	f.Pending(f.AddPod("absent", inZonalGang("absent"), sample.Set(settings.Zones, "x")), `no node is in zone "x"`, `"a", "b", "c"`)
	driver := f.Bound(f.AddPod("pool", inZonalGang("pool"), prefers("a"), sample.Set(settings.NodeSelector, "pool=spark")))
	equal(t, "zone", driver.Annotations[sample.Zone], "b")
}

func TestAGangThatCannotFitEvictsNobody(t *testing.T) {
	f := gangCluster(t, "a", "b")
	fill(f, "a1", "b1")
	podGroup(f, "g", "{minMember: 3}")
	f.StartScheduler()
	f.AddPods("g", 3, inGang("g"), highPriority(f), sample.CPU("2500m"))
	f.Pending("g-0", "does not fit")
	equal(t, "pods", len(f.ListPods("")), 5)
}

func TestAGangThatRestsHoldsNoNomination(t *testing.T) {
	f := gangCluster(t)
	addManyNodes(f, 8, "a")
	podGroup(f, "g", "{minMember: 9}")
	f.AddPods("g", 9, inGang("g"), hostPort, sample.CPU("1"))
	f.StartScheduler()
	for i := range 9 {
		f.Pending(fmt.Sprint("g-", i), "cannot place its minMember")
	}
	f.Eventually("the nominations to be gone", func() error {
		if slices.ContainsFunc(f.ListPods("set=g"), func(pod v1.Pod) bool { return pod.Status.NominatedNodeName != "" }) {
			return errors.New("a member has one")
		}
		return nil
	})
	f.AddPods("other", 8, hostPort)
	f.AllBound("set=other", 8)
}

func TestAStalledGangHoldsUpNoOther(t *testing.T) {
	f := gangCluster(t, "a")
	if _, err := f.Client.Discovery().ServerResourcesForGroupVersion("resource.k8s.io/v1"); err != nil {
		t.Skip("this API server drops spec.resourceClaims")
	}
	podGroup(f, "stalled", "{minMember: 2, scheduleTimeoutSeconds: 600}")
	podGroup(f, "other", "{minMember: 1}")
	f.AddPod("ready", inGang("stalled"))
	f.AddPod("unqueued", inGang("stalled"), func(pod *v1.Pod) {
		pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("absent")}}
	})
	s := f.StartScheduler()
	s.AwaitMetric(1, "scheduler_framework_extension_point_duration_seconds_count", "extension_point=Permit", "status=Wait")
	f.Bound(f.AddPod("other", inGang("other")))
}

func TestManyGangsAtOnce(t *testing.T) {
	const count, members = 30, 4
	f := gangCluster(t, "a", "b", "c")
	for i := range count {
		podGroup(f, fmt.Sprint("g", i), fmt.Sprintf("{minMember: %d}", members))
	}
	for i := range count * members {
		f.AddPod(fmt.Sprint("p", i), inZonalGang(fmt.Sprint("g", i%count)), sample.CPU("20m"))
	}
	s := f.StartScheduler()
	for i := range count {
		oneZone(f, f.AllBound(fmt.Sprint(gangs.Label, "=g", i), members))
	}
	if attempts := s.Metric("scheduler_schedule_attempts_total"); attempts > 6*count*members {
		t.Errorf("%v attempts for %d pods", attempts, count*members)
	}
}
