package app

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nominations"
)

// preemptBesideOthers leaves other schedulers the room that they have nominated, and backs off where they take ours.
func preemptBesideOthers(ctx context.Context, sched *scheduler.Scheduler, factory informers.SharedInformerFactory) error {
	serves := sched.Profiles.HandlesSchedulerName
	foreign := nominations.NewForeign(sched.SchedulingQueue, serves, func(nominee *v1.Pod) {
		// The event that upstream raises when one of its own nominations ends.
		sched.SchedulingQueue.MoveAllToActiveOrBackoffQueue(klog.FromContext(ctx), framework.EventAssignedPodDelete, nominee, nil, func(pod *v1.Pod) bool {
			return corev1helpers.PodPriority(pod) <= corev1helpers.PodPriority(nominee)
		})
	}, clock.RealClock{})
	contested := nominations.NewContested(serves, clock.RealClock{})
	for name, profile := range sched.Profiles {
		profile.SetPodNominator(foreign)
		sched.Profiles[name] = preempting{profile, foreign, contested, requeue.NewAlarms(ctx, profile)}
	}
	search := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		foreign.Align(profile.SnapshotSharedLister().NodeInfos())
		return search(ctx, profile, state, pod)
	}
	changed := func(before, after *v1.Pod) {
		foreign.PodChanged(before, after)
		if before != nil && before.Spec.NodeName == "" && (after == nil || after.Spec.NodeName != "") {
			contested.Forget(before.UID)
		}
	}
	_, err := factory.Core().V1().Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { changed(nil, pod) },
		UpdateFunc: changed,
		DeleteFunc: func(pod coreinformers.DeletedPod) { changed(pod.OptionalObj, nil) },
	})
	return err
}

// preempting decides whether a pod that found no node gets to preempt.
type preempting struct {
	framework.Framework
	foreign   *nominations.Foreign
	contested *nominations.Contested
	alarms    *requeue.Alarms
}

func (p preempting) RunPostFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if refusedOutright(refused) {
		return p.withoutPreemption(ctx, state, pod, refused)
	}
	snapshot := p.SnapshotSharedLister().NodeInfos()
	if pause, paused := p.contested.Paused(klog.FromContext(ctx), pod, snapshot, refused); paused {
		p.alarms.Set(pod, pause.Until)
		result, status := p.withoutPreemption(ctx, state, pod, refused)
		status.AppendReason(pause.Reason)
		return result, status
	}
	result, status := p.Framework.RunPostFilterPlugins(ctx, state, pod, refused)
	if status.IsSuccess() && result != nil && result.Mode() == fwk.ModeOverride {
		if node, err := snapshot.Get(result.NominatedNodeName); err == nil {
			p.contested.Nominated(pod.UID, node)
			// The event that would have it forgotten may have come and gone already.
			if _, err := p.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name); err != nil {
				p.contested.Forget(pod.UID)
			}
		}
		return result, status
	}
	if result != nil && result.Mode() == fwk.ModeOverride {
		p.contested.Withdrawn(pod.UID)
	}
	if note := p.foreign.Note(pod, refused); note != "" && status.IsRejected() {
		status.AppendReason(note)
	}
	return result, status
}

// refusedOutright reports whether PreFilter refused the pod for good before DynamicResources saw it.
// That plugin's PostFilter would then miss its state, and add "not found" to the pod's reason.
func refusedOutright(refused fwk.NodeToStatusReader) bool {
	statuses, ok := refused.(*framework.NodeToStatus)
	return ok && statuses.Len() == 0 && statuses.AbsentNodesStatus().Code() == fwk.UnschedulableAndUnresolvable &&
		statuses.AbsentNodesStatus().Plugin() != names.DynamicResources
}

// withoutPreemption runs only ZonePlacement's PostFilter, which adds to the reason.
// It ends any nomination, since autoscalers add no node for a pod that has one.
func (p preempting) withoutPreemption(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	p.contested.Withdrawn(pod.UID)
	status := fwk.NewStatus(fwk.Unschedulable)
	for _, plugin := range p.EnqueueExtensions() {
		if explainer, ok := plugin.(fwk.PostFilterPlugin); ok && plugin.Name() == settings.ZonePlacementPlugin {
			_, status = explainer.PostFilter(ctx, state, pod, refused)
		}
	}
	return framework.NewPostFilterResultWithNominatedNode(""), status
}
