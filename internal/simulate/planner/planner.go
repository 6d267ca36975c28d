// Package planner finds a node for each member of a gang, on the simulator, before anything is held or evicted.
//
// Only the framework's filters say what fits. Sizes decide nothing but the order in which things are tried.
// Counts, which the local filters make, also rule domains out.
package planner

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// Request is a gang, and what it may do.
type Request struct {
	Name podgroups.Name
	Spec podgroups.Spec
	// Pending are the members that wait, the oldest first. Bound are those that have a node. Finished counts the succeeded ones of this run.
	Pending  []*Member
	Bound    []*v1.Pod
	Finished int
	// Kept is an earlier plan, which is taken again if it still holds.
	Kept *Plan
	// Spares keeps the gang from evicting anyone. It may still wait for pods that are ending.
	Spares bool
	// Expected is the room that other gangs' minResources speak for.
	Expected []Expectation
	// Known is the Brief of a gap that has been explained already.
	Known string
}

// Lacking is how many more members it takes to reach minMember.
func (r *Request) Lacking() int { return r.Spec.MinMember - len(r.Bound) - r.Finished }

// Outcome has a Plan or a Gap.
type Outcome struct {
	Plan *Plan
	Gap  *Gap
	// Shortage may come with a Gap.
	Shortage *Shortage
	// Changes is when the members' settings next widen by themselves, or zero.
	Changes time.Time
}

// Plan is a place for enough members.
type Plan struct {
	// Seats are in an order in which each member passes the filters.
	Seats []Seat
	// Domain says where they are, as in "example.com/rack r7". It is "" for the cluster.
	Domain string
	// Victims must be gone first. Those that have a deletion time are ending already.
	Victims []*v1.Pod
	// Residents are the pods that its nodes had when it was first made, if it has victims.
	Residents sets.Set[types.UID]
	// Same is set if it is the request's Kept.
	Same bool
	// Stale is set if other pods were placed while it was made. It must be made again before anyone is evicted for it.
	Stale bool
	// UsesSupply is set if members take volumes or devices, which no hold keeps for them.
	UsesSupply bool
	// within is what its nodes have to keep, to stay in its domain.
	within []scope.Match
}

// Seat is one member's node.
type Seat struct {
	Pod  *v1.Pod
	Node string
}

// Planner remembers the labels of each node, and the room on it, from one plan to the next. The zero value is ready for use, by one goroutine at a time.
type Planner struct {
	counts  map[string]nodeCounts
	columns map[string]*column
}

// Plan changes the simulation, which should serve nothing else afterwards.
func (p *Planner) Plan(ctx context.Context, sim *simulate.Simulation, request Request) (Outcome, error) {
	if len(request.Pending) == 0 {
		return Outcome{}, errors.New("the gang has no member that waits")
	}
	r := &run{Request: request, planner: p, sim: sim}

	// 1. What kinds of member are there, and which domains may they share?
	if gap, err := r.survey(ctx); gap != nil || err != nil {
		return Outcome{Gap: gap}, err
	}
	if r.Kept != nil && r.hasLeftItsDomain(r.Kept) {
		r.Kept = nil
	}
	// 2. Free room comes first, also for a gang that has evicted and waits.
	plan, err := r.inFreeRoom(ctx)
	// 3. Then the room of lower pods.
	if plan == nil && err == nil && r.preempts {
		plan, err = r.withVictims(ctx)
	}
	if err != nil {
		return Outcome{}, err
	}
	if plan != nil {
		plan.UsesSupply = slices.ContainsFunc(r.kinds, (*kind).usesSupply)
		if plan.Stale = sim.Stale(); len(plan.Victims) > 0 && plan.Residents == nil {
			plan.Residents = r.residents(plan)
		}
		return Outcome{Plan: plan}, nil
	}
	// 4. It does not fit. How near does it come?
	shortage := r.shortage(ctx)
	gap, err := r.explain(ctx)
	return Outcome{Gap: gap, Shortage: shortage, Changes: r.changes}, err
}

func (r *run) inFreeRoom(ctx context.Context) (*Plan, error) {
	if r.Kept != nil && r.mayHold(ctx, r.loosest.root, len(r.Kept.Seats), free) {
		if t, err := r.replay(ctx, r.Kept.Seats, nil); t != nil || err != nil {
			return t.kept(), err
		}
	}
	// All members together if they can be, else as many as must be.
	for _, goal := range slices.Compact([]int{r.want, r.need}) {
		for level := range r.levels {
			domains, err := r.candidates(ctx, level, goal, free)
			if err != nil {
				return nil, err
			}
			for _, d := range domains {
				if t, err := r.fill(ctx, d.domain, goal); t != nil || err != nil {
					return t.plan(), err
				}
			}
		}
	}
	return nil, nil
}
