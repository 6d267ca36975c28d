package gangs

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	defaultTimeout = time.Minute
	// The framework lets a pod wait at Permit for 15 minutes, and our time-out must come first.
	permitTimeout = 15 * time.Minute
	maxTimeout    = permitTimeout - time.Minute

	shortestRest = 2 * time.Second
	longestRest  = 30 * time.Second
)

// gang is the state of one PodGroup's placement. Coordinator.mu guards it.
type gang struct {
	name cache.ObjectName
	round
	// leaving are the pods of a failed round that the scheduler's cache still counts on their nodes.
	leaving sets.Set[types.UID]
	// released are the pods let through Permit that the informer does not show as bound yet.
	released map[types.UID]bool

	// tried are the zones given up in this pass over them.
	tried sets.Set[string]
	// lastResort is the second pass, which may preempt and fall back.
	lastResort bool
	// widens is when a member's fallback-after ends.
	widens time.Time
	rest   rest

	// lastSeen is when the scheduler last asked about a member.
	lastSeen time.Time
	// incomplete is what members were told while they wait for the PodGroup or for siblings to exist.
	incomplete error
	// queuedSince is set while members wait for another gang's turn to end.
	queuedSince                time.Time
	priority                   int32
	edited, worldChanged, wake bool
}

// round is one attempt to find minMember nodes.
type round struct {
	started bool
	// waiting are at Permit, unfit found no node, and preempting await their victims' end.
	waiting, unfit, preempting sets.Set[types.UID]
	order
	// misfit is why the last unfit member found no node.
	misfit error
	// zone is the one that this round chose, if it was free to choose.
	zone     string
	deadline time.Time
}

type rest struct {
	atLeastUntil, until time.Time
	length              time.Duration
	reason              error
}

func newGang(name cache.ObjectName) *gang {
	return &gang{name: name, round: newRound(), leaving: sets.New[types.UID](), tried: sets.New[string](), released: map[types.UID]bool{}}
}

func newRound() round {
	return round{
		waiting: sets.New[types.UID](), unfit: sets.New[types.UID](), preempting: sets.New[types.UID](),
		order: order{sizes: map[types.UID]size{}, deferred: map[types.UID]int{}},
	}
}

func (g *gang) holdsNodes() bool { return len(g.waiting) > 0 || len(g.leaving) > 0 }

// informerLag is how long the member informer may be behind the scheduler's own.
const informerLag = time.Minute

func (g *gang) awaitsInformer() bool {
	return g.incomplete != nil && time.Since(g.lastSeen) < informerLag
}

// canComplete reports whether enough members are left to reach minMember in this round.
func (g *gang) canComplete(members census, minMember int) bool {
	hopeful := members.placed
	for _, pod := range members.pending {
		if !g.unfit.Has(pod.UID) {
			hopeful++
		}
	}
	return hopeful >= minMember
}

// abandon ends the round and frees its nodes.
func (c *Coordinator) abandon(g *gang, reason error) {
	c.logger.V(2).Info("The gang gives its round up", "podGroup", g.name, "zone", g.zone, "nodesFreed", len(g.waiting), "cause", reason)
	for uid := range g.waiting {
		g.leaving.Insert(uid)
		c.reject(uid, reason)
	}
	g.round = newRound()
	c.afterLeaving(g)
}

// reject retries for a moment, because a pod becomes a waiting pod only after Permit has returned.
func (c *Coordinator) reject(uid types.UID, reason error) {
	if waiting := c.handle.GetWaitingPod(uid); waiting != nil {
		waiting.Reject(settings.ZonePlacementPlugin, reason.Error())
		return
	}
	const retryAfter = 50 * time.Millisecond
	time.AfterFunc(retryAfter, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, g := range c.gangs {
			if g.leaving.Has(uid) {
				c.reject(uid, reason)
			}
		}
	})
}

func (c *Coordinator) afterLeaving(g *gang) {
	if !g.holdsNodes() {
		c.passTurn(g)
		c.queue.Add(g.name)
	}
}

