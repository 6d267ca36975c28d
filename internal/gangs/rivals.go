package gangs

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// A gang's rivals are the plain pods that come before it. The queue hands pods out by their last attempt and not by
// their age, so a gang that finds room holds it against all others until its rivals have been tried.

// rivalsPoll is how soon a gang looks again whether they have.
const rivalsPoll = 5 * time.Millisecond

// hasRivals reports whether one may not have seen the cluster as it was at a given time.
func (c *Coordinator) hasRivals(own rank, since time.Time) bool {
	c.mu.Lock()
	moving, room, supply := c.moving > 0, c.roomFound, c.supplyFound
	c.mu.Unlock()
	isRival := func(pod *v1.Pod) bool {
		if isMember(pod) {
			c.mu.Lock()
			held := c.holdsBack(pod) || c.binding.Has(pod.UID)
			c.mu.Unlock()
			if held {
				return false
			}
		}
		return rankOf(pod, c.Search.Queue.Arrived(pod.UID)).before(own)
	}
	untried := func() bool { return slices.ContainsFunc(c.Search.Queue.Untried(since), isRival) }
	if moving || untried() {
		return true
	}
	woken := c.wakeEarly(room, isRival) + c.wakeEarly(supply, func(pod *v1.Pod) bool { return simulate.HasClaims(pod) && isRival(pod) })
	return woken > 0 && untried()
}

// wakeEarly calls pods that sleep through something which has come free. The queue hears of it only later, when the gang would have it.
func (c *Coordinator) wakeEarly(found time.Time, which func(*v1.Pod) bool) int {
	if c.clock.Since(found) >= longestOffer {
		return 0
	}
	pods := slices.DeleteFunc(c.Search.Queue.Asleep(found), func(pod *v1.Pod) bool { return !which(pod) })
	requeue.Activate(c.ctx, c.Search.Queue.ForTurns(), pods)
	return len(pods)
}

// resumeDeferred reports whether a gang still waits for its rivals.
func (c *Coordinator) resumeDeferred() (waits bool) {
	type deferral struct {
		gang  *gang
		rank  rank
		since time.Time
	}
	var all []deferral
	c.mu.Lock()
	for g := range c.active {
		if g.deferred.IsZero() {
			continue
		}
		if c.awaitsGangs(g) {
			waits = true
		} else {
			all = append(all, deferral{g, g.rank(), g.deferred})
		}
	}
	c.mu.Unlock()
	if len(all) > 0 {
		c.screen() // A cycle's screening may have ended their wait, and have yet to wake the pods that waited too.
	}
	// The gang that comes first has the fewest rivals. While it waits, so do the others, at no cost.
	slices.SortFunc(all, func(a, b deferral) int { return a.rank.compare(b.rank) })
	for _, d := range all {
		if c.hasRivals(d.rank, d.since) {
			return true
		}
		c.do(func() { c.resume(d.gang) })
	}
	return waits
}
