package explain

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
)

// listUnchecked names the checks that need the running scheduler, first those that this pod calls for.
func (e *explainer) listUnchecked() {
	spec := &e.Pod.Spec
	for _, check := range []struct {
		applies bool
		name    string
	}{
		{len(spec.TopologySpreadConstraints) > 0, "the pod's topology spread constraints"},
		{spec.Affinity != nil && (spec.Affinity.PodAffinity != nil || spec.Affinity.PodAntiAffinity != nil), "the pod's affinity and anti-affinity to other pods"},
		{len(spec.ResourceClaims) > 0, "the pod's resource claims (DRA)"},
		{e.Pod.Labels[gangs.Label] != "", "whether the pod's PodGroup is complete, and which zone holds it"},
		{slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }), "volume limits, access modes, and zone labels on volumes"},
		{slices.ContainsFunc(e.out.Values, func(v Value) bool { return v.As == fields.Label }), "whether a copied label suits the selector of the pod's controller"},
		{len(e.Setup.Scheduler.Extenders) > 0, "the config's extenders"},
		{true, "other pods' anti-affinity, pods being bound right now, preemption, and the scores that choose among nodes"},
	} {
		if check.applies {
			e.out.NotChecked = append(e.out.NotChecked, check.name)
		}
	}
}
