package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// maxPlans bounds the work for one gang. Each plan places as many members as fit, so few gangs need more than two.
	maxPlans  = 8
	noVictims = "the gang may evict no pods that would make room for it"
)

// Gang describes the pod's PodGroup. Reason says why the pod gets no node, if it gets none.
type Gang struct {
	Name string `json:"name"`
	// APIGroup tells Kubernetes' own PodGroup from that of scheduler-plugins.
	APIGroup string `json:"apiGroup"`
	// MinMember and the counts of members are 0 if the PodGroup is missing or cannot be used.
	MinMember int `json:"minMember"`
	Waiting   int `json:"waiting"`
	Bound     int `json:"bound"`
	Succeeded int `json:"succeeded"`
	// OneByOne is set if the gang already has its minimum, so that further members are placed like any pod.
	OneByOne bool      `json:"oneByOne,omitempty"`
	Plan     *GangPlan `json:"plan,omitempty"`
	Gap      *GangGap  `json:"gap,omitempty"`
	Reason   string    `json:"reason,omitempty"`
}

// GangPlan assigns nodes to the members that would be bound together.
type GangPlan struct {
	// Domain is the topology domain of the plan, as a node label and its value. It is "" for the whole cluster.
	Domain string `json:"domain,omitempty"`
	// Size is the number of members in the plan. Members is filled in only the first time that a report shows the plan.
	Size    int    `json:"size"`
	Members []Seat `json:"members,omitempty"`
	// Follows is set if the scheduler makes this plan only after the members of an earlier plan are bound.
	Follows bool `json:"follows,omitempty"`
	// Victims are the pods to preempt, as namespace/name. They must be gone before the members are bound.
	Victims []string `json:"victims,omitempty"`
}

// Seat is the assignment of one member to a node.
type Seat struct {
	Pod  string `json:"pod"`
	Node string `json:"node"`
}

// GangGap says how many members have room, and how many need it, in the domain where the gang comes closest to fitting.
type GangGap struct {
	Domain string `json:"domain,omitempty"`
	Room   int    `json:"room"`
	Needed int    `json:"needed"`
}

func (g *gang) describe() *Gang {
	return &Gang{
		Name: g.name.Name, APIGroup: podgroups.Resource(g.name.Native).Group,
		MinMember: g.spec.MinMember, Waiting: len(g.pending), Bound: len(g.bound), Succeeded: g.finished, OneByOne: g.placesOneByOne(),
	}
}

// placesOneByOne reports whether the waiting members are placed like any pod: the gang has its minimum, and they have no pack-by.
func (g *gang) placesOneByOne() bool {
	return g.refusal == nil && !g.packs && len(g.bound)+g.finished >= g.spec.MinMember
}

// plansGang reports whether the pod gets its node from its gang's plan.
func (e *explainer) plansGang() bool {
	return e.gang != nil && e.gang.unknown == nil && e.joinsGang(e.Pod) && !e.gang.placesOneByOne()
}

// planGang replaces the result for the pod alone with the planner's result for the whole gang.
func (e *explainer) planGang(ctx context.Context) error {
	g := e.gang
	switch {
	case g == nil:
		return nil
	case g.unknown != nil:
		e.skip(gangCheck, g.unknown.Error())
		return nil
	case !e.joinsGang(e.Pod):
		e.Unchecked = append(e.Unchecked, gangCheck)
		return nil
	case g.placesOneByOne():
		e.out.Gang = g.describe()
		return nil
	case g.refusal == nil:
		if err := e.makePlans(ctx); err != nil {
			return err
		}
	}
	e.Unchecked = append(slices.DeleteFunc(e.Unchecked, func(line string) bool { return strings.HasPrefix(line, otherReplicas) }), g.unchecked...)
	e.out.Gang, e.fitsAlone = g.describe(), len(e.out.Candidates) > 0
	e.out.Candidates, e.out.Preemption = nil, nil
	switch own, assigned := g.assignments[e.Pod.UID]; {
	case g.refusal != nil:
		e.out.Gang.Reason = g.refusal.Error()
		e.out.Preemption = &Preemption{WhyNot: "a gang evicts only for a complete plan"}
	case assigned:
		e.describeAssignment(own)
	case len(g.plans) > 0:
		e.describePlan(g.plans[0])
		e.out.Gang.Reason = g.name.Refusal("has a plan without this pod, which is tried once the others are bound").Error()
		e.out.Preemption = &Preemption{WhyNot: "the gang's other members come first"}
		if g.gap != nil {
			e.out.Gang.Reason = g.name.Refusal("has a plan without this pod, and no room for it after that").Error()
			e.setPreemption(&Preemption{WhyNot: noVictims})
		}
	default:
		if e.out.Gang.Reason = g.gap.Reason.Error(); g.gap.Needed > 0 {
			e.out.Gang.Gap = &GangGap{Domain: g.gap.Domain, Room: g.gap.Room, Needed: g.gap.Needed}
		}
		e.setPreemption(&Preemption{WhyNot: noVictims})
	}
	return nil
}

