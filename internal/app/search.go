package app

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/search/batching"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// reuseScores signs a pod for each search, when its zones and its Namespace's settings are current.
func reuseScores(ctx context.Context, sched *scheduler.Scheduler, profiles []schedulerconfig.KubeSchedulerProfile) (err error) {
	batchers := map[string]*batching.Batcher{}
	for _, profile := range profiles {
		name := profile.SchedulerName
		if batchers[name], err = batching.New(ctx, sched.Profiles[name], profile.PluginConfig, clock.RealClock{}); err != nil {
			return err
		}
	}
	search := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if batcher := batchers[profile.ProfileName()]; batcher != nil && !state.IsPodGroupSchedulingCycle() {
			profile = batcher.Search(ctx, state, pod.Pod)
		}
		return search(ctx, profile, state, pod)
	}
	return nil
}

// explainEveryNode repeats a narrowed search that failed over all nodes. Those
// that were left out would otherwise get a reason that names no label or zone.
func explainEveryNode(sched *scheduler.Scheduler) {
	search := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		result, err := search(ctx, profile, state, pod)
		if _, noFit := errors.AsType[*framework.FitError](err); noFit && cycle.NotesOf(state).Narrowed {
			cycle.NotesOf(state).Exhaustive = true
			return search(ctx, profile, state, pod)
		}
		return result, err
	}
}

// refuseClaimsWithoutDRA keeps a pod from being bound with its devices unallocated.
func refuseClaimsWithoutDRA(sched *scheduler.Scheduler) {
	if utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation) {
		return
	}
	const reason = "the pod has spec.resourceClaims, and dynamic resource allocation needs an API server of Kubernetes 1.34 or later: use the default scheduler for it"
	search := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if len(pod.Pod.Spec.ResourceClaims) == 0 {
			return search(ctx, profile, state, pod)
		}
		return scheduler.ScheduleResult{}, &framework.FitError{Pod: pod.Pod, NumAllNodes: sched.Cache.NodeCount(), Diagnosis: framework.Diagnosis{
			NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: sets.New(names.DynamicResources), PreFilterMsg: reason,
		}}
	}
}
