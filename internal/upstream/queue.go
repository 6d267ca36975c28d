package upstream

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"
)

// Backoff is how long a pod waits after a failed attempt. It doubles from Initial up to Max.
type Backoff struct{ Initial, Max time.Duration }

// DefaultBackoff is kube-scheduler's default.
var DefaultBackoff = Backoff{queue.DefaultPodInitialBackoffDuration, queue.DefaultPodMaxBackoffDuration}

// After returns the back-off after that many failures in a row.
func (b Backoff) After(failures int) time.Duration {
	delay := b.Initial
	for ; failures > 1 && delay < b.Max; failures-- {
		delay *= 2
	}
	return min(delay, b.Max)
}

// BackoffQueue is a scheduling queue whose Activate waits for the pod's back-off.
// kube-scheduler's does not, so a failure that requeues its own pod would repeat without pause.
type BackoffQueue struct {
	queue.SchedulingQueue
	backoff Backoff
	clock   clock.WithDelayedExecution
	lister  corelisters.PodLister
	gangs   Gangs

	// mu is taken before the queue's own lock.
	mu sync.Mutex
	// pods has the latest attempt of each pod that is in a cycle, or back in the queue after one.
	pods map[types.UID]*attempt
}

type attempt struct {
	// backoffUntil is zero while the attempt runs.
	backoffUntil time.Time
	// errored is set if the attempt ended in an error, such as a refused Binding, and no plugin rejected the pod.
	errored bool
	// requeued notes any Activate during the attempt, and urgent one that skips the back-off.
	requeued, urgent bool
	// activated is set once the pod has been moved to the active queue after the attempt.
	activated bool
	// timer activates the pod when its back-off ends.
	timer clock.Timer
}

// WrapQueue wraps the scheduler's queue in a BackoffQueue. It must be called before the scheduler runs.
func WrapQueue(sched *scheduler.Scheduler, backoff Backoff, clock clock.WithDelayedExecution) *BackoffQueue {
	q := &BackoffQueue{SchedulingQueue: sched.SchedulingQueue, backoff: backoff, clock: clock, gangs: noGangs{}, pods: map[types.UID]*attempt{}}
	sched.SchedulingQueue, sched.NextEntity, sched.Cache = q, q.Pop, gangsCache{sched.Cache, q}
	for _, profile := range sched.Profiles {
		profile.SetPodActivator(q)
		q.lister = profile.SharedInformerFactory().Core().V1().Pods().Lister()
	}
	return q
}

// setAttempt sets the pod's latest attempt, and cancels any delayed requeue. With nil it forgets the pod.
func (q *BackoffQueue) setAttempt(pod types.UID, next *attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last := q.pods[pod]; last != nil && last.timer != nil {
		last.timer.Stop()
	}
	if q.pods[pod] = next; next == nil {
		delete(q.pods, pod)
	}
}

// Done implements queue.SchedulingQueue. The scheduler calls it for a pod that goes on to bind, or is gone.
func (q *BackoffQueue) Done(pod types.UID) {
	q.setAttempt(pod, nil)
	q.SchedulingQueue.Done(pod)
}

// Delete implements queue.SchedulingQueue.
func (q *BackoffQueue) Delete(logger klog.Logger, pod *v1.Pod) {
	q.setAttempt(pod.UID, nil)
	q.SchedulingQueue.Delete(logger, pod)
}

// AddUnschedulablePodIfNotPresent implements queue.SchedulingQueue, and counts failures as the queue does.
func (q *BackoffQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, info *framework.QueuedPodInfo, cycle int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	failed, earlier := &attempt{errored: len(info.UnschedulablePlugins)+len(info.PendingPlugins) == 0}, info.UnschedulableCount
	if failed.errored {
		earlier = info.ConsecutiveErrorsCount
	}
	failed.backoffUntil = q.clock.Now().Add(q.backoff.After(earlier + 1))
	pod, running := info.Pod, q.pods[info.Pod.UID] // Once it is back in the queue, others may write to info.
	if q.pods[pod.UID] = failed; !failed.errored && q.gangs.HoldsBack(pod) {
		waitForGang(info)
	}
	err := q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	// The attempt may have missed the change behind an Activate that came while it ran, so the pod is tried again.
	switch {
	case running == nil || !running.requeued:
	case running.urgent && !failed.errored:
		q.SchedulingQueue.Activate(logger, map[string]*v1.Pod{string(pod.UID): pod})
	default:
		q.requeueAfterBackoff(logger, pod, failed)
	}
	return err
}

// Activate implements fwk.PodActivator. However often it is called, a pod is tried only once per back-off.
func (q *BackoffQueue) Activate(logger klog.Logger, pods map[string]*v1.Pod) {
	defer q.gangs.Activated(pods)()
	q.activate(logger, maps.Values(pods), false)
}

// ActivateNow is for pods that have only waited for their gang. It skips their back-off, unless their last attempt ended in an error.
func (q *BackoffQueue) ActivateNow(logger klog.Logger, pods []*v1.Pod) {
	if len(pods) > 0 {
		q.activate(logger, slices.Values(pods), true)
	}
}

func (q *BackoffQueue) activate(logger klog.Logger, pods iter.Seq[*v1.Pod], urgent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, ready := q.clock.Now(), map[string]*v1.Pod{}
	for pod := range pods {
		switch last := q.pods[pod.UID]; {
		case last == nil:
			ready[string(pod.UID)] = pod
		case last.backoffUntil.IsZero():
			last.requeued, last.urgent = true, last.urgent || urgent
		case last.activated && !urgent && !LeftToKubernetes(pod):
			// If it had just been popped, the queue would remember the call, and repeat the attempt with no back-off.
			// The attempts of a pod that is left to Kubernetes are not tracked here.
		case urgent && !last.errored || !now.Before(last.backoffUntil):
			ready[string(pod.UID)], last.activated = pod, true
		case last.timer == nil:
			q.requeueAfterBackoff(logger, pod, last)
		}
	}
	q.SchedulingQueue.Activate(logger, ready)
}

func (q *BackoffQueue) requeueAfterBackoff(logger klog.Logger, pod *v1.Pod, failed *attempt) {
	logger.V(4).Info("The pod will be requeued when its back-off ends", "pod", klog.KObj(pod), "at", failed.backoffUntil)
	failed.timer = q.clock.AfterFunc(failed.backoffUntil.Sub(q.clock.Now()), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.pods[pod.UID] == failed && !failed.activated {
			failed.activated = true
			q.SchedulingQueue.Activate(logger, map[string]*v1.Pod{string(pod.UID): pod})
		}
	})
}

// LeftToKubernetes reports whether kube-scheduler's own cycle for PodGroups takes the pod, as it does under the feature gate GenericWorkload.
func LeftToKubernetes(pod *v1.Pod) bool {
	return pod.Spec.SchedulingGroup != nil && utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload)
}
