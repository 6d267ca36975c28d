package upstream_test

import (
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func listerOf(t *testing.T, pod *v1.Pod) corelisters.PodLister {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	if pod != nil {
		must(t, store.Add(pod))
	}
	return corelisters.NewPodLister(store)
}

// putAside has the next pod's attempt cut short. current is what the informer has for it by then.
func (p *patient) putAside(t *testing.T, current *v1.Pod) {
	t.Helper()
	info := p.pop(t)
	if p.SetAside(info.Pod.UID, "n", time.Second); !p.PutBack(klog.Logger{}, listerOf(t, current), info) {
		t.Fatal("it is left to kube-scheduler")
	}
}

func (p *patient) call(pod *v1.Pod) {
	p.ForTurns().Activate(klog.Logger{}, map[string]*v1.Pod{pod.Name: pod})
}

func TestAPodThatIsSetAsideHasNotFailed(t *testing.T) {
	p := newPatient(t)
	pod := p.add()
	p.clock.Step(time.Second)
	roomCame := p.clock.Now()
	p.clock.Step(time.Second)
	edited := pod.DeepCopy()
	edited.Labels = sample.Map("edited=meanwhile")
	if p.putAside(t, edited); len(p.PodsInActiveQ())+len(p.PodsInBackoffQ()) > 0 {
		t.Fatal("it does not wait to be called")
	}
	if p.call(pod); len(p.Untried(roomCame)) != 1 {
		t.Error("it counts as having been offered the room")
	}
	info := p.pop(t)
	if info.UnschedulableCount+info.ConsecutiveErrorsCount != 0 || info.Pod.Labels["edited"] == "" {
		t.Errorf("got %+v for the labels %v", info.QueueingParams, info.Pod.Labels)
	}
	if p.PutBack(klog.Logger{}, listerOf(t, pod), info) {
		t.Error("a later failure is taken for one more of the kind")
	}
}

func TestOtherRoomWakesAPodThatIsSetAside(t *testing.T) {
	p := newPatient(t)
	pod := p.add()
	p.putAside(t, pod)
	p.MoveAllToActiveOrBackoffQueue(klog.Logger{}, framework.EventAssignedPodDelete, running("other", "m", "4", 0), nil, nil)
	if len(p.PodsInActiveQ())+len(p.PodsInBackoffQ()) != 1 {
		t.Error("it sleeps")
	}
}

func TestOnlyAPodThatStillWaitsIsPutBack(t *testing.T) {
	for name, change := range map[string]func(*v1.Pod) *v1.Pod{
		"deleted":  func(*v1.Pod) *v1.Pod { return nil },
		"replaced": func(pod *v1.Pod) *v1.Pod { pod.UID = "other"; return pod },
		"bound":    func(pod *v1.Pod) *v1.Pod { pod.Spec.NodeName = "n"; return pod },
	} {
		p := newPatient(t)
		p.putAside(t, change(p.add().DeepCopy()))
		if pending, _ := p.PendingPods(); len(pending)+len(p.InFlightPods()) > 0 {
			t.Errorf("%s: the queue still has it", name)
		}
	}
}

func TestAPodIsSetAsideForALimitedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The fake clock would call the timer under its lock. The bubble's is fake too.
		p := newPatientOn(t, clock.RealClock{})
		pod := p.add()
		p.putAside(t, pod)
		time.Sleep(time.Second / 2)
		p.call(pod)
		if p.putAside(t, pod); p.WaitOf(pod.UID) != (upstream.Wait{Node: "n", Lasted: time.Second / 2}) {
			t.Errorf("got %+v", p.WaitOf(pod.UID))
		}
		time.Sleep(time.Second)
		if synctest.Wait(); len(p.PodsInActiveQ()) != 1 {
			t.Fatal("the queue does not call it")
		}
		info := p.pop(t)
		if got := p.WaitOf(pod.UID).Lasted; got != 3*time.Second/2 {
			t.Errorf("it has waited for %v", got)
		}
		if p.fail(t, info, names.NodeResourcesFit); p.WaitOf(pod.UID) != (upstream.Wait{}) {
			t.Error("it need never wait again")
		}
	})
}

func TestALowerPodDoesNotOvertakeOneThatIsCalledBack(t *testing.T) {
	for priority, want := range map[int32]bool{-1: true, 0: false, 1: false} {
		p, other := newPatient(t), sample.Pod("other", sample.Priority(priority))
		pod := p.add()
		if p.putAside(t, pod); p.Overtakes(other) {
			t.Errorf("priority %d: it overtakes a pod that is still aside", priority)
		}
		if p.call(pod); p.Overtakes(other) != want || p.Overtakes(other) {
			t.Errorf("priority %d: want %t, and that only once", priority, want)
		}
	}
}
