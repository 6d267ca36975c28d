package rebalance

import (
	"cmp"
	"time"
)

// pace spaces evictions evenly, and gives each namespace its turn.
type pace struct {
	interval time.Duration
	// last is when the last eviction was answered. A new leader sets it to its own start, since the old leader may just have evicted.
	last time.Time
	// turns numbers the attempts, and lastTurn has each namespace's latest.
	turns    uint64
	lastTurn map[string]uint64
}

func (p *pace) allows(now time.Time) bool { return now.Sub(p.last) >= p.interval }

// compare is negative if it is a's turn before b's.
func (p *pace) compare(a, b *workload) int {
	return cmp.Or(cmp.Compare(p.lastTurn[a.key.Namespace], p.lastTurn[b.key.Namespace]), cmp.Compare(a.lastTurn, b.lastTurn),
		cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
}

func (p *pace) take(w *workload) {
	p.turns++
	p.lastTurn[w.key.Namespace], w.lastTurn = p.turns, p.turns
}
