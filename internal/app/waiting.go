package app

import (
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// countWaitingPods keeps the gauge of waiting pods by cause. failed must be told of each failed attempt.
func countWaitingPods(factory informers.SharedInformerFactory, heldOut func(*v1.Pod) bool) (failed func(*v1.Pod, *fwk.Status)) {
	// Every cause starts at zero, so that queries have a series to read.
	for _, cause := range []string{"error", "in_tree", "invalid_setting", "pod_group", "hold_out", "missing_field", "zone", "node_selector"} {
		metrics.PodsWaiting.WithLabelValues(cause).Add(0)
	}
	var causes sync.Map // By the pod's UID.
	forget := func(pod *v1.Pod) {
		if cause, found := causes.LoadAndDelete(pod.UID); found {
			metrics.PodsWaiting.WithLabelValues(cause.(string)).Dec()
		}
	}
	pods := factory.Core().V1().Pods()
	lister := pods.Lister()
	failed = func(pod *v1.Pod, status *fwk.Status) {
		cause := causeOf(pod, status, heldOut(pod))
		metrics.PodsWaiting.WithLabelValues(cause).Inc()
		if earlier, found := causes.Swap(pod.UID, cause); found {
			metrics.PodsWaiting.WithLabelValues(earlier.(string)).Dec()
		}
		// The pod may have been bound or deleted during the attempt, and then no later event would clear the entry.
		if current, err := lister.Pods(pod.Namespace).Get(pod.Name); err != nil || current.UID != pod.UID || current.Spec.NodeName != "" {
			forget(pod)
		}
	}
	worker.Observe(pods.TypedInformer(), func(before, after *v1.Pod) {
		if before != nil && (after == nil || before.Spec.NodeName == "" && (after.Spec.NodeName != "" || after.UID != before.UID)) {
			forget(before)
		}
	})
	return failed
}

// causeOf blames the last filter that any node reached, since that is the one to fix. A hold-out takes precedence: there may be room outside the home.
func causeOf(pod *v1.Pod, status *fwk.Status, heldOut bool) string {
	if !status.IsRejected() {
		return "error"
	}
	noFit, ok := errors.AsType[*upstream.FitError](status.AsError())
	if !ok {
		return "in_tree"
	}
	refusal, plugins := noFit.Diagnosis.NodeToStatus.AbsentNodesStatus().AsError(), noFit.Diagnosis.UnschedulablePlugins
	_, invalid := errors.AsType[*settings.Error](refusal)
	_, heldByGang := errors.AsType[*podgroups.Refusal](refusal)
	switch rejectedAtPermit := pod.Spec.NodeName != "" && plugins.Has(settings.ZonePlacementPlugin); {
	case invalid || errors.Is(refusal, fields.ErrTooManyKeys):
		return "invalid_setting"
	case heldByGang || rejectedAtPermit:
		return "pod_group"
	case heldOut && !plugins.Has(settings.ZoneAnnotatePlugin):
		return "hold_out"
	case plugins.Clone().Delete(settings.Plugins()...).Len() > 0:
		return "in_tree"
	case plugins.Has(settings.ZoneAnnotatePlugin):
		return "missing_field"
	case plugins.Has(settings.ZonePlacementPlugin):
		return "zone"
	default:
		return "node_selector"
	}
}
