package app

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// countWaitingPods keeps the gauge of waiting pods by cause. failed must be told of each failed attempt.
func countWaitingPods(factory informers.SharedInformerFactory, heldOut func(*v1.Pod) bool) (failed func(*v1.Pod, *fwk.Status)) {
	waiting, pods := metrics.NewWaiting(), factory.Core().V1().Pods()
	lister := pods.Lister()
	failed = func(pod *v1.Pod, status *fwk.Status) {
		waiting.Set(pod.UID, causeOf(pod, status, heldOut(pod)))
		// The pod may have been bound or deleted during the attempt, and then no later event would clear the entry.
		if current, err := lister.Pods(pod.Namespace).Get(pod.Name); err != nil || current.UID != pod.UID || current.Spec.NodeName != "" {
			waiting.Set(pod.UID, "")
		}
	}
	worker.Observe(pods.TypedInformer(), func(before, after *v1.Pod) {
		if before != nil && (after == nil || before.Spec.NodeName == "" && (after.Spec.NodeName != "" || after.UID != before.UID)) {
			waiting.Set(before.UID, "")
		}
	})
	return failed
}

// causeOf blames the last filter that any node reached, since that is the one to fix. A hold-out takes precedence: there may be room outside the home.
func causeOf(pod *v1.Pod, status *fwk.Status, heldOut bool) metrics.Cause {
	if !status.IsRejected() {
		return metrics.Error
	}
	noFit, ok := errors.AsType[*framework.FitError](status.AsError())
	if !ok {
		return metrics.InTree
	}
	refusal, plugins := noFit.Diagnosis.NodeToStatus.AbsentNodesStatus().AsError(), noFit.Diagnosis.UnschedulablePlugins
	_, invalid := errors.AsType[*settings.Error](refusal)
	_, heldByGang := errors.AsType[*podgroups.Refusal](refusal)
	switch rejectedAtPermit := pod.Spec.NodeName != "" && plugins.Has(settings.ZonePlacementPlugin); {
	case invalid || errors.Is(refusal, fields.ErrTooManyKeys):
		return metrics.InvalidSetting
	case heldByGang || rejectedAtPermit:
		return metrics.PodGroup
	case heldOut && !plugins.Has(settings.ZoneAnnotatePlugin):
		return metrics.HoldOut
	case plugins.Clone().Delete(settings.Plugins()...).Len() > 0:
		return metrics.InTree
	case plugins.Has(settings.ZoneAnnotatePlugin):
		return metrics.MissingField
	case plugins.Has(settings.ZonePlacementPlugin):
		return metrics.Zone
	default:
		return metrics.NodeSelector
	}
}
