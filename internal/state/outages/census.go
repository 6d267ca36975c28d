// Package outages knows which zones are out of service: down, by the state of their nodes, or closed, by an operator's record.
package outages

import (
	"iter"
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
	// Counts has every zone with such a node, and every zone that is down.
	Counts map[string]Count
}

// Assess is for a tool that sees the cluster once. Unlike a Watch, it counts a zone as back as soon as it is well.
func Assess(nodes []*v1.Node, closings []*Closing, labels zones.Labels, now time.Time, failures ...*Failure) Assessment {
	c := &census{labels: labels, zones: map[string]*zoneState{}}
	for _, failure := range failures {
		c.recall(failure)
	}
	c.observe(func(yield func(*v1.Node, health) bool) {
		for _, node := range nodes {
			if !yield(node, healthOf(node, hasBeenReady(node))) {
				return
			}
		}
	}, now)
	return c.assess(holding(closings, now), now, true)
}

// census follows the zones that one list of labels names.
type census struct {
	labels zones.Labels
	zones  map[string]*zoneState
	// began is zero until the first observation.
	began time.Time
}

// recall takes in a stored failure. If the zone has a usable node by now, the next observation drops it again.
func (c *census) recall(failure *Failure) {
	if failure.ZoneLabel != c.labels[0] {
		return
	}
	if c.zones[failure.Zone] == nil {
		c.zones[failure.Zone] = &zoneState{}
	}
	c.zones[failure.Zone].failedAt = failure.Since
}

func (c *census) observe(nodes iter.Seq2[*v1.Node, health], now time.Time) {
	tallies := map[string]*tally{}
	for zone := range c.zones {
		tallies[zone] = &tally{}
	}
	for node, h := range nodes {
		zone := c.labels.Of(node)
		if zone == "" || h == ignored {
			continue
		}
		if tallies[zone] == nil {
			tallies[zone], c.zones[zone] = &tally{}, &zoneState{}
		}
		tallies[zone].add(node, h)
	}
	for zone, z := range c.zones {
		if z.observe(tallies[zone], now, c.began.IsZero()); z.count.Nodes == 0 && z.failedAt.IsZero() && z.vacant(now) {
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

func (c *census) failsEverywhere() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(c.zones)), (*zoneState).spared)
}

// assess calls no zone vacant unless knowsVacancies is set: a process that has just started cannot tell how long one has had no node.
func (c *census) assess(closings []zones.Closings, now time.Time, knowsVacancies bool) Assessment {
	var up, down, occupied []string
	counts := map[string]Count{}
	for _, zone := range slices.Sorted(maps.Keys(c.zones)) {
		z := c.zones[zone]
		if !z.vacant(now) {
			occupied = append(occupied, zone)
		}
		if z.down() {
			down, counts[zone] = append(down, zone), z.count
		} else if z.up() {
			up, counts[zone] = append(up, zone), z.count
		}
	}
	// Then the fault is more likely the control plane's, and there is nowhere better to go.
	if c.failsEverywhere() {
		up, down = down, nil
	}
	service := zones.NewService(c.labels, up, down, closings)
	if knowsVacancies {
		service = service.UnusableExcept(occupied)
	}
	return Assessment{service, counts}
}
