// Package outages knows which zones are out of service: down, by the state of their nodes, or closed, by an operator's Lease.
// A node is usable if it is ready and not cordoned. A zone is unhealthy while it has no usable node or most of its nodes have
// failed, and down once that has lasted for Grace. It is unusable once it has had no usable node for zones.UnusableTimeout.
package outages

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Count is a zone's nodes, and how many of them are cordoned or not ready.
// It leaves out those that have never been ready, and those that an autoscaler is removing.
type Count struct{ Nodes, Out int }

// Assessment is the state of the zones that one list of labels names.
type Assessment struct {
	zones.States
	// Counts has every zone with a node that Count includes, and every zone that is down.
	Counts map[string]Count
	labels zones.Labels
}

// Assess is for a tool that sees the cluster once. Unlike a Watch, it counts a zone as up as soon as it is healthy.
func Assess(nodes []*v1.Node, closings []*Closing, labels zones.Labels, now time.Time, failures ...*Failure) Assessment {
	c := &zoneTracker{labels: labels, zones: map[string]*zoneState{}}
	for _, failure := range failures {
		c.restore(failure)
	}
	seen := map[string]seenNode{}
	for _, node := range nodes {
		seen[node.Name] = seenNode{Node: node, beenReady: hasBeenReady(node)}
	}
	c.observe(seen, now)
	return c.assess(activeClosings(closings, now), now, true)
}

// zoneTracker follows the zones that one list of labels names.
type zoneTracker struct {
	labels zones.Labels
	zones  map[string]*zoneState
	// began is zero until the first observation.
	began time.Time
}

// restore applies a stored failure. If the zone is healthy and has a usable node by now, the next observation drops it.
func (c *zoneTracker) restore(failure *Failure) {
	if failure.ZoneLabel == c.labels[0] {
		c.zones[failure.Zone] = cmp.Or(c.zones[failure.Zone], &zoneState{})
		c.zones[failure.Zone].failedAt = failure.Since
	}
}

func (c *zoneTracker) observe(nodes map[string]seenNode, now time.Time) {
	byZone := map[string]zoneNodes{}
	for _, n := range nodes {
		if zone, h := c.labels.Of(n.Node), n.health(); zone != "" && h != ignored {
			here := byZone[zone]
			here[h] = append(here[h], unusableSince(n.Node))
			if byZone[zone] = here; c.zones[zone] == nil {
				c.zones[zone] = &zoneState{}
			}
		}
	}
	for zone, z := range c.zones {
		if z.observe(byZone[zone], now, c.began.IsZero()); z.count.Nodes == 0 && z.failedAt.IsZero() && z.unusable(now) {
			delete(c.zones, zone)
		}
	}
	// What fails everywhere, such as a cluster that is stopped for the night, says nothing about a zone.
	if c.failsEverywhere() {
		for _, z := range c.zones {
			z.failedAt = time.Time{}
		}
	}
	c.began = cmp.Or(c.began, now)
}

func (c *zoneTracker) failsEverywhere() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(c.zones)), (*zoneState).survives)
}

// assess marks no zone unusable unless knowsUnusable is set: a process that has just started cannot tell how long a zone has had no node.
func (c *zoneTracker) assess(closings []zones.Closings, now time.Time, knowsUnusable bool) Assessment {
	var up, down, usableZones []string
	counts := map[string]Count{}
	for _, zone := range slices.Sorted(maps.Keys(c.zones)) {
		z := c.zones[zone]
		if !z.unusable(now) {
			usableZones = append(usableZones, zone)
		}
		if z.down() {
			down, counts[zone] = append(down, zone), z.count
		} else if z.up() {
			up, counts[zone] = append(up, zone), z.count
		}
	}
	// If every zone is down, the fault is more likely the control plane's, and pods have nowhere better to go.
	if c.failsEverywhere() {
		up, down = down, nil
	}
	states := zones.NewStates(c.labels, up, down, closings)
	if knowsUnusable {
		states = states.UnusableExcept(usableZones)
	}
	return Assessment{states, counts, c.labels}
}

const (
	// Grace is how long a zone must be unhealthy to count as down, and the least that it must be healthy to count as up again.
	Grace = 10 * time.Second
	// A zone that is unhealthy again within flapWindow of recovering must stay healthy twice as long next time, up to longestRecovery.
	flapWindow      = time.Minute
	longestRecovery = 5 * time.Minute
	// failureMemory is how long a zone whose nodes have failed and been deleted stays down.
	failureMemory = 24 * time.Hour
)

