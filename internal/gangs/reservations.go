package gangs

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// reserve makes plan the gang's, and keeps no other room for its members than the plan's and that of besides.
func (m *machine) reserve(g *gang, plan *planner.Plan, besides ...planner.Assignment) {
	wanted := make(map[types.UID]planner.Assignment, len(plan.Assignments))
	for _, assignment := range plan.Assignments {
		wanted[assignment.Pod.UID] = assignment
		m.fillVacancy(g, assignment.Node)
	}
	g.inPlan = sets.KeySet(wanted)
	for _, assignment := range besides {
		wanted[assignment.Pod.UID] = assignment
	}
	m.dropReservations(g, func(old planner.Assignment) bool { return wanted[old.Pod.UID].Node != old.Node })
	for _, assignment := range wanted {
		if _, reserved := g.reserved[assignment.Pod.UID]; !reserved {
			m.reservations.Reserve(assignment.Pod, assignment.Node)
		}
	}
	if !plan.Same {
		g.stopEvicting()
	}
	g.plan, g.reserved = plan, wanted
}

// leftOver returns the reserved room that a gang still needs after a plan for only some of the members that it lacks, as when
// its victims end one by one. A member whose node the plan gives to a sibling keeps the sibling's instead.
func (g *gang) leftOver(plan *planner.Plan) (kept []planner.Assignment) {
	if len(plan.Assignments) >= g.lacking() {
		return nil
	}
	room, others := map[string]int{}, maps.Clone(g.reserved)
	for _, assignment := range g.reserved {
		room[assignment.Node]++
	}
	for _, assignment := range plan.Assignments {
		room[assignment.Node]--
		delete(others, assignment.Pod.UID)
	}
	var displaced []*v1.Pod
	for _, uid := range slices.Sorted(maps.Keys(others)) {
		if assignment := others[uid]; room[assignment.Node] > 0 {
			kept = append(kept, assignment)
			room[assignment.Node]--
		} else {
			displaced = append(displaced, assignment.Pod)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(room)) {
		for ; room[node] > 0 && len(displaced) > 0; room[node]-- {
			kept, displaced = append(kept, planner.Assignment{Pod: displaced[0], Node: node}), displaced[1:]
		}
	}
	return kept
}

func (m *machine) reserveOne(g *gang, mem *member) {
	if g.reserved == nil {
		g.reserved = map[types.UID]planner.Assignment{}
	}
	g.reserved[mem.pod.UID] = planner.Assignment{Pod: mem.pod, Node: mem.node}
	m.reservations.Reserve(mem.pod, mem.node)
}

func (m *machine) dropReservation(g *gang, uid types.UID) {
	if assignment, reserved := g.reserved[uid]; reserved {
		delete(g.reserved, uid)
		m.reservations.Drop(uid)
		m.effects.freed = append(m.effects.freed, onNode(assignment.Pod, assignment.Node))
	}
}

func (m *machine) dropReservations(g *gang, which func(planner.Assignment) bool) {
	for uid, assignment := range g.reserved {
		if which(assignment) {
			m.dropReservation(g, uid)
		}
	}
}

// keepsRoomInBackoff reports whether a gang keeps its room while it backs off. It must have started, or have
// evicted for it. One that fails for longer than its time-out cannot use the room.
func (g *gang) keepsRoomInBackoff() bool {
	return (g.placed() > 0 || g.evicted) && g.failedAt.Sub(g.failingSince) < g.spec.Timeout
}

// yield gives up the room of a gang that fails to take it.
func (m *machine) yield(g *gang) {
	m.giveUp(g, "its members could not take the room that its last ones freed")
	for _, mem := range g.members {
		// A nomination keeps room too, and only the member's own cycle ends it.
		if mem.status == pending && mem.pod.Status.NominatedNodeName != "" && g.reason == nil {
			m.say(g, g.name.Refusal("is backing off, because its members could not take their nodes"))
		}
	}
}
