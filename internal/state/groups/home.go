package groups

import "github.com/zone-scheduler/zone-scheduler/internal/policy/zones"

// Home returns a group's zone if that is Settled, and else "". Unlike Find, it changes nothing.
func (s *Store) Home(group zones.Group, labels zones.Labels) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.find(ID{Group: group, ZoneLabel: labels[0]}); e != nil && e.lastAnswer.Settled {
		return e.lastAnswer.Zone
	}
	return ""
}
