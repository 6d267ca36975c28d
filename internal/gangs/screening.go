package gangs

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// Most gangs that wait lack more than the room that has just come free, and their counts say so without a plan.
// Screening asks those. So nobody waits for the plans of such gangs, however many there are.

// shortfall is the counts that ruled a gang out at its last plan. They are void once its makeup has changed.
type shortfall struct {
	*planner.Shortage
	of makeup
}

type makeup struct{ revision, routes, pending, finished int }

func (g *gang) makeup() makeup { return makeup{g.revision, g.routes, g.counts[pending], g.finished} }

func (g *gang) shortage() *planner.Shortage {
	if g.phase != waiting || g.short.of != g.makeup() {
		return nil
	}
	return g.short.Shortage
}

func (m *machine) isRuledOut(g *gang) bool { return g.seen == m.freed.count && g.shortage() != nil }

// fit is the nodes that hold a gang, by its counts. They are kept for its plan, which will nearly always take them.
type fit struct {
	nodes sets.Set[string]
	until time.Time
}

func (f fit) at(now time.Time) sets.Set[string] {
	if now.Before(f.until) {
		return f.nodes
	}
	return nil
}

// screening is one gang's look at the room that has come free.
type screening struct {
	gang     *gang
	shortage *planner.Shortage
	// gained are the nodes of the events that it has not seen, up to the count freed.
	gained []string
	freed  int
}

// mostScreened keeps one screening within a Slice. With more new nodes than that, the gang is left to its plan.
const mostScreened = 500

// toScreen returns the screenings that are due, the first in rank first.
func (m *machine) toScreen() (due []screening) {
	gained := map[int][]string{}
	for g := range m.active {
		if g.seen == m.freed.count || g.shortage() == nil {
			continue
		}
		if gained[g.seen] == nil {
			gained[g.seen] = []string{}
			for node, last := range m.freed.lastOn {
				if last.counted > g.seen {
					gained[g.seen] = append(gained[g.seen], node)
				}
			}
		}
		if len(gained[g.seen]) > mostScreened {
			g.short = shortfall{}
			continue
		}
		due = append(due, screening{g, g.shortage(), gained[g.seen], m.freed.count})
	}
	slices.SortFunc(due, func(a, b screening) int { return a.gang.rank().compare(b.gang.rank()) })
	return due
}

// screened takes what the Shortage has said.
func (m *machine) screened(s screening, lasts bool, fitsOn []string) {
	switch g := s.gang; {
	case g.shortage() != s.shortage: // It has been planned, or has changed, meanwhile.
	case lasts:
		g.seen = s.freed
		m.answer(g)
	case len(fitsOn) > 0:
		g.fit, g.nextRound = fit{sets.New(fitsOn...), m.clock.Now().Add(longestOffer)}, 0
		m.freed.kept.Insert(fitsOn...)
		fallthrough
	default:
		g.short = shortfall{}
		m.makeDue(g)
	}
}

// screen is called by the cycles and by the planner, whoever needs it first. What it leaves for lack of time stays on offer.
func (c *Coordinator) screen() {
	c.screening.Lock()
	defer c.screening.Unlock()
	c.mu.Lock()
	due := c.toScreen()
	c.mu.Unlock()
	if len(due) == 0 {
		return
	}
	census, began := planner.NewCensus(c.nodeNow), time.Now()
	var outcomes []func()
	for _, s := range due {
		lasts, fitsOn := s.shortage.Lasts(c.ctx, census, s.gained)
		if outcomes = append(outcomes, func() { c.screened(s, lasts, fitsOn) }); time.Since(began) > simulate.Slice {
			break
		}
	}
	c.do(func() {
		for _, tell := range outcomes {
			tell()
		}
	})
}
