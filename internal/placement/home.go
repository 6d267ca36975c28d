package placement

import "github.com/zone-scheduler/zone-scheduler/internal/policy/zones"

// GroupHome returns a group's zone if that is certain, and else "". The profile must have the plugin.
func (s *Shared) GroupHome(profile string, group zones.Group) string {
	return s.groups.Home(group, s.profiles[profile].policy.Labels)
}
