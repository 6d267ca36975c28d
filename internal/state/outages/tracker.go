// Package outages knows which zones are out of service: down, by the state of their nodes, or closed, by an operator's Lease.
// A node is usable if it is ready and not cordoned. A zone is unhealthy while it has no usable node or most of its nodes have
// failed, and down once that has lasted for Grace. It is unusable once it has had no usable node for zones.UnusableTimeout.
package outages

import (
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
	zones.Service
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
	if failure.ZoneLabel != c.labels[0] {
		return
	}
	if c.zones[failure.Zone] == nil {
		c.zones[failure.Zone] = &zoneState{}
	}
	c.zones[failure.Zone].failedAt = failure.Since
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
	if c.began.IsZero() {
		c.began = now
	}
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
	service := zones.NewService(c.labels, up, down, closings)
	if knowsUnusable {
		service = service.UnusableExcept(usableZones)
	}
	return Assessment{service, counts, c.labels}
}
