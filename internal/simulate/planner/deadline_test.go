package planner_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// countdown is a context whose time passes in calls of Err, so that a test can end it at any point of a plan.
type countdown struct {
	context.Context
	hurried bool
	left    atomic.Int64
	done    chan struct{}
}

func (c *countdown) Deadline() (time.Time, bool) { return time.Unix(1, 0), c.hurried }
func (c *countdown) Done() <-chan struct{}       { return c.done }

func (c *countdown) Err() error {
	left := c.left.Add(-1)
	if left == 0 {
		close(c.done)
	}
	if left <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func (w *world) limitedContext() context.Context {
	if !w.hurried && w.stepLimit == 0 {
		return w.Context()
	}
	c := &countdown{Context: context.Background(), hurried: w.hurried, done: make(chan struct{})}
	if c.left.Store(int64(w.stepLimit)); w.stepLimit == 0 {
		c.left.Store(1 << 62)
	}
	return c
}

// firstOutcome raises the time limit step by step, until the planner has an answer.
func (w *world) firstOutcome() planner.Outcome {
	for w.stepLimit = 1; ; w.stepLimit++ {
		if outcome := w.plan(); outcome.Plan != nil || !outcome.Gap.TimedOut {
			return outcome
		}
	}
}

func TestAtTheDeadlineThePlannerReturnsWhatItHas(t *testing.T) {
	cases{
		"nothing, and it says so": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(2, wholeNode)
			w.stepLimit = 1
			w.equal("timed out", w.waits("the time limit ended the search").TimedOut, true)
		},
		"the required members, without the others": func(w *world) {
			w.nodes(counts{"a": 5})
			w.gang(5, wholeNode)
			w.Spec.MinMember = 2
			w.equal("members", len(w.firstOutcome().Plan.Assignments), 2)
		},
		"a rack with more victims than the best": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 2})
			w.fill("a.r1")
			w.fill("a.r2.0")
			w.gang(2, wholeNode, urgent, inOneRack)
			w.equal("victims", len(w.firstOutcome().Plan.Victims), 2)
		},
		"but none that violates a budget, while another rack may keep it": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 2})
			w.fill("a.r1", w.budget("web", 0))
			w.fill("a.r2", sample.Priority(50))
			w.gang(2, wholeNode, urgent, inOneRack)
			w.equal("rack", strings.HasPrefix(w.firstOutcome().Plan.Assignments[0].Node, "a.r2"), true)
		},
		"that the gang does not fit, without the cause": func(w *world) {
			w.nodes(counts{"a": 4})
			w.gang(5, wholeNode)
			w.equal("it says so", strings.Contains(w.firstOutcome().Gap.Reason.Error(), "does not fit, and the time limit"), true)
		},
	}.run(t)
}

func TestAPlanInAHurry(t *testing.T) {
	cases{
		"tries the zones before the racks": func(w *world) {
			w.nodes(counts{"a.r1": 1, "a.r2": 1, "b.r3": 3})
			w.gang(2, wholeNode, inRackOrInZone)
			w.placed(counts{"b.r3": 2})
			w.hurried = true
			w.placed(counts{"a.r1": 1, "a.r2": 1})
		},
		"still finds a rack that is in no zone": func(w *world) {
			w.nodes(counts{"a.r1": 1, "-.r2": 2})
			w.gang(2, wholeNode, inRackOrInZone)
			w.hurried = true
			w.placed(counts{"-.r2": 2})
		},
		"keeps the budgets": func(w *world) {
			w.nodes(counts{"a": 3, "b": 3})
			w.fill("a", w.budget("web", 1))
			w.fill("b", sample.Priority(50))
			w.gang(3, wholeNode, urgent)
			w.hurried = true
			w.planned(counts{"a": 1, "b": 2})
		},
	}.run(t)
}

func TestNoDeadlineLeadsToAWrongAnswer(t *testing.T) {
	t.Parallel()
	s := plugintest.New(t, "")
	for seed := range *clusters / 10 {
		w := newWorld(t, s)
		p := newPuzzle(w, sample.NewRandom(seed), sample.All(inRackOrInZone, urgent))
		w.hurried = seed%2 == 1
		unlimited := w.plan().Plan
		for w.stepLimit = 1; w.stepLimit < 1000; w.stepLimit += 1 + w.stepLimit/20 {
			switch outcome := w.plan(); {
			case outcome.Plan == nil && !outcome.Gap.TimedOut && unlimited != nil:
				t.Errorf("seed %d, %d steps: the gang fits, but is told: %v", seed, w.stepLimit, outcome.Gap.Reason)
			case outcome.Plan != nil && (!p.admits(w, outcome.Plan.Assignments, outcome.Plan.Victims) || !within(zoneOf, outcome.Plan)):
				t.Errorf("seed %d, %d steps: the plan is invalid: %+v", seed, w.stepLimit, p)
			case outcome.Plan != nil && len(outcome.Plan.Victims) > 0 && unlimited != nil && len(unlimited.Victims) == 0:
				t.Errorf("seed %d, %d steps: the plan evicts, though there is room", seed, w.stepLimit)
			}
		}
		w.empty()
	}
}
