package gate

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// scoutWait is how long a group's other members keep their gate for the scout to be bound. An autoscaler may have to add its node.
	scoutWait = 3 * time.Minute
	// scoutMemory is how long after it was sent they are not made to wait again.
	scoutMemory = 10 * time.Minute
)

// scouts lets one member go ahead when a group leaves its zone. Another scheduler would scatter members that it got all at once.
type scouts struct {
	// waits reports whether a pod still exists, and has no node.
	waits func(*v1.Pod) bool

	mu   sync.Mutex
	sent map[zones.Group]scout
}

type scout struct {
	pod *v1.Pod
	// at is when it was sent, and gone when it was first found not to wait.
	at, gone time.Time
}

// holdBack is for a member of a group that has nowhere to gather yet. It returns when to ask again, or 0 if the pod may go.
func (s *scouts) holdBack(group zones.Group, pod *v1.Pod, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, found := s.sent[group]
	switch waited := now.Sub(first.at); {
	case !found || waited >= scoutMemory:
	case first.pod.UID == pod.UID || waited >= scoutWait:
		return 0
	case s.waits(first.pod):
		return min(max(waited/4, shortly), 5*time.Second)
	default:
		// It may have been bound a moment ago, which its group has yet to hear.
		if first.gone.IsZero() {
			first.gone = now
			s.sent[group] = first
		}
		if now.Sub(first.gone) < time.Second {
			return shortly
		}
	}
	maps.DeleteFunc(s.sent, func(_ zones.Group, old scout) bool { return now.Sub(old.at) >= scoutMemory })
	s.sent[group] = scout{pod: pod, at: now}
	return 0
}
