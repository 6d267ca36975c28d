package planner_test

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var asCloseAsItCan = sample.PackBy(sample.Rack, sample.Zone, zones.Anywhere)

// packs places a gang whose members each take a whole node.
func packs(nodes counts, setting sample.Option, want counts) func(*world) {
	return func(w *world) {
		w.nodes(nodes)
		for _, count := range want {
			w.gang(count, wholeNode, setting)
		}
		w.wantNeighboursTogether(w.placed(want))
	}
}

// wantNeighboursTogether checks that each rack has one unbroken run of ordinals.
func (w *world) wantNeighboursTogether(plan *planner.Plan) {
	w.Helper()
	racks := make([]string, len(plan.Assignments))
	for _, assignment := range plan.Assignments {
		ordinal, _ := zones.Ordinal(assignment.Pod)
		racks[ordinal] = rackOf(assignment.Node)
	}
	if runs := slices.Compact(slices.Clone(racks)); len(runs) != len(slices.Compact(slices.Sorted(slices.Values(racks)))) {
		w.Errorf("racks by ordinal: %v", racks)
	}
}

func TestPackByChoosesADomain(t *testing.T) {
	cases{
		"the rack with the least room to spare":  packs(counts{"a.r1": 6, "a.r2": 2, "b.r3": 4, "b.r4": 5}, inRackOrInZone, counts{"b.r3": 3}),
		"a roomy rack before a tight zone":       packs(counts{"a.r1": 2, "a.r2": 1, "b.r3": 6}, inRackOrInZone, counts{"b.r3": 3}),
		"else the tightest zone":                 packs(counts{"a.r1": 3, "a.r2": 3, "b.r3": 3, "b.r4": 1, "c.r5": 3}, inRackOrInZone, counts{"b.r3": 3, "b.r4": 1}),
		"else anywhere, if the list ends in any": packs(counts{"a.r1": 2, "b.r2": 3, "c.r3": 1}, asCloseAsItCan, counts{"a.r1": 2, "b.r2": 3}),
		"a rack's name in another zone":          packs(counts{"a.r1": 2, "b.r1": 2, "c.r2": 5}, inRackOrInZone, counts{"c.r2": 4}),
		"nodes without the label are no rack":    packs(counts{"a": 2, "b.r1": 4}, inOneRack, counts{"b.r1": 2}),
		"but they are part of their zone":        packs(counts{"a": 2, "b.r1": 1}, inRackOrInZone, counts{"a": 2}),
		"within the zones that it may use":       packs(counts{"a.r1": 2, "b.r2": 4}, sample.All(inOneRack, sample.Set(settings.Zones, "b")), counts{"b.r2": 2}),
		"within the zone that it prefers":        packs(counts{"a.r1": 2, "b.r2": 4}, sample.All(inOneRack, prefersZone("b")), counts{"b.r2": 2}),
		"a label that no node has":               packs(counts{"a.r1": 2, "a.r2": 3}, sample.PackBy("example.com/absent", sample.Rack), counts{"a.r1": 2}),
		"without any, it waits": func(w *world) {
			w.nodes(counts{"a.r1": 2, "b.r1": 2})
			w.gang(3, wholeNode, inRackOrInZone)
			w.waits("zone a has room for 2 of 3")
		},
		"a preferred zone counts only where it has room": func(w *world) {
			w.nodes(counts{"a.r1": 2, "b.r1": 1, "b.r2": 4})
			w.fill("b.r1")
			w.gang(2, wholeNode, inOneRack, prefersZone("b"))
			w.placed(counts{"b.r2": 2})
		},
		"a node that has moved to another rack": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 1})
			w.gang(3, wholeNode, inOneRack)
			w.waits("r1 has room for 2 of 3")
			moved := newNode("a.r2.0")
			moved.Labels[sample.Rack] = "r1"
			w.UpdateNode(newNode("a.r2.0"), moved)
			w.placed(counts{"a": 3})
		},
		"one host": func(w *world) {
			w.node("a.small", "cpu=2")
			w.node("a.exact", "cpu=3")
			w.node("a.large", "cpu=8")
			w.gang(3, asks("cpu=1"), sample.PackBy(v1.LabelHostname, sample.Zone))
			w.placed(counts{"a.exact": 3})
			w.gang(7, asks("cpu=1"), sample.PackBy(v1.LabelHostname, sample.Zone))
			w.placed(counts{"a.large": 8, "a.small": 2})
		},
		"room is what is free": func(w *world) {
			w.nodes(counts{"a.r1": 3, "a.r2": 4})
			w.fill("a.r2.0")
			w.fill("a.r2.1")
			w.gang(2, wholeNode, inOneRack)
			w.placed(counts{"a.r2": 2})
		},
		"and what the filters leave": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 4, "a.r3": 5})
			w.runs("", "a.r3.0", sample.Gang("g"))
			w.runs("", "a.r3.1", sample.Gang("g"))
			w.gang(3, sample.Shuns(v1.LabelHostname, ourGang), inOneRack)
			w.placed(counts{"a.r3": 3})
		},
		"all members in a roomy rack, before minMember in a tight one": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 5})
			w.gang(4, wholeNode, inOneRack)
			w.Spec.MinMember = 2
			w.placed(counts{"a.r2": 4})
			w.gang(3, wholeNode, inOneRack)
			w.Spec.MinMember = 2
			w.placed(counts{"a.r2": 5})
		},
		"the topology key of Kubernetes' own PodGroup": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 3})
			w.gang(3, wholeNode, prefersNode("a.r1.0"))
			w.Spec.TopologyKey = sample.Rack
			w.equal("the domain", w.placed(counts{"a.r2": 3}).Domain, sample.Rack+" r2")
			w.gang(1, wholeNode)
			w.waits("rack r2 has room for 3 of 4")
		},
	}.run(t)
}

