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

// Backoff is how long a pod rests after a failed attempt. It doubles from Initial up to Max.
type Backoff struct{ Initial, Max time.Duration }

// DefaultBackoff is that of a scheduler whose config names none.
var DefaultBackoff = Backoff{queue.DefaultPodInitialBackoffDuration, queue.DefaultPodMaxBackoffDuration}

// After returns the rest that follows so many failures in a row.
func (b Backoff) After(failures int) time.Duration {
	rest := b.Initial
	for ; failures > 1 && rest < b.Max; failures-- {
		rest *= 2
	}
	return min(rest, b.Max)
}

// PatientQueue is a scheduling queue whose Activate waits for the pod's back-off.
// Upstream's does not, so a failure that causes a wake-up would repeat without pause.
type PatientQueue struct {
	queue.SchedulingQueue
	backoff  Backoff
	clock    clock.WithDelayedExecution
	listener Listener
	untold   untold

	// mu is taken before the queue's own lock.
	mu sync.Mutex
	// pods are those in a scheduling cycle, or back in the queue after one.
	pods map[types.UID]*attempt
	// inCycle is the attempt that the scheduling goroutine is busy with.
	inCycle *attempt
	// recalled is the highest priority of the pods that were called back from aside.
	recalled *int32
}

// attempt is a pod's latest.
type attempt struct {
	// arrived is when the pod was first queued. began is when this attempt did, and earlier when the one before it did.
	arrived, began, earlier time.Time
	// restsUntil is zero while the attempt runs.
	restsUntil time.Time
	// errored tells a failure such as a refused Binding from finding no node.
	errored bool
	// woken and summoned note a wake-up that came during the attempt: an ordinary one, and one for a turn.
	woken, summoned bool
	// called is set once a wake-up has been delivered after the attempt.
	called bool
	// aside is set if the attempt was cut short.
	aside bool
	wait  wait
	// timer is the wake-up that is owed after the attempt.
	timer clock.Timer
}

// MakePatient puts a PatientQueue between the scheduler's queue and all who use it. It must be called before the scheduler runs.
func MakePatient(sched *scheduler.Scheduler, backoff Backoff, clock clock.WithDelayedExecution) *PatientQueue {
	q := &PatientQueue{SchedulingQueue: sched.SchedulingQueue, backoff: backoff, clock: clock, pods: map[types.UID]*attempt{}}
	q.untold.changes = map[metav1.Object]chan struct{}{}
	sched.SchedulingQueue, sched.Cache = q, notingCache{sched.Cache, q}
	for _, profile := range sched.Profiles {
		profile.SetPodActivator(q)
	}
	return q
}

// AttemptBegins must be told of whatever the queue hands out.
func (q *PatientQueue) AttemptBegins(entity framework.QueuedEntityInfo) {
	if info, isPod := entity.(*framework.QueuedPodInfo); isPod && info.Pod != nil {
		q.replace(info.Pod.UID, &attempt{arrived: ptr.Deref(info.InitialAttemptTimestamp, time.Time{}), began: q.clock.Now()})
	}
}

// CycleEnded must be told before the queue is asked for the next pod.
func (q *PatientQueue) CycleEnded() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inCycle = nil
}

