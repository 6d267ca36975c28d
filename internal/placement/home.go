package placement

import "github.com/zone-scheduler/zone-scheduler/internal/policy/zones"

// GroupHome returns the zone that a group has for certain, or "". The profile must have the plugin.
func (s *Shared) GroupHome(profile string, group zones.Group) string {
	return s.groups.Home(group, s.profiles[profile].policy.Labels)
}
