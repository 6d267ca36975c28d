package gangs

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// hold makes plan the gang's, and keeps no other room than its own and that of besides.
func (m *machine) hold(g *gang, plan *planner.Plan, besides ...planner.Seat) {
	seats := make(map[types.UID]planner.Seat, len(plan.Seats))
	for _, seat := range plan.Seats {
		seats[seat.Pod.UID] = seat
	}
	g.inPlan = sets.KeySet(seats)
	for _, seat := range besides {
		seats[seat.Pod.UID] = seat
	}
	m.dropHolds(g, func(old planner.Seat) bool { return seats[old.Pod.UID].Node != old.Node })
	for uid, seat := range seats {
		if _, held := g.held[uid]; !held {
			m.holds.Hold(seat.Pod, seat.Node)
			// The hold takes the place of a nomination.
			if nominated := g.members[uid].pod.Status.NominatedNodeName; nominated != seat.Node {
				m.roomFreed(nominated)
			}
		}
	}
	if !plan.Same {
		g.stopEvicting()
	}
	g.plan, g.held = plan, seats
}

// leftOver returns the held room that a gang still needs after a plan for only some of the members that it lacks, as when
// its victims end one by one. A member whose node the plan gives to a sibling keeps the sibling's instead.
func (g *gang) leftOver(plan *planner.Plan) (seats []planner.Seat) {
	if len(plan.Seats) >= g.lacking() {
		return nil
	}
	room, others := map[string]int{}, maps.Clone(g.held)
	for _, seat := range g.held {
		room[seat.Node]++
	}
	for _, seat := range plan.Seats {
		room[seat.Node]--
		delete(others, seat.Pod.UID)
	}
	var displaced []*v1.Pod
	for _, uid := range slices.Sorted(maps.Keys(others)) {
		if seat := others[uid]; room[seat.Node] > 0 {
			seats = append(seats, seat)
			room[seat.Node]--
		} else {
			displaced = append(displaced, seat.Pod)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(room)) {
		for ; room[node] > 0 && len(displaced) > 0; room[node]-- {
			seats, displaced = append(seats, planner.Seat{Pod: displaced[0], Node: node}), displaced[1:]
		}
	}
	return seats
}

func (m *machine) holdOne(g *gang, mem *member) {
	if g.held == nil {
		g.held = map[types.UID]planner.Seat{}
	}
	g.held[mem.pod.UID] = planner.Seat{Pod: mem.pod, Node: mem.node}
	m.holds.Hold(mem.pod, mem.node)
}

func (m *machine) dropHold(g *gang, uid types.UID) {
	if seat, held := g.held[uid]; held {
		delete(g.held, uid)
		m.holds.Drop(uid)
		m.roomFreed(seat.Node)
		m.effects.freed = append(m.effects.freed, onNode(seat.Pod, seat.Node))
	}
}

func (m *machine) dropHolds(g *gang, which func(planner.Seat) bool) {
	for uid, seat := range g.held {
		if which(seat) {
			m.dropHold(g, uid)
		}
	}
}

// mayRestOnRoom reports whether a gang keeps its room while it backs off. It must have started, or have
// evicted for it. One that fails for longer than its time-out cannot use the room.
func (g *gang) mayRestOnRoom() bool {
	return (g.placed() > 0 || g.evicted) && g.failedAt.Sub(g.failingSince) < g.spec.Timeout
}

// yield gives up the room of a gang that fails to take it.
func (m *machine) yield(g *gang) {
	m.giveUp(g, "its members could not take the room that its last ones freed")
	for _, mem := range g.members {
		// A nomination keeps room too, and only the member's own cycle ends it.
		if mem.standing == pending && mem.pod.Status.NominatedNodeName != "" && g.reason == nil {
			m.say(g, g.name.Refusal("is backing off, because its members could not take their nodes"))
		}
	}
}