// zoneNodes is one zone's nodes at one moment, by health. It has the time at which each became unusable.
type zoneNodes [failed + 1][]time.Time

// unhealthySince reports whether, and since when, no node is usable, or failed nodes outnumber usable ones.
func (t *zoneNodes) unhealthySince() (since time.Time, unhealthy bool) {
	if counted := len(t[usable]) + len(t[failed]); 2*len(t[failed]) > counted {
		slices.SortFunc(t[failed], time.Time.Compare)
		return t[failed][counted/2], true
	}
	if out := slices.Concat(t[cordoned], t[stopped]); len(t[usable]) == 0 && len(out) > 0 {
		return slices.MaxFunc(out, time.Time.Compare), true
	}
	return since, false
}

// phase is a zone's state. The zone is down in the phases out and recovering.
type phase int

const (
	healthy phase = iota
	failing
	out
	recovering
)

type zoneState struct {
	count Count
	phase phase
	// since is when the phase began.
	since time.Time
	// recovery is how long the zone must be healthy to count as up again, and back is when it last recovered.
	recovery time.Duration
	back     time.Time
	// failedAt is when the zone's nodes failed, or zero. It outlasts their deletion, until the zone has a usable node or failureMemory has passed.
	failedAt time.Time
	// emptySince is when it lost its last usable node. It is zero while it has one.
	emptySince time.Time
	// wasHealthy is whether the zone was healthy when it last had a node that is not ignored.
	wasHealthy bool
}

// observe updates the state from the zone's nodes. Only the first observation trusts their timestamps, since a kubelet's clock may differ from ours.
func (z *zoneState) observe(t zoneNodes, now time.Time, firstObservation bool) {
	since, unhealthy := t.unhealthySince()
	if !unhealthy && len(t[usable]) > 0 || !now.Before(z.failedAt.Add(failureMemory)) {
		z.failedAt = time.Time{}
	}
	if !firstObservation || since.After(now) {
		since = now
	}
	if unhealthy && len(t[failed])+len(t[stopped]) > 0 && z.failedAt.IsZero() {
		z.failedAt = now
	}
	if len(t[usable]) > 0 {
		z.emptySince = time.Time{}
	} else if z.emptySince.IsZero() {
		z.emptySince = since
	}
	lost := len(t[cordoned]) + len(t[stopped]) + len(t[failed])
	z.count, unhealthy = Count{Nodes: len(t[usable]) + lost, Out: lost}, unhealthy || !z.failedAt.IsZero()
	switch {
	case unhealthy && z.phase == healthy:
		if z.phase, z.since = failing, since; now.Sub(z.back) >= flapWindow {
			z.recovery = 0
		}
	case unhealthy && z.phase == recovering:
		z.phase, z.since = out, now
	case !unhealthy && z.phase == out && z.count.Nodes > 0:
		z.phase, z.since = recovering, now
	case !unhealthy && (z.phase == failing || z.count.Nodes == 0):
		z.phase = healthy
	}
	switch due := z.phaseEnds(); {
	case due.IsZero() || now.Before(due):
	case z.phase == failing:
		z.phase, z.since, z.recovery = out, due, min(max(2*z.recovery, Grace), longestRecovery)
	default:
		z.phase, z.since, z.back = healthy, due, due
	}
	if z.count.Nodes > 0 {
		z.wasHealthy = z.phase == healthy
	}
}

// phaseEnds returns zero for a phase that time does not end.
func (z *zoneState) phaseEnds() time.Time {
	switch z.phase {
	case failing:
		return z.since.Add(Grace)
	case recovering:
		return z.since.Add(z.recovery)
	default:
		return time.Time{}
	}
}

func (z *zoneState) down() bool { return z.phase == out || z.phase == recovering }

func (z *zoneState) up() bool { return !z.down() && z.count.Nodes > 0 }

// survives reports whether the zone is up, or lost its nodes while healthy, as when an autoscaler replaces them all at once.
func (z *zoneState) survives() bool { return z.up() || z.wasHealthy }

func (z *zoneState) unusable(now time.Time) bool {
	return z.count.Out == z.count.Nodes && !now.Before(z.emptySince.Add(zones.UnusableTimeout))
}
