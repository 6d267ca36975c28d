package gangs

import (
	"cmp"
	"time"
)

// stall is how long a round may see none of its members before other gangs stop
// waiting for it. A member can be kept out of the queue, by a missing ResourceClaim for one.
const stall = 2 * time.Second

func (c *Coordinator) takeTurn(g *gang) {
	if c.assembling == nil {
		c.assembling = g
		c.queue.AddAfter(g.name, stall)
	}
}

func (c *Coordinator) awaitTurn(g *gang) {
	if g.queuedSince.IsZero() {
		g.queuedSince = time.Now()
		c.queue.AddAfter(g.name, stall)
	}
}

// passTurn wakes one gang. Waking all would have each tried once for every gang ahead of it.
func (c *Coordinator) passTurn(g *gang) {
	if c.assembling != nil && c.assembling != g {
		return
	}
	c.assembling = nil
	var next *gang
	for _, other := range c.gangs {
		if !other.queuedSince.IsZero() && (next == nil || cmp.Or(cmp.Compare(next.priority, other.priority), other.queuedSince.Compare(next.queuedSince)) < 0) {
			next = other
		}
	}
	if next != nil {
		next.queuedSince = time.Time{}
		c.wake(next)
	}
}

// watchTurn keeps the turn moving when its holder, or the gang that was woken for it, does nothing.
func (c *Coordinator) watchTurn(g *gang, now time.Time) {
	if g.started && now.Sub(g.lastSeen) >= stall {
		g.wake = g.wake || g.largestFirst && g.heldBack
		g.largestFirst = false
		c.passTurn(g)
	} else if !g.queuedSince.IsZero() {
		c.passTurn(nil)
	}
	if c.assembling == g || g.largestFirst || !g.queuedSince.IsZero() {
		c.queue.AddAfter(g.name, stall)
	}
}
