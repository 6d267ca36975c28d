package gate

import (
	"maps"
	"sync"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const (
	shortestBackoff = time.Minute
	// longestBackoff is also how long after its end a back-off still makes the next one longer.
	longestBackoff = time.Hour
)

// backoffs are the periods in which a workload's new pods only prefer their share, because a pod that required it found no room.
type backoffs struct {
	mu     sync.Mutex
	latest map[workloads.Key]shares.Backoff
	// deleting holds the back-off that an in-flight deletion will start, since the replacement pod can arrive before the response.
	deleting map[workloads.Key]pending
}

type pending struct {
	shares.Backoff
	requests int
}

func newBackoffs() *backoffs {
	return &backoffs{latest: map[workloads.Key]shares.Backoff{}, deleting: map[workloads.Key]pending{}}
}

func (r *backoffs) at(key workloads.Key, now time.Time) (_ shares.Backoff, inBackoff bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p, found := r.deleting[key]; found {
		return p.Backoff, true
	}
	return r.latest[key], now.Before(r.latest[key].Until)
}

// begin must be called before a pod is deleted, and end afterwards, with whether the deletion may have happened.
func (r *backoffs) begin(key workloads.Key, holdOut time.Duration, now time.Time) (next shares.Backoff, end func(deleted bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch last := r.latest[key]; {
	case now.Before(last.Until): // Pods that were created together are deleted together.
		next.Round = last.Round
	case now.Before(last.Until.Add(longestBackoff)):
		next.Round = last.Round + 1
	}
	length := max(2*min(holdOut, longestBackoff), shortestBackoff)
	for i := 0; i < next.Round && length < longestBackoff; i++ {
		length *= 2
	}
	next.Until = now.Add(min(length, longestBackoff)).UTC().Truncate(time.Second)
	r.deleting[key] = pending{next, r.deleting[key].requests + 1}
	return next, func(deleted bool) {
		if deleted {
			r.note(key, next, now)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.deleting[key] = (pending{next, r.deleting[key].requests - 1}); r.deleting[key].requests == 0 {
			delete(r.deleting, key)
		}
	}
}

// note remembers a back-off. It also gets those in pods' records, so that a new leader continues them.
func (r *backoffs) note(key workloads.Key, backoff shares.Backoff, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	over := func(_ workloads.Key, old shares.Backoff) bool { return !now.Before(old.Until.Add(longestBackoff)) }
	if backoff.Until.After(r.latest[key].Until) && !over(key, backoff) && backoff.Until.Before(now.Add(2*longestBackoff)) {
		maps.DeleteFunc(r.latest, over)
		r.latest[key] = backoff
	}
}
