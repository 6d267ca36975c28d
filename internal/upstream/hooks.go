package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Hooks are the points at which this project takes part in kube-scheduler's loop, in the order that a pod meets them.
type Hooks interface {
	// BetweenCycles runs on the scheduling goroutine before it waits for the next pod. The first
	// call comes on the leader once the caches have synced; upstream offers no other sign of that.
	BetweenCycles()
	// CycleBegins runs once the queue has returned a pod or a PodGroup, before the snapshot is updated.
	CycleBegins()
	// Search replaces kube-scheduler's choice of a node.
	Search(ctx context.Context, profileName string, state fwk.CycleState, pod *v1.Pod) (scheduler.ScheduleResult, error)
	// NoNodeFits replaces RunPostFilterPlugins.
	NoNodeFits(ctx context.Context, profileName string, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status)
	// Binding runs before the Bind plugins, and done after them.
	Binding() (done func())
	// Failed runs once a pod is back in the queue. If the pod had been given a node, spec.nodeName is still set,
	// the cache has forgotten the pod, and the call may come from its binding goroutine.
	Failed(pod *v1.Pod, status *fwk.Status)
}

// Install adds the hooks to a scheduler. It must be called once, before the scheduler runs.
func Install(sched *scheduler.Scheduler, hooks Hooks) {
	next, handleFailure := sched.NextEntity, sched.FailureHandler
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		hooks.BetweenCycles()
		entity, err := next(logger)
		if entity != nil {
			hooks.CycleBegins()
		}
		return entity, err
	}
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		return hooks.Search(ctx, profile.ProfileName(), state, info.Pod)
	}
	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominated *fwk.NominatingInfo, start time.Time) {
		pod, ours := info.Pod, detached(status) // Once it is back in the queue, others may write to info.
		handleFailure(ctx, profile, info, status, nominated, start)
		hooks.Failed(pod, ours)
	}
	for name, profile := range sched.Profiles {
		sched.Profiles[name] = hooked{profile, hooks}
	}
}

// detached returns a failure with its own copy of the sets of plugins, since the queue keeps and changes the originals.
func detached(status *fwk.Status) *fwk.Status {
	noFit, found := errors.AsType[*framework.FitError](status.AsError())
	if !found {
		return status
	}
	own := *noFit
	own.Diagnosis.UnschedulablePlugins, own.Diagnosis.PendingPlugins = noFit.Diagnosis.UnschedulablePlugins.Clone(), noFit.Diagnosis.PendingPlugins.Clone()
	return fwk.NewStatus(status.Code()).WithError(&own).WithPlugin(status.Plugin())
}

type hooked struct {
	framework.Framework
	hooks Hooks
}

func (h hooked) RunPostFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	return h.hooks.NoNodeFits(ctx, h.ProfileName(), state, pod, refused)
}

// WillWaitOnPermit is false for a pod that waits only for its gang. That wait is short, so the status patch that would nominate the pod is skipped.
func (h hooked) WillWaitOnPermit(ctx context.Context, pod *v1.Pod) bool {
	waiting := h.GetWaitingPod(pod.UID)
	return waiting != nil && slices.ContainsFunc(waiting.GetPendingPlugins(), func(plugin string) bool { return plugin != settings.ZonePlacementPlugin }) &&
		h.Framework.WillWaitOnPermit(ctx, pod)
}

func (h hooked) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	defer h.hooks.Binding()()
	return h.Framework.RunBindPlugins(ctx, state, pod, nodeName)
}

// RoomFreed requeues the pods that keptOff accepts, with the event that kube-scheduler raises when one of its own nominations ends.
func RoomFreed(logger klog.Logger, sched *scheduler.Scheduler, nominee *v1.Pod, keptOff func(*v1.Pod) bool) {
	sched.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, framework.EventAssignedPodDelete, nominee, nil, keptOff)
}

// RequeueAll requeues every waiting pod, whatever its queueing hints say.
func RequeueAll(logger klog.Logger, sched *scheduler.Scheduler) {
	sched.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, framework.EventForceActivate, nil, nil, nil)
}