// replace also drops any wake-up that is owed. With nil it forgets the pod.
func (q *PatientQueue) replace(pod types.UID, next *attempt) {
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
func (q *PatientQueue) Done(pod types.UID) {
	q.replace(pod, nil)
	q.SchedulingQueue.Done(pod)
}

// Delete implements queue.SchedulingQueue.
func (q *PatientQueue) Delete(logger klog.Logger, pod *v1.Pod) {
	q.replace(pod.UID, nil)
	q.SchedulingQueue.Delete(logger, pod)
}

// AddUnschedulablePodIfNotPresent implements queue.SchedulingQueue, and counts failures as the queue does.
func (q *PatientQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, info *framework.QueuedPodInfo, cycle int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	failed, earlier := &attempt{errored: len(info.UnschedulablePlugins)+len(info.PendingPlugins) == 0}, info.UnschedulableCount
	if failed.errored {
		earlier = info.ConsecutiveErrorsCount
	}
	failed.restsUntil = q.clock.Now().Add(q.backoff.After(earlier + 1))
	pod := info.Pod // Once it is back in the queue, others may write to info.
	running := q.pods[pod.UID]
	if q.pods[pod.UID] = failed; running != nil {
		failed.arrived, failed.began = running.arrived, running.began
		if running.aside { // It has not been offered the room.
			failed.began, failed.aside, failed.wait = running.earlier, true, running.wait
		}
	}
	err := q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	// What woke the pod during its attempt may have come too late for it.
	switch {
	case running == nil:
	case running.summoned && !failed.errored, running.woken && running.aside:
		q.SchedulingQueue.Activate(logger, map[string]*v1.Pod{string(pod.UID): pod})
	case running.aside:
		failed.restsUntil = running.wait.until
		q.wakeAfterRest(logger, pod, failed)
	case running.summoned || running.woken:
		q.wakeAfterRest(logger, pod, failed)
	}
	return err
}

// Activate implements fwk.PodActivator. However often it is called, a pod is tried once for each back-off. It calls the Listener.
func (q *PatientQueue) Activate(logger klog.Logger, pods map[string]*v1.Pod) {
	if q.listener != nil {
		q.listener.Woken(pods)
	}
	q.activate(logger, pods, false)
}

// ForTurns returns the activator for pods that take turns within one try, as a gang's members do.
// They were sent back without having failed, so only those that met an error wait.
func (q *PatientQueue) ForTurns() fwk.PodActivator { return activator{q, true} }

// ForRetries returns the activator for pods that only have to be tried again. Nothing has changed for them, so the Listener is not told.
func (q *PatientQueue) ForRetries() fwk.PodActivator { return activator{q, false} }

type activator struct {
	queue   *PatientQueue
	forTurn bool
}

func (a activator) Activate(logger klog.Logger, pods map[string]*v1.Pod) {
	a.queue.activate(logger, pods, a.forTurn)
}

func (q *PatientQueue) activate(logger klog.Logger, pods map[string]*v1.Pod, forTurn bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, rested := q.clock.Now(), map[string]*v1.Pod{}
	for key, pod := range pods {
		switch last := q.pods[pod.UID]; {
		case last != nil && last.restsUntil.IsZero():
			last.woken, last.summoned = true, last.summoned || forTurn
		case !forTurn && q.isAboutToBeTried(pod, last):
		case last == nil:
			rested[key] = pod
		case last.aside:
			rested[key], last.called = pod, true
			q.noteRecalled(pod)
		case forTurn && !last.errored || !now.Before(last.restsUntil):
			rested[key], last.called = pod, true
		case last.timer == nil:
			q.wakeAfterRest(logger, pod, last)
		}
	}
	q.SchedulingQueue.Activate(logger, rested)
}

// isAboutToBeTried reports whether the pod's next attempt will see the cause of a wake-up anyway. If upstream had
// just handed the pod out, it would keep that wake-up, and deliver it after the attempt with no back-off.
func (q *PatientQueue) isAboutToBeTried(pod *v1.Pod, last *attempt) bool {
	if LeftToKubernetes(pod) { // Its attempts are its group's, and are not followed here.
		return false
	}
	if last != nil {
		return last.called
	}
	_, queued := q.GetPod(pod.Name, pod.Namespace, nil)
	return !queued
}

func (q *PatientQueue) wakeAfterRest(logger klog.Logger, pod *v1.Pod, failed *attempt) {
	logger.V(4).Info("The pod will be woken when its back-off ends", "pod", klog.KObj(pod), "at", failed.restsUntil)
	failed.timer = q.clock.AfterFunc(failed.restsUntil.Sub(q.clock.Now()), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.pods[pod.UID] == failed && !failed.called {
			failed.called = true
			q.SchedulingQueue.Activate(logger, map[string]*v1.Pod{string(pod.UID): pod})
		}
	})
}

// LeftToKubernetes reports whether kube-scheduler's own cycle for PodGroups takes the pod, as it does under the gate GenericWorkload.
func LeftToKubernetes(pod *v1.Pod) bool {
	return pod.Spec.SchedulingGroup != nil && utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload)
}
