package gate

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

const (
	shortestBackoff = time.Minute
	// longestBackoff is also how long after its end a back-off still makes the next one longer.
	longestBackoff = time.Hour
)

// backoffs are the periods in which a workload's new pods only prefer their share, because a pod that required it found no room.
type backoffs struct {
	mu     sync.Mutex
	latest map[cluster.Key]shares.Backoff
}

// at returns nil unless the workload is in a back-off.
func (r *backoffs) at(key cluster.Key, now time.Time) *shares.Backoff {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.latest[key]; now.Before(last.Until) {
		return &last
	}
	return nil
}

// begin starts a back-off before a pod is deleted, since its replacement can arrive before the response.
// undo is for a deletion that was refused. It is only right if no other deletion has begun meanwhile.
func (r *backoffs) begin(key cluster.Key, holdOut time.Duration, now time.Time) (next shares.Backoff, undo func()) {
	r.mu.Lock()
	last := r.latest[key]
	r.mu.Unlock()
	switch {
	case now.Before(last.Until): // Pods that were created together are deleted together.
		next.Round = last.Round
	case now.Before(last.Until.Add(longestBackoff)):
		next.Round = last.Round + 1
	}
	length := wait.Backoff{Duration: max(2*min(holdOut, longestBackoff/2), shortestBackoff), Factor: 2, Steps: next.Round, Cap: longestBackoff}
	for length.Steps > 0 {
		length.Step()
	}
	next.Until = now.Add(length.Duration).UTC().Truncate(time.Second)
	r.note(key, next, now)
	return next, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.latest[key] = last
	}
}

// note remembers a back-off. It also gets those in pods' records, so that a new leader continues them.
func (r *backoffs) note(key cluster.Key, backoff shares.Backoff, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	over := func(_ cluster.Key, old shares.Backoff) bool { return !now.Before(old.Until.Add(longestBackoff)) }
	if backoff.Until.After(r.latest[key].Until) && !over(key, backoff) && backoff.Until.Before(now.Add(2*longestBackoff)) {
		maps.DeleteFunc(r.latest, over)
		r.latest[key] = backoff
	}
}
