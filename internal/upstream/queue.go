package upstream

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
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
	backoff       Backoff
	clock         clock.WithDelayedExecution
	listener      Listener
	pendingEvents pendingEvents

	// mu is taken before the queue's own lock.
	mu sync.Mutex
	// pods has the latest attempt of each pod that is in a cycle, or back in the queue after one.
	pods map[types.UID]*attempt
	// inCycle is the attempt that the scheduling goroutine is busy with.
	inCycle *attempt
	// recalled is the highest priority of the pods that were called back from aside.
	recalled *int32
}

type attempt struct {
	// arrived is when the pod was first queued. began is the start of this attempt, and earlier the start of the one before.
	arrived, began, earlier time.Time
	// backoffUntil is zero while the attempt runs.
	backoffUntil time.Time
	// errored is set if the attempt ended in an error, such as a refused Binding, and no plugin rejected the pod.
	errored bool
	// requeued notes any Activate during the attempt, and requeuedForTurn one that came through ForTurns.
	requeued, requeuedForTurn bool
	// activated is set once the pod has been moved to the active queue after the attempt.
	activated bool
	// aside is set if the attempt was cut short.
	aside bool
	wait  wait
	// timer activates the pod when its back-off ends.
	timer clock.Timer
}

// WrapQueue wraps the scheduler's queue in a BackoffQueue. It must be called before the scheduler runs.
func WrapQueue(sched *scheduler.Scheduler, backoff Backoff, clock clock.WithDelayedExecution) *BackoffQueue {
	q := &BackoffQueue{SchedulingQueue: sched.SchedulingQueue, backoff: backoff, clock: clock, pods: map[types.UID]*attempt{}}
	q.pendingEvents.changes = map[metav1.Object]chan struct{}{}
	sched.SchedulingQueue, sched.Cache = q, notingCache{sched.Cache, q}
	for _, profile := range sched.Profiles {
		profile.SetPodActivator(q)
	}
	return q
}

// AttemptBegins must be called with everything that is popped from the queue.
func (q *BackoffQueue) AttemptBegins(entity framework.QueuedEntityInfo) {
	if info, isPod := entity.(*framework.QueuedPodInfo); isPod && info.Pod != nil {
		q.replace(info.Pod.UID, &attempt{arrived: ptr.Deref(info.InitialAttemptTimestamp, time.Time{}), began: q.clock.Now()})
	}
}

// CycleEnded must be called before the next pod is popped.
func (q *BackoffQueue) CycleEnded() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inCycle = nil
}

// replace sets the pod's latest attempt, and cancels any delayed requeue. With nil it forgets the pod.
func (q *BackoffQueue) replace(pod types.UID, next *attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := q.pods[pod]
	if last != nil && last.timer != nil {
		last.timer.Stop()
	}
	if last != nil && next != nil {
		next.earlier, next.wait = last.began, last.wait
	}
	if next == nil {
		delete(q.pods, pod)
	} else {
		q.pods[pod], q.inCycle = next, next
	}
}

// Done implements queue.SchedulingQueue. The scheduler calls it for a pod that goes on to bind, or is gone.
func (q *BackoffQueue) Done(pod types.UID) {
	q.replace(pod, nil)
	q.SchedulingQueue.Done(pod)
}

// Delete implements queue.SchedulingQueue.
func (q *BackoffQueue) Delete(logger klog.Logger, pod *v1.Pod) {
	q.replace(pod.UID, nil)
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
	pod := info.Pod // Once it is back in the queue, others may write to info.
	running := q.pods[pod.UID]
	if q.pods[pod.UID] = failed; running != nil {
		failed.arrived, failed.began = running.arrived, running.began
		if running.aside { // It has not been offered the room.
			failed.began, failed.aside, failed.wait = running.earlier, true, running.wait
		}
	}
	err := q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	// The attempt may have missed the change behind an Activate that came while it ran, so the pod is tried again.
	switch {
	case running == nil:
	case running.requeuedForTurn && !failed.errored, running.requeued && running.aside:
		q.SchedulingQueue.Activate(logger, map[string]*v1.Pod{string(pod.UID): pod})
	case running.aside:
		failed.backoffUntil = running.wait.until
		q.requeueAfterBackoff(logger, pod, failed)
	case running.requeuedForTurn || running.requeued:
		q.requeueAfterBackoff(logger, pod, failed)
	}
	return err
}

// Activate implements fwk.PodActivator, and tells the Listener. However often it is called, a pod is tried only once per back-off.
func (q *BackoffQueue) Activate(logger klog.Logger, pods map[string]*v1.Pod) {
	if q.listener != nil {
		q.listener.Woken(pods)
	}
	q.activate(logger, pods, false)
}

// ForTurns returns the activator for pods that were sent back only to wait their turn, as a gang's members are.
// It skips their back-off, unless their last attempt ended in an error.
func (q *BackoffQueue) ForTurns() fwk.PodActivator { return activator{q, true} }

// ForRetries returns an activator that does not tell the Listener, for pods that need another attempt although nothing has changed for them.
func (q *BackoffQueue) ForRetries() fwk.PodActivator { return activator{q, false} }

type activator struct {
	queue   *BackoffQueue
	forTurn bool
}

func (a activator) Activate(logger klog.Logger, pods map[string]*v1.Pod) {
	a.queue.activate(logger, pods, a.forTurn)
}

func (q *BackoffQueue) activate(logger klog.Logger, pods map[string]*v1.Pod, forTurn bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, ready := q.clock.Now(), map[string]*v1.Pod{}
	for key, pod := range pods {
		switch last := q.pods[pod.UID]; {
		case last != nil && last.backoffUntil.IsZero():
			last.requeued, last.requeuedForTurn = true, last.requeuedForTurn || forTurn
		case !forTurn && q.isAboutToBeTried(pod, last):
		case last == nil:
			ready[key] = pod
		case last.aside:
			ready[key], last.activated = pod, true
			q.noteRecalled(pod)
		case forTurn && !last.errored || !now.Before(last.backoffUntil):
			ready[key], last.activated = pod, true
		case last.timer == nil:
			q.requeueAfterBackoff(logger, pod, last)
		}
	}
	q.SchedulingQueue.Activate(logger, ready)
}

// isAboutToBeTried reports whether the pod's next attempt is about to start, and so needs no Activate. If the pod had
// just been popped, kube-scheduler's queue would remember an Activate, and apply it after the attempt with no back-off.
func (q *BackoffQueue) isAboutToBeTried(pod *v1.Pod, last *attempt) bool {
	if LeftToKubernetes(pod) { // Such a pod is tried as part of its PodGroup, and those attempts are not tracked here.
		return false
	}
	if last != nil {
		return last.activated
	}
	_, queued := q.GetPod(pod.Name, pod.Namespace, nil)
	return !queued
}

func (q *BackoffQueue) requeueAfterBackoff(logger klog.Logger, pod *v1.Pod, failed *attempt) {
	logger.V(4).Info("The pod will be woken when its back-off ends", "pod", klog.KObj(pod), "at", failed.backoffUntil)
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
