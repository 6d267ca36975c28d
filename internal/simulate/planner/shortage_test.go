package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// empties takes all pods off some nodes, and returns those.
func (w *world) empties(names ...string) []string {
	for _, info := range w.Nodes() {
		if slices.Contains(names, info.Node().Name) {
			for _, pod := range slices.Clone(info.GetPods()) {
				w.RemovePod(pod.GetPod())
			}
		}
	}
	return names
}

func (w *world) ask(s *planner.Shortage, gained []string) (lasts bool, fitsOn []string) {
	nodes := w.Nodes()
	return s.Lasts(w.Context(), planner.NewCensus(func(name string) fwk.NodeInfo {
		if i := slices.IndexFunc(nodes, func(info fwk.NodeInfo) bool { return info.Node().Name == name }); i >= 0 {
			return nodes[i]
		}
		return nil
	}), gained)
}

// follows returns a check of what the gang's Shortage says: "short", "over", or the nodes that it fits on.
func (w *world) follows() func(gained []string, want string) {
	w.Helper()
	s := w.plan().Shortage
	if s == nil {
		w.Fatal("the counts do not rule the gang out")
	}
	return func(gained []string, want string) {
		w.Helper()
		got := "over"
		if lasts, fitsOn := w.ask(s, gained); lasts {
			got = "short"
		} else if len(fitsOn) > 0 {
			got = strings.Join(fitsOn, " ")
		}
		w.equal(fmt.Sprint("after room on ", gained), got, want)
	}
}

func TestWhetherAShortageLasts(t *testing.T) {
	full := func(w *world, nodes counts, options ...sample.Option) { w.nodes(nodes); w.fill("", options...) }
	cases{
		"room adds up within a domain": func(w *world) {
			full(w, counts{"a.r1": 3, "a.r2": 3, "b.r1": 3, "a": 3})
			w.empties("a.r1.0")
			w.gang(3, wholeNode, inOneRack, sample.RequireZones("a"))
			says := w.follows()
			says(w.empties("a.r1.1", "a.r2.0", "a.r2.1", "b.r1.0", "a.0", "a.1", "a.2", "gone"), "short")
			says([]string{"a.r1.0", "a.r1.1"}, "short")
			says(w.empties("a.r1.2"), "a.r1.0 a.r1.1 a.r1.2")
		},
		"room that has been taken, or has left the domain, does not count": func(w *world) {
			full(w, counts{"a.r1": 4})
			w.empties("a.r1.0")
			w.gang(2, wholeNode, inOneRack)
			says := w.follows()
			w.runs("", "a.r1.0", asks("cpu=1"))
			says(w.empties("a.r1.1"), "short")
			moved := newNode("a.r1.1")
			w.RemoveNode(moved)
			moved.Labels[sample.Rack] = "r2"
			w.AddNode(moved)
			says(w.empties("a.r1.1", "a.r1.2"), "short")
			says(w.empties("a.r1.3"), "a.r1.2 a.r1.3")
		},
		"a new node may open a new domain": func(w *world) {
			full(w, counts{"a.r1": 1})
			w.gang(2, asks("cpu=2"), inOneRack)
			says := w.follows()
			w.node("a.r2.0")
			says([]string{"a.r2.0"}, "a.r2.0")
		},
		"a rack counts without its zone": func(w *world) {
			full(w, counts{"a.r1": 1, "-.r2": 1})
			w.gang(1, wholeNode, inRackOrInZone)
			w.follows()(w.empties("-.r2.0"), "-.r2.0")
		},
		"a gang that has started stays in its domain": func(w *world) {
			full(w, counts{"a.r1": 2, "a.r2": 1})
			w.bound("a.r1.0", inOneRack)
			w.gang(1, wholeNode, inOneRack)
			says := w.follows()
			says(w.empties("a.r2.0"), "short")
			says(w.empties("a.r1.1"), "a.r1.1")
		},
		"lower pods count as room for a gang that may preempt": func(w *world) {
			w.nodes(counts{"a": 1, "b": 1})
			w.fill("a")
			w.fill("b", urgent)
			w.gang(2, wholeNode, urgent)
			w.follows()(w.empties("b.0"), "a.0 b.0")
		},
		"a kind that fits anywhere is not remembered for every node": func(w *world) {
			w.nodes(counts{"a": 1100})
			w.gang(1, asks("cpu=1"))
			w.gang(1, asks("gpu=1"))
			says := w.follows()
			says([]string{"a.999"}, "short")
			w.node("b.0", "gpu=1", "cpu=0")
			w.fill("a.0")
			says([]string{"b.0"}, "over")
		},
		"counts promise nothing where other filters have a say": func(w *world) {
			full(w, counts{"a": 2})
			w.gang(2, wholeNode, sample.Shuns(sample.Zone, ourGang))
			says := w.follows()
			says(w.empties("a.0"), "short")
			says(w.empties("a.1"), "over")
			w.equal("the shortage with both nodes free", w.plan().Shortage, (*planner.Shortage)(nil))
		},
		"too many nodes to remember": func(w *world) {
			w.nodes(counts{"a": 1100})
			w.gang(2, wholeNode, sample.PackBy(v1.LabelHostname))
			w.equal("the shortage", w.plan().Shortage, (*planner.Shortage)(nil))
		},
	}.run(t)
}

func TestTheCountsAgreeWithThePlanner(t *testing.T) {
	t.Parallel()
	s, ruledOut, promised := plugintest.New(t, ""), 0, 0
	for seed := range *clusters {
		w, r := newWorld(t, s), sample.NewRandom(seed)
		p := newPuzzle(w, r, sample.All([]sample.Option{sample.All(), inOneRack, inRackOrInZone, inOneZone}[seed%4], sample.Priority(int32(seed%3*50))))
		w.Spec.MinMember -= r.IntN(min(2, len(w.members)))
		for _, node := range p.nodes {
			w.runs("", node.name, asks(fmt.Sprint("cpu=", r.IntN(9))), urgent)
		}
		for shortage, step := w.planOnce().Shortage, 0; shortage != nil && step < 8; step++ {
			w.runs("", p.nodes[r.IntN(len(p.nodes))].name, asks(fmt.Sprint("cpu=", r.IntN(3))), urgent)
			lasts, fitsOn := w.ask(shortage, w.empties(p.nodes[r.IntN(len(p.nodes))].name))
			plan := w.planOnce().Plan
			if lasts && plan != nil || len(fitsOn) > 0 && plan == nil {
				t.Errorf("seed %d, step %d: it is ruled out: %t; it fits on %v; its plan is %+v", seed, step, lasts, fitsOn, plan)
			}
			count(&ruledOut, lasts)
			if count(&promised, len(fitsOn) > 0); !lasts {
				break
			}
		}
		w.empty()
	}
	if t.Logf("The counts ruled a gang out %d times, and found it room %d times.", ruledOut, promised); ruledOut < *clusters/4 || promised < *clusters/20 {
		t.Error("too few to show anything")
	}
}
