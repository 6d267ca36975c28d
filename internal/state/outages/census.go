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

// Count is a zone's nodes, leaving out those that have never been ready, and how many of them are out.
type Count struct{ Nodes, Out int }

func (c Count) mostlyOut() bool { return 2*c.Out > c.Nodes }

// Assessment is the state of the zones that one list of labels names.
type Assessment struct {
	zones.Service
	// Counts has every zone with a node that has been ready.
	Counts map[string]Count
}

// Assess is for a tool that sees the cluster once. Unlike a Watch, it counts a node as back as soon as it is well.
func Assess(nodes []*v1.Node, closings []*Closing, labels zones.Labels, now time.Time) Assessment {
	states := make([]*nodeState, len(nodes))
	for i, node := range nodes {
		states[i] = firstSight(node, now)
		states[i].settle(now)
	}
	return assess(slices.Values(states), holding(closings, now), labels)
}

func assess(nodes iter.Seq[*nodeState], closings []zones.Closings, labels zones.Labels) Assessment {
	counts := map[string]Count{}
	for n := range nodes {
		if zone := labels.Of(n.node); zone != "" && n.phase != neverReady {
			count := counts[zone]
			if count.Nodes++; n.phase == out || n.phase == recovering {
				count.Out++
			}
			counts[zone] = count
		}
	}
	var up, down []string
	for _, zone := range slices.Sorted(maps.Keys(counts)) {
		if counts[zone].mostlyOut() {
			down = append(down, zone)
		} else {
			up = append(up, zone)
		}
	}
	// Then the fault is more likely the control plane's, and there is nowhere better to go.
	if len(up) == 0 {
		up, down = down, nil
	}
	return Assessment{zones.NewService(labels, up, down, closings), counts}
}
