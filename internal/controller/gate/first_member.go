package gate

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// firstMemberWait is how long a group's other members keep their gate while the first is unbound. An autoscaler may have to add its node.
	firstMemberWait = 3 * time.Minute
	// firstMemberMemory is how long after the first member's release no other is chosen, unless the first stops waiting within firstMemberWait.
	firstMemberMemory = 10 * time.Minute
)

// firstMembers ungates one member first when a group leaves its zone, and the others follow it. Another scheduler would scatter members that it got all at once.
type firstMembers struct {
	mu   sync.Mutex
	sent map[zones.Group]firstMember
}

type firstMember struct {
	pod *v1.Pod
	// at is when the pod was released, and gone when it was first seen bound or deleted.
	at, gone time.Time
}

// delay is for a member of a group that has no new zone yet. It returns how long to wait before asking again, or 0 if the pod may go.
// waits reports whether a pod still exists, and has no node.
func (s *firstMembers) delay(group zones.Group, pod *v1.Pod, now time.Time, waits func(*v1.Pod) bool) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, found := s.sent[group]
	switch waited := now.Sub(first.at); {
	case !found || waited >= firstMemberMemory:
	case first.pod.UID == pod.UID || waited >= firstMemberWait:
		return 0
	case waits(first.pod):
		return min(max(waited/4, shortly), 5*time.Second)
	default:
		// The first member may have been bound a moment ago, so give the group's state a second to show its zone.
		if first.gone.IsZero() {
			first.gone = now
			s.sent[group] = first
		}
		if now.Sub(first.gone) < time.Second {
			return shortly
		}
	}
	maps.DeleteFunc(s.sent, func(_ zones.Group, old firstMember) bool { return now.Sub(old.at) >= firstMemberMemory })
	s.sent[group] = firstMember{pod: pod, at: now}
	return 0
}
