package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// interleave runs a member of each of the gangs in turn, named like w0 and w1, with perNode on each node of zone a. They take a second to end, and the slow ones an hour.
func (w *world) interleave(gangs string, perNode int, slow ...string) {
	w.nodes(counts{"a": len(gangs) / perNode})
	for i, gang := range strings.Split(gangs, "") {
		name, grace := fmt.Sprint(gang, strings.Count(gangs[:i], gang)), sample.GracePeriod(1)
		if slices.Contains(slow, name) {
			grace = sample.GracePeriod(3600)
		}
		w.runs(name, fmt.Sprint("a.", i/perNode), sample.Gang(gang), grace, asks(fmt.Sprint("cpu=", 4/perNode)))
	}
}

func TestVictimsBreakTheFewestGangsAndEndSoonest(t *testing.T) {
	// evicts has an urgent gang whose members are as large as their victims.
	evicts := func(gangs string, perNode int, slow []string, victims ...string) func(*world) {
		return func(w *world) {
			w.interleave(gangs, perNode, slow...)
			w.gang(len(victims), urgent, asks(fmt.Sprint("cpu=", 4/perNode)))
			w.placed(counts{"a": len(victims)}, victims...)
		}
	}
	cases{
		"one of four interleaved gangs":     evicts("wxyzwxyzwxyzwxyz", 1, []string{"w3", "x0", "z2"}, "y0", "y1", "y2", "y3"),
		"also where they share nodes":       evicts("wxyzwxyzwxyzwxyz", 4, []string{"w3", "x0", "z2"}, "y0", "y1", "y2", "y3"),
		"the quick members of that gang":    evicts("wxwxwx", 1, []string{"w0", "w1", "x0"}, "x1", "x2"),
		"one slow gang before two quick":    evicts("wxywxyy", 1, []string{"y0"}, "y0", "y1", "y2"),
		"a small gang, if that is enough":   evicts("wwwwxx", 1, nil, "x0", "x1"),
		"the largest, and then a quick one": evicts("wwwxxxxy", 1, []string{"w0", "w1", "w2"}, "x0", "x1", "x2", "x3", "y0"),
		"the gang that frees enough, not the one with enough pods": func(w *world) {
			w.interleave("wwxx", 2)
			w.nodes(counts{"b": 2})
			w.fill("b", sample.Gang("y"), sample.GracePeriod(3600))
			w.gang(2, urgent, wholeNode)
			w.placed(counts{"b": 2}, "on-b.0", "on-b.1")
		},
		"the quickest of plain pods, on a node and between nodes": func(w *world) {
			w.nodes(counts{"a": 2})
			w.fill("a.0", sample.GracePeriod(30))
			w.runs("quick", "a.1", asks("cpu=2"), sample.GracePeriod(1))
			w.runs("slow", "a.1", asks("cpu=2"), sample.GracePeriod(3600))
			w.gang(1, urgent, asks("cpu=2"))
			w.placed(counts{"a.1": 1}, "quick")
		},
		"more of a gang that is broken anyway, before a slow plain pod": func(w *world) {
			w.interleave("www", 1)
			w.nodes(counts{"b": 1})
			w.fill("b", sample.GracePeriod(3600))
			w.gang(3, urgent, wholeNode)
			w.placed(counts{"a": 3}, "w0", "w1", "w2")
		},
		"the rack with the fewest gangs": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 2})
			w.fill("a.r1.0", sample.Gang("w"))
			w.fill("a.r1.1", sample.Gang("x"))
			w.fill("a.r2", sample.Gang("y"), sample.GracePeriod(3600))
			w.gang(2, urgent, wholeNode, inOneRack)
			w.planned(counts{"a.r2": 2})
		},
		"priority comes first": func(w *world) {
			w.interleave("wx", 1, "w0", "x0")
			w.nodes(counts{"b": 2})
			w.fill("b", sample.Gang("y"), sample.Priority(1))
			w.gang(2, urgent, wholeNode)
			w.placed(counts{"a": 2}, "w0", "x0")
		},
		"and budgets before that": func(w *world) {
			w.interleave("wx", 1, "w0", "x0")
			w.nodes(counts{"b": 2})
			w.fill("b", sample.Gang("y"), w.budget("y", 0))
			w.gang(2, urgent, wholeNode)
			w.placed(counts{"a": 2}, "w0", "x0")
		},
	}.run(t)
}
