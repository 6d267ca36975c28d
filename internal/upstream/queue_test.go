package upstream

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// countingQueue stands for upstream's, and counts the activations that reach it.
type countingQueue struct {
	queue.SchedulingQueue
	activations int
	handedOut   bool
}

func (q *countingQueue) GetPod(string, string, *v1.PodSchedulingGroup) (*framework.QueuedPodInfo, bool) {
	return nil, !q.handedOut
}

func (q *countingQueue) Activate(_ klog.Logger, pods map[string]*v1.Pod) { q.activations += len(pods) }
func (*countingQueue) Delete(klog.Logger, *v1.Pod)                       {}
func (*countingQueue) AddUnschedulablePodIfNotPresent(klog.Logger, *framework.QueuedPodInfo, int64) error {
	return nil
}

func TestRequeuesWaitForTheBackoff(t *testing.T) {
	const tick = 500 * time.Millisecond
	for name, c := range map[string]struct {
		steps []string
		want  int
	}{
		"a pod that has not failed":                 {[]string{"wake"}, 1},
		"during the back-off":                       {[]string{"pop", "unfit", "wake", "tick"}, 0},
		"many wake-ups are one, at its end":         {[]string{"pop", "unfit", "wake", "wake", "tick", "wake", "tick", "tick"}, 1},
		"after the back-off":                        {[]string{"pop", "unfit", "tick", "tick", "wake"}, 1},
		"one is enough until the next attempt":      {[]string{"pop", "unfit", "wake", "tick", "tick", "hand out", "wake"}, 1},
		"a first attempt that is about to begin":    {[]string{"hand out", "wake"}, 0},
		"no wake-up, no retry":                      {[]string{"pop", "unfit", "tick", "tick"}, 0},
		"during the attempt, it is kept":            {[]string{"pop", "wake", "unfit", "tick", "tick"}, 1},
		"but not delivered early":                   {[]string{"pop", "wake", "unfit", "tick"}, 0},
		"the second back-off is longer":             {[]string{"pop", "error", "pop", "error", "wake", "tick", "tick", "tick"}, 0},
		"another cause of a retry settles it":       {[]string{"pop", "unfit", "wake", "pop", "unfit", "tick", "tick", "tick", "tick"}, 0},
		"a deleted pod":                             {[]string{"pop", "unfit", "wake", "delete", "tick", "tick"}, 0},
		"a member's turn comes at once":             {[]string{"pop", "unfit", "turn"}, 1},
		"also if it was called during its attempt":  {[]string{"pop", "turn", "unfit"}, 1},
		"unless it met an error":                    {[]string{"pop", "error", "turn", "tick"}, 0},
		"in which case it comes after the back-off": {[]string{"pop", "error", "turn", "tick", "tick"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			logger, clock, inner := klog.Logger{}, clocktesting.NewFakeClock(time.Now()), &countingQueue{}
			info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: sample.Pod("p")}}
			sched := &scheduler.Scheduler{SchedulingQueue: inner}
			q := WrapQueue(sched, DefaultBackoff, clock)
			activate := func(by fwk.PodActivator) { by.Activate(logger, map[string]*v1.Pod{"p": info.Pod}) }
			fail := func(count *int, plugins ...string) (err error) {
				info.UnschedulablePlugins = sets.New(plugins...)
				defer func() { *count++ }()
				return q.AddUnschedulablePodIfNotPresent(logger, info, 0)
			}
			for _, step := range c.steps {
				var err error
				switch step {
				case "hand out":
					inner.handedOut = true
				case "pop":
					q.AttemptBegins(info)
				case "unfit":
					err = fail(&info.UnschedulableCount, "SomePlugin")
				case "error":
					err = fail(&info.ConsecutiveErrorsCount)
				case "wake":
					activate(q)
				case "turn":
					activate(q.ForTurns())
				case "tick":
					clock.Step(tick)
				case "delete":
					q.Delete(logger, info.Pod)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if inner.activations != c.want {
				t.Errorf("%d activations, want %d", inner.activations, c.want)
			}
			if q.Delete(logger, info.Pod); len(q.pods) > 0 || clock.HasWaiters() {
				t.Error("something of the pod outlives it")
			}
		})
	}
}

func TestBackoffDoubles(t *testing.T) {
	var seconds []float64
	for _, failures := range []int{1, 2, 3, 4, 5, 1000} {
		seconds = append(seconds, DefaultBackoff.After(failures).Seconds())
	}
	if want := []float64{1, 2, 4, 8, 10, 10}; !slices.Equal(seconds, want) {
		t.Errorf("got %v, want %v", seconds, want)
	}
}
