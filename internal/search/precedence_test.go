package search_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// onOffer has the same nodes on offer for every pod.
type onOffer struct {
	nodes, awaited []string
	kept           string
}

func (*onOffer) Ahead(*v1.Pod) (<-chan struct{}, time.Time) { return nil, time.Time{} }
func (*onOffer) Deferring(*v1.Pod) sets.Set[types.UID]      { return nil }
func (o *onOffer) OnOffer(*v1.Pod) search.Offers            { return o }
func (o *onOffer) Cover(node fwk.NodeInfo) bool             { return slices.Contains(o.nodes, node.Node().Name) }
func (o *onOffer) Await(node fwk.NodeInfo)                  { o.awaited = append(o.awaited, node.Node().Name) }

func (o *onOffer) Patience(node string, waited time.Duration) time.Duration {
	if node == o.kept {
		return time.Hour - waited
	}
	return time.Second - waited
}

func (o *onOffer) End(node string) bool {
	o.nodes = slices.DeleteFunc(o.nodes, func(other string) bool { return other == node })
	return true
}

func TestAPodKeepsOffNodesThatAreOnOffer(t *testing.T) {
	prefersA := sample.Set(settings.PreferZones, "a")
	nominated := func(pod *v1.Pod) { pod.Status.NominatedNodeName = "a1" }
	// a1 is empty and scores best. a2 has 2 CPUs left, and b1 has 1.
	for name, c := range map[string]struct {
		shape     sample.Option
		offered   []string
		node      string
		setsAside bool
	}{
		"another node is on offer":         {sample.CPU("100m"), []string{"a2"}, "a1", false},
		"it takes the next best":           {sample.CPU("100m"), []string{"a1"}, "a2", false},
		"or the one after that":            {sample.CPU("100m"), []string{"a1", "a2"}, "b1", false},
		"it fits nowhere else":             {sample.CPU("3"), []string{"a1"}, "", true},
		"it does not leave its zone":       {sample.All(sample.CPU("100m"), prefersA), []string{"a1", "a2"}, "", true},
		"nor its nomination":               {sample.All(sample.CPU("100m"), nominated), []string{"a1"}, "", true},
		"one that fits nowhere just fails": {sample.CPU("5"), []string{"a1"}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("a2", "a"), sample.Node("b1", "b"),
				plugintest.Admitted(sample.Pod("two", sample.OnNode("a2"), sample.CPU("2"))), plugintest.Admitted(sample.Pod("three", sample.OnNode("b1"), sample.CPU("3"))))
			offers := &onOffer{nodes: c.offered}
			s.Search.GiveWayTo(offers)
			// The second pod goes by the ranking, or the failures, of the first.
			for i := range 2 {
				offers.awaited = nil
				result, err := s.Place(plugintest.Admitted(sample.Pod(fmt.Sprint("p", i), c.shape)))
				if result.SuggestedHost != c.node || (err == nil) != (c.node != "") || slices.Equal(offers.awaited, []string{"a1"}) != c.setsAside {
					t.Errorf("pod %d: got node %q and error %v, and it awaits %v", i, result.SuggestedHost, err, offers.awaited)
				}
			}
		})
	}
}

func TestAPodWaitsBeforeItPreemptsForRoomOnOffer(t *testing.T) {
	never := func(pod *v1.Pod) { pod.Spec.PreemptionPolicy = new(v1.PreemptNever) }
	for name, c := range map[string]struct {
		shape sample.Option
		waits bool
	}{
		"it would evict there":     {sample.All(sample.CPU("4"), sample.Priority(1)), true},
		"it has no victims":        {sample.CPU("4"), false},
		"it may not preempt":       {sample.All(sample.CPU("4"), sample.Priority(1), never), false},
		"it is too large for that": {sample.All(sample.CPU("5"), sample.Priority(1)), false},
	} {
		s := plugintest.New(t, "", sample.Node("a1", "a"), plugintest.Admitted(sample.Pod("victim", sample.OnNode("a1"), sample.CPU("2"))))
		offers := &onOffer{nodes: []string{"a1"}}
		s.Search.GiveWayTo(offers)
		if _, err := s.Place(plugintest.Admitted(sample.Pod("p", c.shape))); err == nil || (len(offers.awaited) > 0) != c.waits {
			t.Errorf("%s: got %v, and it awaits %v", name, err, offers.awaited)
		}
	}
}

func TestAPodPutsPreemptionOffOnlyForSoLong(t *testing.T) {
	s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("a2", "a"),
		plugintest.Admitted(sample.Pod("v1", sample.OnNode("a1"), sample.CPU("2"))), plugintest.Admitted(sample.Pod("v2", sample.OnNode("a2"), sample.CPU("2"))))
	pod, offers := plugintest.Admitted(sample.Pod("p", sample.CPU("4"), sample.Priority(1))), &onOffer{}
	s.Search.GiveWayTo(offers)
	info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: pod}}
	for _, node := range []string{"a1", "a2", "a1"} {
		offers.nodes = []string{node}
		s.Search.Queue.AttemptBegins(info)
		if _, err := s.Place(pod); err == nil {
			t.Fatal("it has a node")
		}
		_ = s.Search.Queue.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, 0) // From the second time on, the queue has it already.
		s.Clock.SetTime(s.Clock.Now().Add(time.Second / 2))
	}
	if !slices.Equal(offers.awaited, []string{"a1", "a2"}) {
		t.Errorf("it has awaited %v", offers.awaited)
	}
}

func TestHowLongAPodIsSetAside(t *testing.T) {
	// The pod waits for a1, and is tried again when its time is up. By then a1 is full, and a2 has room that is on offer.
	for name, c := range map[string]struct {
		offered []string
		kept    string
		goesOn  bool
	}{
		"its node keeps changing":       {[]string{"a1", "a2"}, "", true},
		"only another node is on offer": {[]string{"a2"}, "", false},
		"its node is kept for longer":   {[]string{"a1", "a2"}, "a1", false},
	} {
		s, pod := plugintest.New(t, "", sample.Node("a1", "a")), plugintest.Admitted(sample.Pod("p", sample.CPU("4")))
		offers := &onOffer{nodes: []string{"a1"}}
		s.Search.GiveWayTo(offers)
		queue, info := s.Search.Queue, &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: pod}}
		queue.AttemptBegins(info)
		if _, err := s.Place(pod); err == nil {
			t.Fatalf("%s: it does not wait", name)
		}
		if err := queue.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, 0); err != nil {
			t.Fatal(err)
		}
		s.AddPod(plugintest.Admitted(sample.Pod("filler", sample.OnNode("a1"), sample.CPU("4"))))
		s.AddNode(sample.Node("a2", "a"))
		s.Clock.SetTime(s.Clock.Now().Add(time.Second))
		queue.AttemptBegins(info)
		offers.nodes, offers.kept = c.offered, c.kept
		if _, err := s.Place(pod); err == nil {
			t.Errorf("%s: it does not let the queue say who goes first", name)
		}
		if _, err := s.Place(pod); (err == nil) != c.goesOn {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
