package gate

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// scoutWait is how long a group's other members keep their gate for the scout to be bound.
	scoutWait = 5 * time.Second
	// scoutMemory is how long after that they are not made to wait again.
	scoutMemory = time.Minute
)

// scouts lets one member go ahead when a group leaves its zone. Another scheduler would scatter members that it got all at once.
type scouts struct {
	mu   sync.Mutex
	sent map[zones.Group]scout
}

type scout struct {
	pod types.UID
	at  time.Time
}

// mayGo is for a member of a group that has nowhere to gather yet.
func (s *scouts) mayGo(group zones.Group, pod types.UID, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first, found := s.sent[group]; found && now.Sub(first.at) < scoutMemory {
		return first.pod == pod || now.Sub(first.at) >= scoutWait
	}
	maps.DeleteFunc(s.sent, func(_ zones.Group, old scout) bool { return now.Sub(old.at) >= scoutMemory })
	s.sent[group] = scout{pod, now}
	return true
}
