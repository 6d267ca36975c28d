package setup

import (
	v1 "k8s.io/api/core/v1"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// PlansGangs reports whether a profile has that name, and has ZonePlacement, which plans gangs.
func (s *Setup) PlansGangs(schedulerName string) bool {
	return s.Serves(schedulerName) && s.ProfileFor(schedulerName).Zones != nil
}

// SpreadsHard reports whether a profile has a default topology spread constraint that can refuse a node.
func (s *Setup) SpreadsHard(schedulerName string) bool {
	for _, profile := range s.Scheduler.Profiles {
		for _, entry := range profile.PluginConfig {
			if args, found := entry.Args.(*schedulerconfig.PodTopologySpreadArgs); found && profile.SchedulerName == schedulerName {
				return zones.HasHardSpread(&v1.Pod{Spec: v1.PodSpec{TopologySpreadConstraints: args.DefaultConstraints}})
			}
		}
	}
	return false
}
