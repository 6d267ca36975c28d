package nominations

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// queued stands for the queue's nominator.
type queued struct {
	fwk.PodNominator
	pods []*v1.Pod
}

func (q queued) NominatedPodsForNode(node string) (infos []fwk.PodInfo) {
	for _, pod := range q.pods {
		if pod.Status.NominatedNodeName == node {
			infos = append(infos, &framework.PodInfo{Pod: pod})
		}
	}
	return infos
}

func withNominees(pods ...*v1.Pod) *Foreign {
	return NewForeign(queued{pods: pods}, serves, func(*v1.Pod) {}, clock.RealClock{})
}

func namesOn(f *Foreign, node string) (names []string) {
	for _, info := range f.NominatedPodsForNode(node) {
		names = append(names, info.GetPod().Name)
	}
	slices.Sort(names)
	return names
}

func TestAHeldPodCountsOnceAndOnOneNode(t *testing.T) {
	a, b, nominee := pod("a"), pod("b"), pod("nominee", nominated("n"))
	for name, c := range map[string]struct {
		steps    func(*Reservations)
		onN, onM []string
	}{
		"nothing is reserved":            {func(*Reservations) {}, []string{"nominee"}, nil},
		"beside a nomination":            {func(h *Reservations) { h.Reserve(a, "n"); h.Reserve(b, "m") }, []string{"a", "nominee"}, []string{"b"}},
		"reserved twice":                 {func(h *Reservations) { h.Reserve(a, "m"); h.Reserve(a, "m") }, []string{"nominee"}, []string{"a"}},
		"moved":                          {func(h *Reservations) { h.Reserve(a, "n"); h.Reserve(a, "m") }, []string{"nominee"}, []string{"a"}},
		"one of two is dropped":          {func(h *Reservations) { h.Reserve(a, "m"); h.Reserve(b, "m"); h.Drop(a.UID) }, []string{"nominee"}, []string{"b"}},
		"a drop without a reservation":   {func(h *Reservations) { h.Drop(b.UID); h.Reserve(a, "m") }, []string{"nominee"}, []string{"a"}},
		"reserved where it is nominated": {func(h *Reservations) { h.Reserve(nominee, "n") }, []string{"nominee"}, nil},
		"reserved on another node":       {func(h *Reservations) { h.Reserve(nominee, "m") }, nil, []string{"nominee"}},
		"its nomination then returns":    {func(h *Reservations) { h.Reserve(nominee, "m"); h.Drop(nominee.UID) }, []string{"nominee"}, nil},
	} {
		f := withNominees(nominee)
		c.steps(&f.Reservations)
		if onN, onM := namesOn(f, "n"), namesOn(f, "m"); !slices.Equal(onN, c.onN) || !slices.Equal(onM, c.onM) {
			t.Errorf("%s: n has %q and m has %q, want %q and %q", name, onN, onM, c.onN, c.onM)
		}
		for _, reserved := range []*v1.Pod{a, b, nominee} {
			f.Reservations.Drop(reserved.UID)
		}
		if h := &f.Reservations; h.count.Load() != 0 || len(h.nodeOf)+len(h.byNode) > 0 {
			t.Errorf("%s: something of a hold outlives it", name)
		}
	}
}

func TestIgnoringAReservationLastsOneCycle(t *testing.T) {
	f := withNominees()
	f.Reservations.Reserve(pod("a"), "n")
	f.Reservations.Reserve(pod("b"), "n")
	if f.Ignore(sets.New[types.UID]("a")); !slices.Equal(namesOn(f, "n"), []string{"b"}) {
		t.Errorf("with a ignored, the node has %q", namesOn(f, "n"))
	}
	if f.Align(snapshotOf()); !slices.Equal(namesOn(f, "n"), []string{"a", "b"}) {
		t.Errorf("in the next cycle, the node has %q", namesOn(f, "n"))
	}
}

// Filters go through their list without a lock.
func TestAListOfNomineesOutlastsADrop(t *testing.T) {
	f := withNominees()
	f.Reservations.Reserve(pod("a"), "n")
	f.Reservations.Reserve(pod("b"), "n")
	read := f.NominatedPodsForNode("n")
	want := slices.Clone(read)
	if f.Reservations.Drop("a"); !slices.Equal(read, want) {
		t.Errorf("the list became %v", read)
	}
}

func TestAReservationHasThePodsRequestsAndNotItsNomination(t *testing.T) {
	f, member := withNominees(), pod("member", nominated("n"), sample.CPU("3"), sample.Shuns(sample.Zone, "app=a"))
	member.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Operator: "does not parse"}}
	f.Reservations.Reserve(member, "n")
	reserved := f.NominatedPodsForNode("n")[0]
	if cpu := reserved.CalculateResource().Resource.GetMilliCPU(); cpu != 3000 || reserved.GetPod().Status.NominatedNodeName != "" {
		t.Errorf("the hold has %dm of CPU, and the nomination %q", cpu, reserved.GetPod().Status.NominatedNodeName)
	}
	if member.Status.NominatedNodeName != "n" {
		t.Error("the informer's pod was changed")
	}
}
