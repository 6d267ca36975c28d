package upstream

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Arrived returns when a pod was first queued, which is finer than its creation time. It is zero until its first attempt.
func (q *BackoffQueue) Arrived(pod types.UID) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last := q.pods[pod]; last != nil {
		return last.arrived
	}
	return time.Time{}
}

// Untried returns the pods that were there at a given time, are on their way to an attempt, and have ended none that began since.
// A pod that backs off after an error is left out: room is not what it waits for.
func (q *BackoffQueue) Untried(since time.Time) []*v1.Pod {
	q.mu.Lock()
	defer q.mu.Unlock()
	// In the order in which a pod passes them, so that none is missed.
	// Of the pods that Kubernetes schedules as a group no attempt is noted, so nothing tells why they back off.
	pods := slices.Concat(slices.DeleteFunc(q.PodsInBackoffQ(), LeftToKubernetes), q.PodsInActiveQ(), q.InFlightPods())
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		switch last := q.pods[pod.UID]; {
		case last == nil:
			return pod.CreationTimestamp.After(since)
		case last.backoffUntil.IsZero():
			// An attempt that outlasts its cycle has its node, and waits at Permit.
			return last.arrived.After(since) || last.earlier.After(since) || last != q.inCycle
		default:
			return last.errored || last.began.After(since)
		}
	})
}

// Asleep returns the pods that wait for a change, and whose last attempt began before a given time. One that is set aside has its call coming.
func (q *BackoffQueue) Asleep(since time.Time) []*v1.Pod {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(q.UnschedulablePods(), func(pod *v1.Pod) bool {
		last := q.pods[pod.UID]
		return last == nil || last.errored || last.aside || !last.began.Before(since)
	})
}
