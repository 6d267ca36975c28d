package upstream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// wrapped is upstream's real queue behind ours. It is its own Gangs, which hold back the pod "entry". Its informers have not started.
type wrapped struct {
	*upstream.BackoffQueue
	ctx       context.Context
	sched     *scheduler.Scheduler
	client    *fake.Clientset
	informers informers.SharedInformerFactory
	// calls has each call of Changed, its result and Removing, with the pods in the cache at that moment.
	calls chan call
}

type call struct {
	name   string
	cached int
}

func (w *wrapped) note(name string) {
	pods, _ := w.sched.Cache.PodCount()
	w.calls <- call{name, pods}
}

func (*wrapped) HoldsBack(pod *v1.Pod) bool          { return pod.Name == "entry" }
func (*wrapped) IsEntry(*v1.Pod) bool                { return true }
func (w *wrapped) Popped(pod *v1.Pod) bool           { return !w.HoldsBack(pod) }
func (*wrapped) Activated(map[string]*v1.Pod) func() { return func() {} }
func (w *wrapped) Removing(*v1.Pod)                  { w.note("removing") }

func (w *wrapped) Changed(event fwk.ClusterEvent) func() {
	w.note(event.Label())
	return func() {}
}

func newWrapped(t *testing.T) *wrapped {
	t.Helper()
	w := &wrapped{ctx: klog.NewContext(t.Context(), klog.Logger{}), client: fake.NewSimpleClientset(), calls: make(chan call, 10)}
	w.informers = informers.NewSharedInformerFactory(w.client, 0)
	var err error
	w.sched, err = scheduler.New(w.ctx, w.client, w.informers, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} })
	must(t, err)
	w.BackoffQueue = upstream.WrapQueue(w.sched, upstream.DefaultBackoff, clock.RealClock{})
	w.SetGangs(w)
	return w
}

func (w *wrapped) store() cache.Store { return w.informers.Core().V1().Pods().Informer().GetStore() }

func stockPod(name string, options ...sample.Option) *v1.Pod {
	return plugintest.Admitted(sample.Pod(name, sample.Scheduler(v1.DefaultSchedulerName), sample.All(options...)))
}

// popPast queues an entry, of which the informer has the given version, and pops the lower pod behind it.
func (w *wrapped) popPast(t *testing.T, entry, current *v1.Pod) *framework.QueuedPodInfo {
	t.Helper()
	if current != nil {
		must(t, w.store().Add(current))
	}
	w.Add(w.ctx, entry)
	w.Add(w.ctx, stockPod("plain", sample.Priority(-1)))
	entity, err := w.sched.NextEntity(klog.Logger{})
	if must(t, err); entity.GetName() != "plain" {
		t.Fatalf("%s gets a cycle", entity.GetName())
	}
	return entity.(*framework.QueuedPodInfo)
}

func TestAnEntryIsPutBackUntried(t *testing.T) {
	w, entry := newWrapped(t), stockPod("entry")
	edited := entry.DeepCopy()
	edited.Labels = map[string]string{"edited": "meanwhile"}
	w.popPast(t, entry, edited)
	info, _ := w.GetPod(entry.Name, entry.Namespace, nil)
	if len(w.UnschedulablePods()) != 1 || info.Attempts != 0 || info.Pod.Labels["edited"] == "" || !info.UnschedulablePlugins.Has(settings.ZonePlacementPlugin) {
		t.Errorf("got %+v with labels %v", info.QueueingParams, info.Pod.Labels)
	}
	if w.ActivateNow(klog.Logger{}, []*v1.Pod{entry}); len(w.PodsInActiveQ()) != 1 {
		t.Error("it has a back-off")
	}
}

func TestOnlyAnEntryThatStillWaitsIsPutBack(t *testing.T) {
	for name, change := range map[string]func(*v1.Pod) *v1.Pod{
		"deleted":  func(*v1.Pod) *v1.Pod { return nil },
		"replaced": func(pod *v1.Pod) *v1.Pod { pod.UID = "other"; return pod },
		"bound":    func(pod *v1.Pod) *v1.Pod { pod.Spec.NodeName = "n"; return pod },
	} {
		w, entry := newWrapped(t), stockPod("entry")
		w.popPast(t, entry, change(entry.DeepCopy()))
		if pending, _ := w.PendingPods(); len(pending) > 0 || len(w.InFlightPods()) != 1 {
			t.Errorf("%s: the queue still has it", name)
		}
	}
}

func TestAnEntryComesAfterPodsThatBackOff(t *testing.T) {
	w, entry := newWrapped(t), stockPod("entry")
	info := w.popPast(t, entry, entry)
	info.UnschedulablePlugins.Insert(names.NodeResourcesFit)
	must(t, w.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, w.SchedulingCycle()))
	upstream.RequeueAll(klog.Logger{}, w.sched)
	for _, want := range []string{"plain", "entry"} {
		entity, err := w.SchedulingQueue.Pop(klog.Logger{})
		if must(t, err); entity.GetName() != want {
			t.Fatalf("got %s, want %s", entity.GetName(), want)
		}
	}
}

func TestRequeueAllNeedsNoHint(t *testing.T) {
	w := newWrapped(t)
	info := w.popPast(t, stockPod("entry"), nil)
	info.UnschedulablePlugins.Insert(names.VolumeBinding)
	must(t, w.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, w.SchedulingCycle()))
	if upstream.RequeueAll(klog.Logger{}, w.sched); len(w.UnschedulablePods()) != 0 {
		t.Error("it still waits")
	}
}

func TestGangsHearOfAPodBeforeItsRoomIsFreeAndAfterwards(t *testing.T) {
	w, pod := newWrapped(t), stockPod("bound", sample.OnNode("n"))
	w.informers.Start(w.ctx.Done())
	must(t, w.sched.WaitForHandlersSync(w.ctx))
	want := func(err error, calls ...call) {
		t.Helper()
		must(t, err)
		var got []call
		for range calls {
			select {
			case next := <-w.calls:
				got = append(got, next)
			case <-time.After(time.Minute):
			}
		}
		if !slices.Equal(got, calls) {
			t.Fatalf("got %v, want %v", got, calls)
		}
	}
	want(w.client.Tracker().Add(pod), call{framework.EventAssignedPodAdd.Label(), 1})
	if got := upstream.CachedNodeOf(w.sched, pod); got != "n" {
		t.Errorf("the cache has it on %q", got)
	}
	want(w.client.CoreV1().Pods(pod.Namespace).Delete(w.ctx, pod.Name, metav1.DeleteOptions{}), call{"removing", 1}, call{framework.EventAssignedPodDelete.Label(), 0})
	if got := upstream.CachedNodeOf(w.sched, pod); got != "" {
		t.Errorf("the cache still has it on %q", got)
	}
}

func TestOtherPluginsMayKeepAPodOutOfTheQueue(t *testing.T) {
	w := newWrapped(t)
	profile := w.sched.Profiles[v1.DefaultSchedulerName]
	if !upstream.OthersEnqueue(w.ctx, profile, stockPod("plain")) || upstream.OthersEnqueue(w.ctx, profile, stockPod("gated", sample.Gate("example.com/later"))) {
		t.Error("only the plain pod may be queued")
	}
}
