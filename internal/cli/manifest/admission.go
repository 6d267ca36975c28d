package manifest

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// The Namespace labels that the chart's admission policies select.
const (
	SchedulerLabel = settings.Prefix + "scheduler"
	GateLabel      = settings.Prefix + "gate"
)

// Admit does to a new pod what those policies do, and reports whether that changed it.
func Admit(pod *v1.Pod, namespace *v1.Namespace) (changed bool) {
	if pod.Spec.NodeName != "" {
		return false
	}
	if name := namespace.Labels[SchedulerLabel]; name != "" && cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) == v1.DefaultSchedulerName {
		pod.Spec.SchedulerName, changed = name, true
	}
	nothingToResolve := settings.OfDaemonSet(pod) && !settings.Changed(nil, pod.Annotations)
	if namespace.Labels[GateLabel] == "true" && !gate.Gated(pod) && !nothingToResolve {
		pod.Spec.SchedulingGates, changed = append(pod.Spec.SchedulingGates, v1.PodSchedulingGate{Name: settings.ResolveGate}), true
	}
	return changed
}
