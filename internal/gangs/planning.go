package gangs

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Plans in vain get a fifth of the planner's time, and one gang's a fiftieth. A gang may run ahead of its share
// by allowance, so that it is only ever held back while the cluster keeps changing and its plans are dear.
const (
	shareOfAll   = 5
	leastSharers = 10
	allowance    = time.Minute
)

// lookAgain is how soon a gang that evicts checks its plan when a pod has come. Most come to other nodes, so it does not hurry.
const lookAgain = time.Second

// change is what has happened to the cluster.
type change int

const (
	// podCame can help only a gang with pod affinity or a hard spread.
	podCame change = iota
	podWent
	// otherChange may also change why a gang does not fit.
	otherChange
)

func (m *machine) clusterChanged(what change) {
	for g := range m.active {
		g.doubted = g.doubted || what == otherChange
		if g.isPlanned() && (what != podCame || g.rank().sociable) {
			g.changes++
			m.makeDue(g)
		} else if soon := m.clock.Now().Add(lookAgain); g.phase == evicting && (g.recheck.IsZero() || soon.Before(g.recheck)) {
			g.recheck = soon
		}
	}
}

// reroute follows a change to where a gang's members may go.
func (m *machine) reroute(g *gang) {
	g.doubted = true
	g.changes++
	g.routes++
	m.makeDue(g)
}

// plannable is when the gang has rested, and is within its share of the planner's time.
func (g *gang) plannable() time.Time {
	if within := g.withinShare(); within.After(g.rests) && !g.excused {
		return within
	}
	return g.rests
}

func (g *gang) withinShare() time.Time { return g.busyUntil.Add(-allowance) }

func (g *gang) isPlanned() bool { return g.phase == waiting || g.phase == evicting }

func (m *machine) makeDue(g *gang) {
	if g.isPlanned() && g.due.IsZero() {
		g.due = m.clock.Now()
	}
}

// first returns the gang that is to be planned next, or nil.
func (m *machine) first() (first *gang) {
	now := m.clock.Now()
	for g := range m.active {
		due := g.isPlanned() && !g.due.IsZero() && (g.deferred.IsZero() || g.jostled) && g.counts[leaving] == 0
		if due && !now.Before(g.plannable()) && !m.hasHadItsTurn(g) && !m.stopping && (first == nil || m.isPlannedBefore(g, first)) {
			first = g
		}
	}
	return first
}

func (m *machine) isPlannedBefore(g, other *gang) bool {
	if own, others := m.urgency(g), m.urgency(other); own != others {
		return own > others
	}
	return g.rank().before(other.rank())
}

// urgency comes before rank. A gang that is ruled out is planned only for its reason's sake, and one that keeps room may leave that idle.
func (m *machine) urgency(g *gang) int {
	switch {
	case m.isRuledOut(g):
		return -1
	case len(g.fit.nodes) > 0 && m.awaited[g] != nil && m.isBehind():
		return 1
	}
	return 0
}

// job is one plan that is under way.
type job struct {
	planner.Request
	gang     *gang
	revision int
	makeup   makeup
	rank     rank
	began    time.Time
	// contested is set if a plain pod that comes before the gang has yet to see the cluster as the plan did.
	contested bool
	// deferring are the members of later gangs, whose holds give way to this one.
	deferring sets.Set[types.UID]
	// freed is the count of freedRoom that its snapshot is sure to hold.
	freed int
	// unprepared are the members that have not been in a plan before.
	unprepared []*v1.Pod
	// evicted is set if the gang has evicted for its kept plan.
	evicted bool
	// takenBy names another scheduler that has put a pod into that room since.
	takenBy string
}

