package placement

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const decisionKey cycle.Key[*decision] = Name

var errNotInstalled = errors.New("this scheduler did not call zoneplacement's Factory.Install, which an order of zones, shares and PodGroups need")

// decision is where a pod may go. It is made once in a cycle, so that every extension point sees the same time and group zone.
type decision struct {
	rules     *zones.Rules
	situation zones.Situation
	plan      zones.Plan
	// share is nil for a pod that has none. route combines plan and share.
	share *zones.Share
	route scope.Route
	// refusal is set if the pod may go nowhere for now.
	refusal error
	// turn is what the gang coordinator says about the pod. It is empty for a pod that no gang holds back.
	turn gangs.Turn
}

// Decision is a copy of a cycle's decision, for the commands and controllers that simulate one.
type Decision struct {
	// Rules is nil if the settings are invalid, and Share for a pod that has none.
	Rules     *zones.Rules
	Situation zones.Situation
	Plan      zones.Plan
	Share     *zones.Share
	Route     scope.Route
	// Refusal is set if the pod may go nowhere for now.
	Refusal error
}

// DecisionIn returns the decision in a cycle's state, or nil if none has been made.
func DecisionIn(state fwk.CycleState) *Decision {
	d, found := decisionKey.Read(state)
	if !found {
		return nil
	}
	return &Decision{d.rules, d.situation, d.plan, d.share, d.route, d.refusal}
}

// Route implements search.Router.
func (p *plugin) Route(ctx context.Context, state fwk.CycleState, pod *v1.Pod) scope.Route {
	d := p.decide(ctx, state, pod)
	decisionKey.Write(state, d)
	klog.FromContext(ctx).V(4).Info("Decided where the pod may go", "home", d.plan.Home, "groupZone", d.plan.GroupZone, "preferred", len(d.plan.Order), "open", d.route.Open, "refusal", d.refusal)
	return d.route
}

func (p *plugin) decide(ctx context.Context, state fwk.CycleState, pod *v1.Pod) *decision {
	if clock, simulated := cycle.Simulated.Read(state); simulated {
		d := p.applyRules(ctx, state, pod, clock.Now(), func(group zones.Group) groups.Answer { return p.peekGroup(state, group, clock.Now()) })
		if d.hasShares() {
			answer := p.peekShare(state, p.shareRequest(ctx, pod, d.rules.Sharing))
			ShareKey.Write(state, &answer)
			d.share = &answer.Share
		}
		d.makeRoute()
		limits, _ := cycle.Confined.Read(state)
		d.route = d.route.Within(limits.Within)
		return d
	}
	p.shared.lead() // Only the leader has scheduling cycles.
	now := p.shared.clock.Now()
	d := p.applyRules(ctx, state, pod, now, func(group zones.Group) groups.Answer { return p.shared.groups.Find(group, p.policy.Labels) })
	if !d.plan.Changes.IsZero() {
		klog.FromContext(ctx).V(2).Info("The pod holds out for its home zone", "zone", d.plan.Home, "until", d.plan.Changes)
		p.shared.timers.Set(pod, d.plan.Changes)
	}
	if p.shared.gangs == nil {
		if _, member := podgroups.Of(pod); d.refusal == nil && (len(d.plan.Order) > 0 || d.hasShares() || member && !upstream.LeftToKubernetes(pod)) {
			d.refusal = errNotInstalled
		}
	} else {
		p.findShare(ctx, d, pod, now)
		p.takeTurn(ctx, state, d, pod)
	}
	d.makeRoute()
	return d
}

func (d *decision) hasShares() bool { return d.refusal == nil && d.rules.Sharing != nil }

func (d *decision) makeRoute() {
	if d.rules == nil {
		return
	}
	var err error
	if d.route, err = d.rules.Route(d.plan, d.share, d.situation); err != nil {
		d.refusal = err
	}
}

func (p *plugin) applyRules(ctx context.Context, state fwk.CycleState, pod *v1.Pod, now time.Time, locate func(zones.Group) groups.Answer) *decision {
	namespace, err := p.namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return &decision{refusal: err}
	}
	rules, err := p.policy.Rules(pod, namespace)
	if err != nil {
		return &decision{refusal: err}
	}
	var place zones.GroupPlace
	if rules.Group != nil {
		place = locate(*rules.Group).SeenBy(pod.UID).For(rules)
	}
	d := &decision{rules: rules, situation: p.situation(pod, rules, place, now)}
	d.plan, d.refusal = rules.Plan(d.situation)
	p.narrowForMembers(ctx, state, d, pod)
	return d
}

// Unplaced implements search.Router. If a pod that picks its group's zone preempts, the nominated node's zone is nominated for the group.
func (p *plugin) Unplaced(_ context.Context, state fwk.CycleState, pod *v1.Pod, nominated *v1.Node) {
	d, found := decisionKey.Read(state)
	if found && d.refusal == nil && d.route.HoldsOut {
		p.shared.heldOut.Store(pod)
	}
	switch {
	case !found && p.shared.gangs != nil, found && d.hasAssignment():
		p.shared.gangs.Unfit(pod)
	case found && !d.goesWithGang() && d.plan.Gathers():
		zone := ""
		if nominated != nil {
			zone = p.policy.Labels.Of(nominated)
		}
		p.shared.groups.Nominate(*d.rules.Group, p.policy.Labels, pod.UID, zone)
	}
}

// HeldOut reports whether the attempt that has just failed accepted only the pod's home. It is true once for each such attempt.
func (s *Shared) HeldOut(pod *v1.Pod) bool {
	last := s.heldOut.Load()
	return last != nil && last.UID == pod.UID && s.heldOut.CompareAndSwap(last, nil)
}

// Lost implements search.Router.
func (p *plugin) Lost(pod *v1.Pod) {
	if p.shared.gangs != nil {
		p.shared.gangs.Returned(pod)
	}
}