// giveUpRound moves on to the next zone, the next pass, or a rest.
func (c *Coordinator) giveUpRound(g *gang, reason error) {
	metrics.GangRounds.WithLabelValues("no_room").Inc()
	zone := g.zone
	c.abandon(g, reason)
	g.rest.reason = reason
	if zone != "" {
		g.tried.Insert(zone)
	} else if !c.nextPass(g, reason) {
		return
	}
	c.wake(g)
}

// nextPass reports false if there is none, and the gang now rests.
func (c *Coordinator) nextPass(g *gang, reason error) bool {
	clear(g.tried)
	if g.lastResort = !g.lastResort; !g.lastResort {
		c.startRest(g, reason)
	}
	return g.lastResort
}

// startRest holds the gang back for longer each time. A change in the cluster cuts that down to a pod's back-off.
func (c *Coordinator) startRest(g *gang, reason error) {
	now := time.Now()
	length := min(max(2*g.rest.length, shortestRest), longestRest)
	g.rest = rest{atLeastUntil: now.Add(min(length, upstream.DefaultBackoff.Max)), until: now.Add(length), length: length, reason: reason}
	if g.worldChanged {
		g.rest.until = g.rest.atLeastUntil
	}
	if g.widens.After(now) && g.widens.Before(g.rest.until) {
		g.rest.until = g.widens
	}
	c.logger.V(2).Info("The gang rests", "podGroup", g.name, "until", g.rest.until, "cause", reason)
	g.lastResort, g.worldChanged = false, false
	clear(g.tried)
	// Each member is told the reason, and loses any nomination.
	c.wake(g)
}

func (c *Coordinator) applyTimers(g *gang, now time.Time) {
	if !g.deadline.IsZero() && !now.Before(g.deadline) {
		metrics.GangRounds.WithLabelValues("timeout").Inc()
		reason := refusal(g.name, "timed out before minMember pods had nodes")
		c.abandon(g, reason)
		c.startRest(g, reason)
	}
	if !g.rest.until.IsZero() && !now.Before(g.rest.until) {
		g.rest.until, g.wake = time.Time{}, true
	}
	for _, due := range []time.Time{g.deadline, g.rest.until} {
		if !due.IsZero() {
			c.queue.AddAfter(g.name, due.Sub(now))
		}
	}
	c.watchTurn(g, now)
	if g.awaitsInformer() {
		c.queue.AddAfter(g.name, informerLag)
	}
}

// applyEdit follows a change to the PodGroup or its members.
func (c *Coordinator) applyEdit(g *gang, members census) {
	spec, err := c.podGroups.get(g.name)
	if err == nil && !g.canComplete(members, int(spec.MinMember)) {
		err = tooFew(g.name, spec.MinMember)
	}
	switch {
	case err != nil && g.started:
		c.abandon(g, err)
		g.wake = true
	case err == nil && g.started && members.placed+len(g.waiting) >= int(spec.MinMember) && c.allAtPermit(g):
		c.release(g)
	case g.incomplete != nil && (err == nil || err.Error() != g.incomplete.Error()):
		g.incomplete, g.wake = nil, true
	}
}

func (c *Coordinator) allAtPermit(g *gang) bool {
	for uid := range g.waiting {
		if c.handle.GetWaitingPod(uid) == nil {
			return false
		}
	}
	return true
}

// release lets the waiting members bind, and retries those beyond minMember.
func (c *Coordinator) release(g *gang) {
	metrics.GangRounds.WithLabelValues("admitted").Inc()
	c.logger.V(2).Info("The gang is complete, and its members are bound", "podGroup", g.name, "zone", g.zone, "members", len(g.waiting))
	for uid := range g.waiting {
		g.released[uid] = true
		if waiting := c.handle.GetWaitingPod(uid); waiting != nil {
			waiting.Allow(settings.ZonePlacementPlugin)
		}
	}
	g.round, g.rest, g.lastResort = newRound(), rest{}, false
	clear(g.tried)
	c.passTurn(g)
	c.wake(g)
}

func tooFew(name cache.ObjectName, minMember int32) error {
	return refusal(name, "has fewer schedulable pods than its minMember of %d", minMember)
}