// makePlans plans the gang, and then the members left over, as the scheduler does, until this pod is assigned a node.
// It stops at a plan with victims, because the cluster will have changed by the time that they have terminated.
func (e *explainer) makePlans(ctx context.Context) error {
	g := e.gang
	for g.assignments[e.Pod.UID].plan == nil && g.gap == nil && len(g.plans) < maxPlans && !slices.ContainsFunc(g.plans, evicts) {
		var outcome planner.Outcome
		if err := e.inSimulation(ctx, func(sim *simulate.Simulation) (err error) {
			outcome, err = e.nextPlan(ctx, sim)
			return err
		}); err != nil {
			return err
		}
		plan := outcome.Plan
		if g.gap = outcome.Gap; plan == nil {
			break
		}
		for _, planned := range plan.Seats {
			g.assignments[planned.Pod.UID] = assignment{plan, planned.Node}
		}
		g.plans = append(g.plans, plan)
	}
	return nil
}

func evicts(plan *planner.Plan) bool { return len(plan.Victims) > 0 }

// nextPlan plans the members that have no assignment yet, as if the members of the earlier plans were bound.
func (e *explainer) nextPlan(ctx context.Context, sim *simulate.Simulation) (planner.Outcome, error) {
	g := e.gang
	for _, pod := range g.replaced {
		if sim.IgnoreNomination(pod.UID); !e.replaces(pod) && e.hasNode(pod.Spec.NodeName) {
			if err := sim.RemovePod(ctx, pod); err != nil {
				return planner.Outcome{}, err
			}
		}
	}
	request := planner.Request{Name: g.name, Spec: g.spec, Bound: slices.Clone(g.bound), Finished: g.finished}
	for _, member := range g.pending {
		sim.IgnoreNomination(member.Pod.UID)
		if _, assigned := g.assignments[member.Pod.UID]; !assigned {
			request.Pending = append(request.Pending, planner.NewMember(member.simulated))
		}
	}
	for _, plan := range g.plans {
		for _, planned := range plan.Seats {
			placed, refusal, err := sim.Seat(ctx, planned.Pod, cycle.Limits{InOrder: []string{planned.Node}})
			if err == nil && refusal != nil {
				err = fmt.Errorf("member %s is refused its place in the plan: %w", message.Quote(planned.Pod.Name), refusal)
			}
			if err != nil {
				return planner.Outcome{}, err
			}
			request.Bound = append(request.Bound, placed)
		}
	}
	return new(planner.Planner).Plan(ctx, sim, request)
}

func (e *explainer) describePlan(plan *planner.Plan) {
	out := &GangPlan{Domain: plan.Domain, Size: len(plan.Seats), Follows: plan != e.gang.plans[0], Victims: qualifiedNames(plan.Victims)}
	// A plan's members are listed only once. Listed for each member, they would make the report quadratic in size.
	if e.out.Gang.Plan = out; !e.gang.listed.Has(plan) {
		e.gang.listed.Insert(plan)
		for _, planned := range plan.Seats {
			out.Members = append(out.Members, Seat{planned.Pod.Name, planned.Node})
		}
		slices.SortFunc(out.Members, func(a, b Seat) int { return zones.CompareNames(a.Pod, b.Pod) })
	}
}

func (e *explainer) describeAssignment(own assignment) {
	if e.describePlan(own.plan); evicts(own.plan) {
		e.setPreemption(&Preemption{Helps: true, Node: own.node, Victims: e.out.Gang.Plan.Victims})
	} else {
		e.out.Candidates = []string{own.node}
	}
	e.out.Values = nil
	e.listValues(slices.DeleteFunc(slices.Clone(e.Nodes), func(node *v1.Node) bool { return node.Name != own.node }))
}

