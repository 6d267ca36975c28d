package setup

import (
	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Sources returns where one plugin looks for a pod's settings, if the profile enables it.
func Sources(profile *config.Profile, plugin string, pod *v1.Pod, namespace *v1.Namespace) (_ settings.Sources, enabled bool) {
	switch {
	case plugin == settings.NodeSelectorPlugin && profile.Selection != nil:
		return profile.Selection.Sources(pod, namespace), true
	case plugin == settings.ZonePlacementPlugin && profile.Zones != nil:
		return profile.Zones.Sources(pod, namespace), true
	case plugin == settings.ZoneAnnotatePlugin && profile.Fields != nil:
		return profile.Fields.Sources(pod, namespace), true
	}
	return settings.Sources{Pod: pod.Annotations, Namespace: namespace.Annotations}, false
}

// ZoneLabels returns the labels that name a zone: the default ones where ZonePlacement is disabled.
func ZoneLabels(profile *config.Profile) zones.Labels {
	if profile.Zones != nil {
		return profile.Zones.Labels
	}
	policy, _ := zones.NewPolicy(zones.Args{}, nil) // No args are valid args.
	return policy.Labels
}
