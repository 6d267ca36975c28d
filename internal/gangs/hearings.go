package gangs

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// kube-scheduler writes a pod's reason within its cycle. So a thousand members that hear a new one would keep every
// lower pod waiting for seconds. They are called a few at a time, with pauses that are as long as those few took.

const (
	hearersAtOnce               = 5
	shortestPause, longestPause = 10 * time.Millisecond, time.Second
)

// hearings are the members whose reason is only out of date.
type hearings struct {
	line []*member
	// called have yet to get their cycle. They were woken at calledAt, and the next ones are at next.
	called         sets.Set[types.UID]
	calledAt, next time.Time
}

func (m *machine) lineUp(mem *member) {
	if !mem.inLine {
		mem.inLine, m.hearings.line = true, append(m.hearings.line, mem)
	}
}

// callHearers returns when it is next needed, or zero.
func (m *machine) callHearers() time.Time {
	h, now := &m.hearings, m.clock.Now()
	if len(h.line) > 0 && (!now.Before(h.next) || len(m.active) == 0) {
		h.called, h.calledAt = sets.New[types.UID](), now
		for ; len(h.line) > 0 && len(h.called) < hearersAtOnce; h.line = h.line[1:] {
			mem := h.line[0]
			waited := mem.inLine
			if mem.inLine = false; waited && m.mayQueue(mem.pod) && m.holdsBack(mem.pod) {
				h.called.Insert(mem.pod.UID)
				h.next, m.effects.wake = now.Add(longestPause), append(m.effects.wake, mem.pod)
			}
		}
	}
	if len(h.line) == 0 {
		return time.Time{}
	}
	return h.next
}

// heard follows the start of any member's cycle.
func (m *machine) heard(uid types.UID) {
	if h, now := &m.hearings, m.clock.Now(); h.called.Has(uid) && len(h.called.Delete(uid)) == 0 {
		h.next = now.Add(min(max(now.Sub(h.calledAt), shortestPause), longestPause))
	}
}
