package gangs

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// defers reports whether those who come first have yet to be offered the room of a new plan. A plan that still holds
// afterwards is carried out, since a cluster that keeps changing always has someone who has not seen the latest.
// Meanwhile the other new room stays on offer to the gang, in case they take this.
func (m *machine) defers(j *job, plan *planner.Plan) bool {
	g, ahead := j.gang, m.aheadOf(j.rank, plan)
	// One that has evicted keeps the room of its victims instead. So its next plan is new too.
	if waitsOnOldRoom := g.evicted && len(ahead) > 0 && g.found == 0; !waitsOnOldRoom {
		if m.displaceDeferring(j, plan); g.evicted || !j.contested && len(ahead) == 0 {
			return false
		}
		m.hold(g, plan, g.leftOver(plan)...)
	}
	g.deferred, g.ahead, g.found = j.began, ahead, m.freed.count
	return true
}

// displaceDeferring ends the plans of later gangs that hold room on this plan's nodes. They would keep its members from their seats.
func (m *machine) displaceDeferring(j *job, plan *planner.Plan) {
	if len(j.deferring) == 0 {
		return
	}
	taken := sets.New[string]()
	for _, seat := range plan.Seats {
		taken.Insert(seat.Node)
	}
	for uid := range j.deferring {
		if other := m.gangOf[uid]; other != nil && taken.Has(other.held[uid].Node) {
			m.dropPlan(other)
			m.enter(other, waiting)
			m.makeDue(other)
		}
	}
}

// resume follows the last attempt of those to whom a gang has deferred.
func (m *machine) resume(g *gang) {
	g.deferred = time.Time{}
	m.makeDue(g)
}

// deferringTo returns the members whose room is held only against those who come after their gang, which this rank does not.
func (m *machine) deferringTo(own rank) (members sets.Set[types.UID]) {
	for g := range m.active {
		if !g.deferred.IsZero() && !g.evicted && own.before(g.rank()) {
			members = members.Union(g.inPlan)
		}
	}
	return members
}

// aheadOf returns the gangs that come before a rank, and have not seen one of a plan's nodes as it is, or may be about to take its volumes or devices.
// Whether those suit them is not asked, since the simulation has the plan's members there.
func (m *machine) aheadOf(own rank, plan *planner.Plan) []*gang {
	ahead := slices.DeleteFunc(m.offeredBefore(own), func(g *gang) bool {
		return !slices.ContainsFunc(plan.Seats, func(seat planner.Seat) bool { return m.isNewTo(g, seat.Node) })
	})
	if plan.UsesClaims {
		ahead = append(ahead, m.takingSupplyBefore(own)...)
	}
	return ahead
}

// awaitsGangs reports whether one of those that a gang has deferred to has yet to be planned. Ranks may change, so they are compared anew.
func (m *machine) awaitsGangs(g *gang) bool {
	// One that is edited during every plan would never be.
	overdue := m.clock.Since(g.deferred) >= longestOffer
	g.ahead = slices.DeleteFunc(g.ahead, func(other *gang) bool {
		isDone := (other.seen >= g.found || !other.seeksRoom(m.clock.Now())) && !other.takesSupply()
		return overdue || isDone || !other.rank().before(g.rank())
	})
	for _, other := range g.ahead {
		m.await(other)
	}
	return len(g.ahead) > 0
}

// nodeTaken follows any pod that has been given a node. A gang that defers there may need other room now, before later pods take that.
func (m *machine) nodeTaken(node string) {
	for g := range m.active {
		if g.deferred.IsZero() || g.evicted {
			continue
		}
		for _, seat := range g.held {
			if seat.Node == node {
				g.jostled = true
				g.changes++
				m.makeDue(g)
				break
			}
		}
	}
}