func (e *explainer) gangWaits() string {
	g := e.out.Gang
	if g.Reason != "" {
		return g.Reason + "."
	}
	return "Its gang fits without " + output.Count(len(g.Plan.Victims), "pod") + " of lower priority, which must end first."
}

// gangUnknown returns a sentence that says why the pod's gang was not checked, or "" if there is no such gang.
func (e *explainer) gangUnknown() string {
	if e.gang == nil || e.gang.unknown == nil {
		return ""
	}
	return " Its gang was not checked: " + e.gang.unknown.Error() + "."
}

func (e *explainer) adviseOnGang() {
	switch g := e.out.Gang; {
	case g.Plan != nil && g.Reason != "" && e.gang.gap != nil:
		e.advisef("Make room for more members.")
	case g.Plan != nil:
	case g.MinMember == 0 && e.gang.unserved && e.gang.name.Native:
		e.advisef("Have the API server serve PodGroups, or use the label %s instead. Without its feature gate GenericWorkload it drops spec.schedulingGroup, and the pods are no gang.", podgroups.Label)
	case g.MinMember == 0 && e.gang.unserved:
		e.advisef("Install the PodGroup CRD, or remove the pod's label %s.", podgroups.Label)
	case g.MinMember == 0:
		e.advisef("Create or correct the PodGroup, or take the pod out of it.")
	case e.gang.refusal != nil:
		e.advisef("Create the other members, lift their gates, or lower %s.", e.gang.spec.MinField())
	case g.Gap != nil:
		e.adviseOnSharedClaim(e.gang.gap.Shared)
		advice := fmt.Sprintf("Make room for %s in %s", output.Count(g.Gap.Needed-g.Gap.Room, "more member"), cmp.Or(g.Gap.Domain, "the cluster"))
		if g.Bound+g.Succeeded < g.MinMember && g.Gap.Room > 0 {
			advice += ", or lower " + e.gang.spec.MinField()
		}
		if e.advisef("%s.", advice); len(e.rules.Packing.Keys) > 0 && !e.rules.Packing.Anywhere {
			e.advisef(`To let the gang use more nodes, end %s with a wider label, or with "any".`, settings.PackBy.Key())
		}
	}
}

func (e *explainer) adviseOnSharedClaim(claim *planner.SharedClaim) {
	switch {
	case claim == nil:
	case claim.Devices:
		e.advisef("Give each member a claim of its own, from a ResourceClaimTemplate, in place of %s.", message.Quote(claim.Name))
	default:
		e.advisef("Let one pod outside the gang use claim %s first, or make it anew with an Immediate StorageClass.", message.Quote(claim.Name))
	}
}

func (e *Explanation) printGang(p *output.Printer) {
	g := e.Gang
	if g == nil || g.MinMember == 0 {
		return
	}
	p.Heading("Gang")
	p.Linef("%sPodGroup %s needs %d: %d waiting, %d bound, %d succeeded.", indent, message.Quote(g.Name), g.MinMember, g.Waiting, g.Bound, g.Succeeded)
	if g.OneByOne {
		p.Linef("%sIt has enough members, so this one is placed like any pod.", indent)
	}
	if g.Gap != nil {
		p.Linef("%sIt comes nearest in %s, with room for %d of %d.", indent, cmp.Or(g.Gap.Domain, "the cluster"), g.Gap.Room, g.Gap.Needed)
	}
	if g.Plan == nil {
		return
	}
	plan := "Its plan"
	if g.Plan.Follows {
		plan = "Once its first members are bound, its next plan"
	}
	p.Linef("%s%s places %s in %s.", indent, plan, output.Count(g.Plan.Size, "member"), cmp.Or(g.Plan.Domain, "the cluster"))
	members, victims := [][]string{{"MEMBER", "NODE"}}, [][]string{{"MUST END FIRST"}}
	for _, member := range g.Plan.Members {
		members = append(members, []string{member.Pod, member.Node})
	}
	for _, victim := range g.Plan.Victims {
		victims = append(victims, []string{victim})
	}
	for _, rows := range [][][]string{members, victims} {
		if len(rows) > 1 {
			p.FirstRows(indent, rows)
		}
	}
}
