package upstream

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// A pod is set aside when it is not its turn yet. Its cycle ends as if it had found no node, but that is
// no failure: it costs no write, Event or back-off. Whoever sets it aside calls it again, through ForTurns, or else the queue does in time.

// wait is a row of attempts that were cut short for one cause.
type wait struct {
	// At until the queue calls the pod by itself.
	since, until time.Time
	// node is the one that the pod waits for.
	node string
}

// Wait is what the last attempts of a pod have waited for. It is zero if the last one ran to its end.
type Wait struct {
	Node   string
	Lasted time.Duration
}

// WaitOf returns that of a pod.
func (q *BackoffQueue) WaitOf(pod types.UID) Wait {
	q.mu.Lock()
	defer q.mu.Unlock()
	if last := q.pods[pod]; last != nil && !last.wait.since.IsZero() {
		return Wait{last.wait.node, q.clock.Since(last.wait.since)}
	}
	return Wait{}
}

// SetAside marks the attempt that a pod is in, and has the next come after atMost. With "" or the same node as before, its wait goes on.
func (q *BackoffQueue) SetAside(pod types.UID, node string, atMost time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if running := q.pods[pod]; running != nil {
		if node != "" && node != running.wait.node {
			running.wait = wait{since: q.clock.Now(), node: node}
		}
		running.aside, running.wait.until = true, q.clock.Now().Add(atMost)
	}
}

// Overtakes reports whether a higher pod has been called back from aside since the last call. The queue may have handed this one out before that.
func (q *BackoffQueue) Overtakes(pod *v1.Pod) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	recalled := q.recalled
	q.recalled = nil
	return recalled != nil && corev1helpers.PodPriority(pod) < *recalled
}

func (q *BackoffQueue) noteRecalled(pod *v1.Pod) {
	if priority := corev1helpers.PodPriority(pod); q.recalled == nil || priority > *q.recalled {
		q.recalled = &priority
	}
}

// PutBack takes the place of kube-scheduler's FailureHandler for a pod that was set aside. It reports whether this one was.
func (q *BackoffQueue) PutBack(logger klog.Logger, pods corelisters.PodLister, info *framework.QueuedPodInfo) bool {
	q.mu.Lock()
	running := q.pods[info.Pod.UID]
	aside := running != nil && running.aside
	q.mu.Unlock()
	if !aside {
		return false
	}
	// The queue has dropped the changes that came during the attempt.
	current, err := pods.Pods(info.Pod.Namespace).Get(info.Pod.Name)
	if err != nil || current.UID != info.Pod.UID || current.Spec.NodeName != "" {
		q.Done(info.Pod.UID)
		return true
	}
	info = info.DeepCopy()
	info.PodInfo, _ = framework.NewPodInfo(current.DeepCopy()) // Affinity that does not parse is for its next attempt to report.
	// Other room must wake it as it does any pod, or a lower one would take that.
	wakers := info.UnschedulablePlugins.Union(sets.New(settings.ZonePlacementPlugin, names.NodeResourcesFit))
	info.ClearRejectorPlugins()
	info.UnschedulablePlugins = wakers
	info.UnschedulableCount-- // The queue is about to count one.
	if err := q.AddUnschedulablePodIfNotPresent(logger, info, q.SchedulingCycle()); err != nil {
		utilruntime.HandleErrorWithLogger(logger, err, "Cannot put a pod back in the queue", "pod", klog.KObj(current))
	}
	return true
}