func TestPackByPlacesTheMembers(t *testing.T) {
	// later is for a member that comes once two run in a.r1.
	later := func(nodes counts, setting sample.Option, want counts) func(*world) {
		return func(w *world) {
			w.nodes(nodes)
			w.bound("a.r1.0", wholeNode, setting)
			w.bound("a.r1.1", wholeNode, setting)
			w.gang(1, wholeNode, setting, sample.PreferNodes(100, sample.Zone, "b"))
			if w.Spec.MinMember = 2; want == nil {
				w.waits("room for 0 of 1", "its later members")
			} else {
				w.placed(want)
			}
		}
	}
	cases{
		"in the fewest racks":             packs(counts{"a.r1": 1, "a.r2": 4, "a.r3": 1, "a.r4": 2, "a.r5": 3}, inRackOrInZone, counts{"a.r2": 4, "a.r4": 2}),
		"in the fewest zones, then racks": packs(counts{"a.r1": 3, "a.r2": 2, "b.r1": 1, "b.r2": 2, "c.r1": 1}, asCloseAsItCan, counts{"a.r1": 3, "a.r2": 2, "b.r2": 2}),
		"small members count towards those": func(w *world) {
			w.nodes(counts{"a.r1": 4, "a.r2": 2, "a.r3": 3})
			w.gang(6, wholeNode, inRackOrInZone)
			w.gang(1, asks("cpu=1"), inRackOrInZone)
			w.placed(counts{"a.r1": 4, "a.r3": 3})
		},
		"neighbouring ordinals, in whatever order they came": func(w *world) {
			w.nodes(counts{"a.r1": 3, "a.r2": 5, "a.r3": 4})
			for i := range 12 {
				w.add(newMember(i*5%12, wholeNode, inRackOrInZone))
			}
			w.wantNeighboursTogether(w.placed(counts{"a": 12}))
		},
		"also where they evict": func(w *world) {
			w.nodes(counts{"a.r1": 3, "a.r2": 3})
			for _, node := range []string{"a.r1.0", "a.r1.1", "a.r2.0", "a.r2.1"} {
				w.fill(node)
			}
			w.gang(6, wholeNode, urgent, inRackOrInZone)
			w.wantNeighboursTogether(w.planned(counts{"a": 6}))
		},
		"and then in the fewest racks too": func(w *world) {
			w.nodes(counts{"a.r1": 1, "a.r2": 1, "a.r3": 3, "a.r4": 2})
			w.fill("a")
			w.gang(5, wholeNode, urgent, inRackOrInZone)
			w.planned(counts{"a.r3": 3, "a.r4": 2})
		},
		"a later member joins the bound ones": later(counts{"a.r1": 5, "a.r2": 1, "b.r1": 1}, inRackOrInZone, counts{"a.r1": 1}),
		"else their zone":                     later(counts{"a.r1": 2, "a.r2": 2, "b.r1": 1}, inRackOrInZone, counts{"a.r2": 1}),
		"else it waits":                       later(counts{"a.r1": 2, "b.r1": 1}, inRackOrInZone, nil),
		"unless the list ends in any":         later(counts{"a.r1": 2, "b.r1": 1}, asCloseAsItCan, counts{"b.r1": 1}),
		"it joins them where they lack the wider label": later(
			counts{"a.r1": 4, "b.r2": 1}, sample.PackBy(sample.Rack, "example.com/absent"), counts{"a.r1": 1}),
	}.run(t)
}
