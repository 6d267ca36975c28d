package manifest

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// SchedulerLabel, on a Namespace, makes the chart's admission policy give the pods there that scheduler.
const SchedulerLabel = settings.Prefix + "scheduler"

// Admit does to a new pod what the chart's admission policies do, and reports whether that changed it.
func Admit(pod *v1.Pod, namespace *v1.Namespace) (changed bool) {
	if pod.Spec.NodeName != "" {
		return false
	}
	if name := namespace.Labels[SchedulerLabel]; name != "" && cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) == v1.DefaultSchedulerName {
		pod.Spec.SchedulerName, changed = name, true
	}
	nothingToResolve := settings.OfDaemonSet(pod) && !settings.Changed(nil, pod.Annotations)
	if namespace.Labels[cluster.GateLabel] == "true" && !cluster.Gated(pod) && !nothingToResolve {
		pod.Spec.SchedulingGates, changed = append(pod.Spec.SchedulingGates, v1.PodSchedulingGate{Name: settings.ResolveGate}), true
	}
	return changed
}
