package upstream

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Gangs is the coordinator of gangs, as the scheduling queue and the cache see it.
type Gangs interface {
	// HoldsBack reports whether a pod waits for its gang.
	HoldsBack(pod *v1.Pod) bool
	// IsEntry reports whether such a pod should be in the queue, to have its gang planned.
	IsEntry(pod *v1.Pod) bool
	// Popped is called on the scheduling goroutine, and may block. If it returns false, the pod goes back into the queue untried.
	Popped(pod *v1.Pod) (needsCycle bool)
	// Changed is called when the cache has a change, and before that requeues any pod. Its result is called afterwards.
	Changed(event fwk.ClusterEvent) (requeued func())
	// Activated is like Changed, for pods that a plugin requeues by name.
	Activated(pods map[string]*v1.Pod) (requeued func())
	// Removing is called just before the cache frees the room of a bound pod.
	Removing(pod *v1.Pod)
}

// noGangs stands in where no gangs are planned.
type noGangs struct{}

func (noGangs) HoldsBack(*v1.Pod) bool              { return false }
func (noGangs) IsEntry(*v1.Pod) bool                { return false }
func (noGangs) Popped(*v1.Pod) bool                 { return true }
func (noGangs) Changed(fwk.ClusterEvent) func()     { return func() {} }
func (noGangs) Activated(map[string]*v1.Pod) func() { return func() {} }
func (noGangs) Removing(*v1.Pod)                    {}

// SetGangs must be called before the scheduler's informers start.
func (q *BackoffQueue) SetGangs(gangs Gangs) { q.gangs = gangs }

// Pop implements queue.SchedulingQueue. It returns only pods that need a scheduling cycle.
func (q *BackoffQueue) Pop(logger klog.Logger) (framework.QueuedEntityInfo, error) {
	for {
		entity, err := q.SchedulingQueue.Pop(logger)
		info, isPod := entity.(*framework.QueuedPodInfo)
		if !isPod || info.Pod == nil {
			return entity, err
		}
		if q.setAttempt(info.Pod.UID, &attempt{}); q.gangs.Popped(info.Pod) {
			q.setAttempt(info.Pod.UID, &attempt{}) // The cycle will see whatever has activated the pod so far.
			return entity, err
		}
		q.putBack(logger, info)
	}
}

// putBack does what kube-scheduler's FailureHandler does to the queue, without its status patch, Event and metrics.
func (q *BackoffQueue) putBack(logger klog.Logger, info *framework.QueuedPodInfo) {
	// The queue drops a pod's updates while it is in flight.
	current, err := q.lister.Pods(info.Pod.Namespace).Get(info.Pod.Name)
	if err != nil || current.UID != info.Pod.UID || current.Spec.NodeName != "" {
		q.Done(info.Pod.UID)
		return
	}
	info = info.DeepCopy()
	info.PodInfo, _ = framework.NewPodInfo(current.DeepCopy()) // Affinity that does not parse is for the next attempt to report.
	info.ClearRejectorPlugins()
	info.UnschedulablePlugins = sets.New(settings.ZonePlacementPlugin)
	info.Attempts--
	if err := q.AddUnschedulablePodIfNotPresent(logger, info, q.SchedulingCycle()); err != nil {
		utilruntime.HandleErrorWithLogger(logger, err, "Cannot put a pod back in the queue", "pod", klog.KObj(current))
	}
}

// manyFailures is enough for the longest back-off.
const manyFailures = 20

// waitForGang has ZonePlacement's hints requeue a pod, whichever plugin refused it, and with the longest back-off. The
// queue hands such a pod out when no other is active, and after those that back off, so a gang does not overtake them.
func waitForGang(info *framework.QueuedPodInfo) {
	info.UnschedulablePlugins, info.UnschedulableCount = sets.New(settings.ZonePlacementPlugin), manyFailures
}

// MoveAllToActiveOrBackoffQueue implements queue.SchedulingQueue.
func (q *BackoffQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, check queue.PreEnqueueCheck) {
	defer q.gangs.Changed(event)()
	if given := check; event == framework.EventAssignedPodDelete { // The commonest event skips the hints of thousands of members.
		check = func(pod *v1.Pod) bool {
			return (given == nil || given(pod)) && (!q.gangs.HoldsBack(pod) || q.gangs.IsEntry(pod))
		}
	}
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, check)
}

// gangsCache calls Gangs.Removing. An informer handler of our own would race with the cycles for the room.
type gangsCache struct {
	cache.Cache
	queue *BackoffQueue
}

func (c gangsCache) RemovePod(logger klog.Logger, pod *v1.Pod) error {
	c.queue.gangs.Removing(pod)
	return c.Cache.RemovePod(logger, pod)
}

// OthersEnqueue reports whether every PreEnqueue plugin but ZonePlacement lets a pod into the queue.
func OthersEnqueue(ctx context.Context, profile framework.Framework, pod *v1.Pod) bool {
	return !slices.ContainsFunc(profile.PreEnqueuePlugins(), func(plugin fwk.PreEnqueuePlugin) bool {
		return plugin.Name() != settings.ZonePlacementPlugin && !plugin.PreEnqueue(ctx, pod).IsSuccess()
	})
}
