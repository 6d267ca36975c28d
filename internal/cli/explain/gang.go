package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// maxPlans bounds the work for one gang. Each plan places as many members as fit, so few gangs need more than two.
const maxPlans = 8

// placesOneByOne reports whether the waiting members are placed like any pod: the gang has its minimum, and they have no pack-by.
func (g *gang) placesOneByOne() bool { return g.refusal == nil && !g.packs && g.Lacking() <= 0 }

// plansGang reports whether the pod gets its node from its gang's plan.
func (e *explainer) plansGang() bool {
	return e.gang != nil && e.gang.unknown == nil && e.joinsGang(e.Pod) && !e.gang.placesOneByOne()
}

// describeGang replaces the result for the pod alone with the planner's result for the whole gang.
func (e *explainer) describeGang(ctx context.Context) {
	const check = "whether the pod's gang is complete, and fits as a whole"
	g := e.gang
	if g == nil || !e.sees(check, g.unknown) {
		return
	} else if !e.joinsGang(e.Pod) {
		e.skip(check)
		return
	}
	out := &Gang{
		Name: g.Name.Name, APIGroup: podgroups.Resource(g.Name.Native).Group,
		MinMember: g.Spec.MinMember, Waiting: len(g.waiting), Bound: len(g.Bound), Succeeded: g.Finished, OneByOne: g.placesOneByOne(),
	}
	if e.out.Gang = out; out.OneByOne {
		return
	}
	e.out.NotChecked = slices.DeleteFunc(e.out.NotChecked, func(line string) bool { return strings.HasPrefix(line, otherReplicas) })
	e.skip(slices.Concat(g.unchecked, g.memberUnchecked)...)
	e.out.Candidates = nil
	noVictims := &Preemption{WhyNot: "the gang may evict no pods that would make room for it"}
	switch own := e.assignment(ctx); {
	case g.refusal != nil:
		out.Reason, e.out.Preemption = g.refusal.Error(), &Preemption{WhyNot: "a gang evicts only for a complete plan"}
	case own.plan != nil:
		if out.Plan = own.plan.show(); len(own.plan.Victims) > 0 {
			e.setPreemption(&Preemption{Helps: true, Node: own.node, Victims: own.plan.Victims})
		} else {
			e.out.Candidates = []string{own.node}
		}
		e.out.Values = e.valuesOn(e.nodesNamed(own.node))
	case len(g.plans) > 0 && g.gap == nil:
		out.Plan, out.Reason = g.plans[0].show(), g.Name.Refusal("has a plan without this pod, which is tried once the others are bound").Error()
		e.out.Preemption = &Preemption{WhyNot: "the gang's other members come first"}
	case len(g.plans) > 0:
		out.Plan, out.Reason = g.plans[0].show(), g.Name.Refusal("has a plan without this pod, and no room for it after that").Error()
		e.setPreemption(noVictims)
	case g.gap != nil:
		if out.Reason = g.gap.Reason.Error(); g.gap.Needed > 0 {
			out.Gap = &GangGap{Domain: g.gap.Domain, Room: g.gap.Room, Needed: g.gap.Needed}
		}
		e.setPreemption(noVictims)
	}
}

// show returns the plan for one explanation. Only the first lists the members, or the report would be quadratic in size.
func (plan *GangPlan) show() *GangPlan {
	shown := *plan
	plan.Members = nil
	return &shown
}

// assignment plans the gang, and then the members left over, as the scheduler does, until this pod is assigned a node.
// It stops at a plan with victims, because the cluster will have changed by the time that they have terminated.
func (e *explainer) assignment(ctx context.Context) assignment {
	g, evicts := e.gang, func(plan *GangPlan) bool { return len(plan.Victims) > 0 }
	for g.assignments[e.Pod.UID].plan == nil && e.failure == nil && g.refusal == nil && g.gap == nil && len(g.plans) < maxPlans && !slices.ContainsFunc(g.plans, evicts) {
		e.inSimulation(ctx, g.replaced, func(sim *simulate.Simulation) error { return g.planNext(ctx, sim) })
	}
	return g.assignments[e.Pod.UID]
}

// planNext plans the members that have no assignment yet, as if the members of the earlier plans were bound.
func (g *gang) planNext(ctx context.Context, sim *simulate.Simulation) error {
	request := g.Request
	request.Bound = slices.Clone(g.Bound)
	for _, member := range g.waiting {
		if sim.IgnoreNomination(member.Pod.UID); g.assignments[member.Pod.UID].plan == nil {
			request.Pending = append(request.Pending, planner.NewMember(member.simulated))
		}
	}
	for _, earlier := range g.assigned {
		placed, refusal, err := sim.Assign(ctx, earlier.Pod, cycle.Limits{InOrder: []string{earlier.Node}})
		if err != nil {
			return err
		} else if refusal != nil {
			return fmt.Errorf("member %s is refused its place in the plan: %w", message.Quote(earlier.Pod.Name), refusal)
		}
		request.Bound = append(request.Bound, placed)
	}
	outcome, err := new(planner.Planner).Plan(ctx, sim, request)
	if g.gap = outcome.Gap; outcome.Plan == nil {
		return err
	}
	plan := &GangPlan{Domain: outcome.Plan.Domain, Size: len(outcome.Plan.Assignments), Follows: len(g.plans) > 0, Victims: qualifiedNames(outcome.Plan.Victims)}
	for _, planned := range outcome.Plan.Assignments {
		g.assignments[planned.Pod.UID], plan.Members = assignment{plan, planned.Node}, append(plan.Members, Member{planned.Pod.Name, planned.Node})
	}
	slices.SortFunc(plan.Members, func(a, b Member) int { return zones.CompareNames(a.Pod, b.Pod) })
	g.plans, g.assigned = append(g.plans, plan), append(g.assigned, outcome.Plan.Assignments...)
	return nil
}
