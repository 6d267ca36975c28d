package upstream

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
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
	info        *framework.QueuedPodInfo
}

func (q *countingQueue) Pop(klog.Logger) (framework.QueuedEntityInfo, error) { return q.info, nil }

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
		"a pod that has not failed":                 {[]string{"activate"}, 1},
		"during the back-off":                       {[]string{"pop", "unfit", "activate", "tick"}, 0},
		"many activations are one, at its end":      {[]string{"pop", "unfit", "activate", "activate", "tick", "activate", "tick", "tick"}, 1},
		"after the back-off":                        {[]string{"pop", "unfit", "tick", "tick", "activate"}, 1},
		"one is enough until the next attempt":      {[]string{"pop", "unfit", "activate", "tick", "tick", "activate"}, 1},
		"no activation, no retry":                   {[]string{"pop", "unfit", "tick", "tick"}, 0},
		"during the attempt, it is kept":            {[]string{"pop", "activate", "unfit", "tick", "tick"}, 1},
		"but not delivered early":                   {[]string{"pop", "activate", "unfit", "tick"}, 0},
		"the second back-off is longer":             {[]string{"pop", "error", "pop", "error", "activate", "tick", "tick", "tick"}, 0},
		"another cause of a retry settles it":       {[]string{"pop", "unfit", "activate", "pop", "unfit", "tick", "tick", "tick", "tick"}, 0},
		"a deleted pod":                             {[]string{"pop", "unfit", "activate", "delete", "tick", "tick"}, 0},
		"a member's turn comes at once":             {[]string{"pop", "unfit", "turn"}, 1},
		"also if it was called during its attempt":  {[]string{"pop", "turn", "unfit"}, 1},
		"unless it met an error":                    {[]string{"pop", "error", "turn", "tick"}, 0},
		"in which case it comes after the back-off": {[]string{"pop", "error", "turn", "tick", "tick"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			logger, clock, inner := klog.Logger{}, clocktesting.NewFakeClock(time.Now()), &countingQueue{}
			info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: sample.Pod("p")}}
			inner.info = info
			q := WrapQueue(&scheduler.Scheduler{SchedulingQueue: inner}, DefaultBackoff, clock)
			fail := func(count *int, plugins ...string) (err error) {
				info.UnschedulablePlugins = sets.New(plugins...)
				defer func() { *count++ }()
				return q.AddUnschedulablePodIfNotPresent(logger, info, 0)
			}
			for _, step := range c.steps {
				var err error
				switch step {
				case "pop":
					_, err = q.Pop(logger)
				case "unfit":
					err = fail(&info.UnschedulableCount, "SomePlugin")
				case "error":
					err = fail(&info.ConsecutiveErrorsCount)
				case "activate":
					q.Activate(logger, map[string]*v1.Pod{"p": info.Pod})
				case "turn":
					q.ActivateNow(logger, []*v1.Pod{info.Pod})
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