// begin is told that a gang is being planned on a snapshot that is sure to hold so many of its changes. If it has had more, it stays due.
func (m *machine) begin(g *gang, changes, freed int) *job {
	now, current := m.clock.Now(), changes == g.changes
	if g.doubted {
		g.known, g.doubted = "", !current
	}
	j := &job{gang: g, revision: g.revision, makeup: g.makeup(), rank: g.rank(), began: now, evicted: g.evicted, freed: freed, deferring: m.deferringTo(g.rank()), Request: planner.Request{
		Name: g.name, Spec: g.spec, Bound: g.placedPods(), Finished: g.finished, Kept: g.plan, Known: g.known,
		// A plan that no longer holds may be mended with more victims once. Otherwise there would be no end to them.
		Spares: now.Before(g.pause) || g.amended,
	}}
	for _, mem := range g.waitingMembers() {
		if j.Pending = append(j.Pending, mem.planned); !mem.prepared {
			j.unprepared, mem.prepared = append(j.unprepared, mem.pod), true
		}
	}
	for _, other := range m.gangs {
		if len(other.spec.MinResources) > 0 && other != g && other.placed() > 0 && now.Before(other.admitted.Add(other.spec.Timeout)) {
			j.Expected = append(j.Expected, planner.Expectation{MinResources: other.spec.MinResources, Bound: other.placedPods()})
		}
	}
	if current {
		g.due, g.jostled = time.Time{}, false
	}
	return j
}

// planned takes a job's outcome, and how long it took.
func (m *machine) planned(j *job, outcome planner.Outcome, took time.Duration) {
	g, plan := j.gang, outcome.Plan
	if j.revision != g.revision || !g.isPlanned() || g.counts[leaving] > 0 {
		m.makeDue(g)
		return
	}
	if len(g.fit.nodes) > 0 { // Should it defer, it holds only its seats.
		m.answer(g)
	}
	g.short, g.fit = shortfall{outcome.Shortage, j.makeup}, fit{}
	if plan != nil && (plan.Same && !g.deferred.IsZero() || !plan.Same && m.defers(j, plan)) {
		return
	}
	g.deferred, g.found = time.Time{}, 0
	switch m.endOffer(j); {
	case plan == nil:
		metrics.GangRounds.WithLabelValues("no_room").Inc()
		m.missed(j, outcome)
		m.charge(g, took)
	case len(plan.Victims) == 0:
		m.seat(g, plan)
	case plan.Stale && !plan.Same:
		m.hold(g, plan)
		m.makeDue(g)
	default:
		if plan.Same && g.phase == evicting {
			m.charge(g, took)
		}
		m.evict(g, plan)
	}
}

func (m *machine) missed(j *job, outcome planner.Outcome) {
	g, gap, cause := j.gang, outcome.Gap, "the room that its last ones freed was lost"
	if j.takenBy != "" {
		metrics.PreemptionsLost.WithLabelValues().Inc()
		cause = "another scheduler, " + message.Quote(j.takenBy) + ", took the room that was freed"
	}
	m.giveUp(g, cause)
	m.enter(g, waiting)
	// The pause may have ended during the plan. Then this makes it due at once.
	if g.recheck = outcome.Changes; (j.Spares || g.pause.After(m.clock.Now())) && (g.recheck.IsZero() || g.pause.Before(g.recheck)) {
		g.recheck = g.pause
	}
	switch g.known = gap.Brief; {
	case gap.Spared:
		m.say(g, g.name.Refusal(fmt.Sprintf("fits only with preemption, and is backing off until %s, because %s", g.pause.UTC().Format(time.RFC3339), g.pauseCause)))
	case gap.Reason != nil:
		m.say(g, gap.Reason)
	}
}

// planFailed follows an error in place of an outcome.
func (m *machine) planFailed(j *job, err error) {
	if g := j.gang; g.isPlanned() {
		m.backOff(g)
		if g.phase == waiting { // One that evicts has a plan still, and would not hear of it again.
			m.say(g, g.name.Refusal("could not be planned: "+message.Clip(err.Error(), 500)))
		}
		g.known = ""
		m.makeDue(g)
		m.settle(g)
	}
}

func (m *machine) charge(g *gang, took time.Duration) {
	now := m.clock.Now()
	ahead := max(g.busyUntil.Sub(now), 0) + took*time.Duration(shareOfAll*max(len(m.active), leastSharers))
	g.busyUntil = now.Add(min(ahead, allowance+upstream.DefaultBackoff.Max))
	g.excused, g.nextRound = false, m.round+1
}

// holdsBack reports whether a pod goes by its gang's rank, and not by its own.
func (m *machine) holdsBack(pod *v1.Pod) bool {
	g, _ := m.find(pod.UID)
	return g != nil && g.phase != running
}
