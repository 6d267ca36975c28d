package upstream_test

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// patient is upstream's real queue behind ours, both on one fake clock. Its informers have not started.
type patient struct {
	*upstream.BackoffQueue
	ctx       context.Context
	sched     *scheduler.Scheduler
	client    *fake.Clientset
	informers informers.SharedInformerFactory
	clock     *clocktesting.FakeClock
}

func newPatient(t *testing.T) *patient { return newPatientOn(t, nil) }

// newPatientOn gives our queue a clock of its own, if it is not nil.
func newPatientOn(t *testing.T, own clock.WithDelayedExecution) *patient {
	t.Helper()
	p := &patient{ctx: klog.NewContext(t.Context(), klog.Logger{}), client: fake.NewSimpleClientset(), clock: clocktesting.NewFakeClock(time.Now())}
	p.informers = informers.NewSharedInformerFactory(p.client, 0)
	var err error
	p.sched, err = scheduler.New(p.ctx, p.client, p.informers, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} }, scheduler.WithClock(p.clock))
	must(t, err)
	if own == nil {
		own = p.clock
	}
	p.BackoffQueue = upstream.WrapQueue(p.sched, upstream.DefaultBackoff, own)
	return p
}

func (p *patient) add() *v1.Pod {
	pod := plugintest.Admitted(sample.Pod("p", sample.Scheduler(v1.DefaultSchedulerName)))
	pod.CreationTimestamp = metav1.NewTime(p.clock.Now())
	p.Add(p.ctx, pod)
	return pod
}

func (p *patient) pop(t *testing.T) *framework.QueuedPodInfo {
	t.Helper()
	entity, err := p.Pop(klog.Logger{})
	must(t, err)
	p.AttemptBegins(entity)
	return entity.(*framework.QueuedPodInfo)
}

// fail puts a pod back that plugins have refused. With none, it met an error.
func (p *patient) fail(t *testing.T, info *framework.QueuedPodInfo, plugins ...string) {
	t.Helper()
	info.UnschedulablePlugins = sets.New(plugins...)
	must(t, p.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, p.SchedulingCycle()))
}

func TestWhoHasYetToSeeFreedRoom(t *testing.T) {
	// At "room" a node comes, which wakes a pod that found none.
	for name, c := range map[string]struct {
		steps   []string
		untried bool
	}{
		"in the queue":                      {[]string{"add", "room"}, true},
		"it came later":                     {[]string{"room", "add"}, false},
		"it came later, and is being tried": {[]string{"room", "add", "pop"}, false},
		"being tried":                       {[]string{"add", "room", "pop"}, true},
		"being tried, slowly":               {[]string{"add", "room", "pop", "slow"}, true},
		"tried since":                       {[]string{"add", "room", "pop", "unfit"}, false},
		"tried since, and woken again":      {[]string{"add", "room", "pop", "unfit", "node"}, false},
		"tried since, and again now":        {[]string{"add", "room", "pop", "unfit", "node", "pop"}, false},
		"woken, and backing off":            {[]string{"add", "pop", "unfit", "room"}, true},
		"woken, and being tried":            {[]string{"add", "pop", "unfit", "room", "pop"}, true},
		"its attempt began too early":       {[]string{"add", "pop", "room", "unfit"}, true},
		"nothing has woken it":              {[]string{"add", "pop", "unfit", "useless room"}, false},
		"it backs off after an error":       {[]string{"add", "pop", "error", "room"}, false},
		"it waits at Permit":                {[]string{"add", "room", "pop", "wait"}, false},
		"it is being bound":                 {[]string{"add", "room", "pop", "done"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t)
			var since time.Time
			var info *framework.QueuedPodInfo
			for _, step := range c.steps {
				if p.clock.Step(time.Millisecond); step == "room" || step == "useless room" {
					since = p.clock.Now()
				}
				switch step {
				case "add":
					p.add()
				case "room", "node":
					p.MoveAllToActiveOrBackoffQueue(klog.Logger{}, fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}, nil, sample.Node("n", "a"), nil)
				case "pop":
					info = p.pop(t)
				case "unfit":
					p.fail(t, info, names.NodeResourcesFit)
				case "error":
					p.fail(t, info)
				case "wait":
					p.CycleEnded()
				case "slow":
					p.clock.Step(time.Minute)
				case "done":
					p.Done(info.Pod.UID)
				}
			}
			if got := p.Untried(since); (len(got) == 1) != c.untried {
				t.Errorf("%d pods are untried", len(got))
			}
		})
	}
}

func TestWhoSleepsThroughRoom(t *testing.T) {
	unfit := func(p *patient, _ *v1.Pod) { p.fail(t, p.pop(t), names.NodeResourcesFit) }
	for name, c := range map[string]struct {
		attempt func(*patient, *v1.Pod)
		asleep  bool
	}{
		"it found no node":   {unfit, true},
		"it has been called": {func(p *patient, pod *v1.Pod) { unfit(p, pod); p.call(pod) }, false},
		"it met an error":    {func(p *patient, _ *v1.Pod) { p.fail(t, p.pop(t)) }, false},
		"it is set aside":    {func(p *patient, pod *v1.Pod) { p.putAside(t, pod) }, false},
	} {
		p := newPatient(t)
		began := p.clock.Now()
		c.attempt(p, p.add())
		if earlier, later := p.Asleep(began), p.Asleep(began.Add(1)); len(earlier) > 0 || (len(later) == 1) != c.asleep {
			t.Errorf("%s: %d pods sleep through room from before the attempt, and %d through later room", name, len(earlier), len(later))
		}
	}
}

func TestACachedNodeIsACopyOfTheLatest(t *testing.T) {
	p, node := newPatient(t), sample.Node("n", "a")
	p.sched.Cache.AddNode(klog.Logger{}, node)
	before := upstream.CachedNode(p.sched, "n")
	must(t, p.sched.Cache.AssumePod(klog.Logger{}, running("other", "n", "4", 0)))
	if after := upstream.CachedNode(p.sched, "n"); len(before.GetPods()) != 0 || len(after.GetPods()) != 1 {
		t.Errorf("it had %d pods, and has %d", len(before.GetPods()), len(after.GetPods()))
	}
	must(t, p.sched.Cache.RemoveNode(klog.Logger{}, node))
	if upstream.CachedNode(p.sched, "n") != nil || upstream.CachedNode(p.sched, "unknown") != nil {
		t.Error("a node that does not exist is found")
	}
}

func TestAPodHasArrivedWhenItWasFirstQueued(t *testing.T) {
	p := newPatient(t)
	pod, queued := p.add(), p.clock.Now()
	if got := p.Arrived(pod.UID); !got.IsZero() {
		t.Errorf("before its first attempt: %v", got)
	}
	for attempt := range 2 {
		p.clock.Step(time.Minute)
		p.Activate(klog.Logger{}, map[string]*v1.Pod{"p": pod})
		info := p.pop(t)
		during := p.Arrived(pod.UID)
		p.fail(t, info, names.NodeResourcesFit)
		if after := p.Arrived(pod.UID); !during.Equal(queued) || !after.Equal(queued) {
			t.Errorf("attempt %d: %v during it and %v after it, want %v", attempt, during, after, queued)
		}
	}
}
