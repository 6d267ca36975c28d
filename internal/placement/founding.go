package placement

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// narrowForMembers limits a pod that picks its group's zone to the zones that the other waiting members can use.
// A gang's member needs none of this, since its gang is placed as a whole.
func (p *plugin) narrowForMembers(ctx context.Context, state fwk.CycleState, d *Decision, pod *v1.Pod) {
	if _, inGang := podgroups.Of(pod); d.Refusal != nil || !d.Plan.LeadsGroup() || inGang {
		return
	}
	var choice groups.Choice
	group := *d.Rules.Group
	if _, simulated := cycle.Simulated.Read(state); simulated {
		choice = p.shared.groups.PeekChoice(group, pod, p.newJudge(ctx, group))
	} else {
		choice = p.shared.groups.Choose(group, p.policy.Labels, pod, p.newJudge(ctx, group))
	}
	// A cached choice may predate an outage, so ignore one whose zones are all out of service.
	if slices.ContainsFunc(choice.Zones, func(zone string) bool { return !d.Situation.States.OutOfService(zone) }) {
		d.narrowTo(p.policy.Labels, choice)
	}
}

func (d *Decision) narrowTo(labels zones.Labels, choice groups.Choice) {
	plan, common := &d.Plan, scope.NewSet(choice.Zones...)
	if plan.ChoosesGroupZone && !common.Has(plan.Home) { // The pod's first preference yields to the others' needs.
		plan.Home, plan.HomeFrom = "", settings.Value{}
	} else if !plan.HoldOutEnds.IsZero() { // The pod holds out for a zone that suits all members.
		return
	}
	preferred := d.Rules.Preferred()
	plan.Order = slices.DeleteFunc(slices.Clone(preferred), func(zone string) bool { return !common.Has(zone) })
	if d.Rules.MayFallBack(d.Situation.Now) {
		plan.Order = scope.NewSet(slices.Concat(plan.Order, choice.Zones, preferred)...).Values()
		return
	}
	plan.HoldOutEnds, _ = d.Rules.Deadline()
	plan.Open = zones.Only(labels, common, describeVetoes(*d.Rules.Group, choice.Vetoes))
}

func describeVetoes(group zones.Group, vetoes []groups.Veto) string {
	const mostNamed = 3
	var parts []string
	for _, veto := range vetoes {
		part := fmt.Sprintf("%s is limited by %s", message.Quote(veto.Member), veto.Cause)
		if len(parts) < mostNamed && !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return fmt.Sprintf("group %s needs a zone that all its members can use, and %s", message.Quote(group.String()), strings.Join(parts, ", and "))
}

// judge implements groups.Judge for one cycle. It asks where a member could ever run, and not where there is room now.
type judge struct {
	ctx     context.Context
	founder *plugin
	// nodes returns the nodes of each zone that is in service.
	nodes   func() map[string][]fwk.NodeInfo
	waiting func() []*v1.Pod
}

func (p *plugin) newJudge(ctx context.Context, group zones.Group) *judge {
	return &judge{
		ctx: ctx, founder: p, waiting: sync.OnceValue(func() []*v1.Pod { return p.shared.groups.Waiting(group) }),
		nodes: sync.OnceValue(func() map[string][]fwk.NodeInfo {
			states, byZone := p.shared.Outages.States(p.policy.Labels), map[string][]fwk.NodeInfo{}
			for _, node := range upstream.Nodes(p.handle) {
				if zone := p.policy.Labels.Of(node.Node()); zone != "" && !states.OutOfService(zone) {
					byZone[zone] = append(byZone[zone], node)
				}
			}
			return byZone
		}),
	}
}

func (j *judge) Zones() []string { return slices.Sorted(maps.Keys(j.nodes())) }

func (j *judge) profileOf(member *v1.Pod) *plugin {
	return cmp.Or(j.founder.shared.profiles[member.Spec.SchedulerName], j.founder)
}

func (j *judge) Kind(member *v1.Pod) string {
	p := j.profileOf(member)
	rules, valid := p.cachedRules(member)
	if !valid {
		return ""
	}
	parts := []string{strings.Join(rules.Allowed(), ","), p.shared.State.Storage.Of(member).Key(), p.usable(j.ctx, member).Shape}
	if affinity := requiredPodAffinity(member); affinity != nil {
		parts = append(parts, affinity.String())
	}
	return strings.Join(parts, "\n")
}

// need is one thing that a member asks of a node.
type need struct {
	name   string
	admits func(fwk.NodeInfo) bool
}

func (j *judge) Objections(member *v1.Pod) map[string]string {
	p := j.profileOf(member)
	rules, valid := p.cachedRules(member)
	if !valid {
		return j.unmet(need{"its settings", func(fwk.NodeInfo) bool { return false }})
	}
	volumes, usable := p.shared.State.Storage.Of(member), p.usable(j.ctx, member)
	needs := []need{
		{"its setting " + settings.Zones.Key(), func(node fwk.NodeInfo) bool { return rules.Allows(p.policy.Labels.Of(node.Node())) }},
		{"its volume", func(node fwk.NodeInfo) bool { return volumes.Reach(node.Node()) }},
		{"the nodes that it selects, tolerates and fits on", func(node fwk.NodeInfo) bool { return usable.Admits(node.Node()) }},
	}
	// If the member's pod affinity cannot be met in any zone yet, only its other needs count.
	if admits := j.podAffinity(p, member); admits != nil {
		if objections := j.unmet(append(needs, need{"its affinity to other pods", admits})...); len(objections) < len(j.nodes()) {
			return objections
		}
	}
	return j.unmet(needs...)
}

// unmet names, for each zone in which no node meets all needs, the first need that leaves it no node.
func (j *judge) unmet(needs ...need) map[string]string {
	objections := map[string]string{}
	for zone, nodes := range j.nodes() {
		furthest := 0
		if !slices.ContainsFunc(nodes, func(node fwk.NodeInfo) bool {
			failed := slices.IndexFunc(needs, func(n need) bool { return !n.admits(node) })
			furthest = max(furthest, failed)
			return failed < 0
		}) {
			objections[zone] = needs[furthest].name
		}
	}
	return objections
}

// podAffinity returns the filter for a member's required affinity and anti-affinity to the pods that run, or nil if it has none.
func (j *judge) podAffinity(p *plugin, member *v1.Pod) func(fwk.NodeInfo) bool {
	bare := *member
	if bare.Spec.Affinity = requiredPodAffinity(member); bare.Spec.Affinity == nil {
		return nil
	}
	if j.mayJoinSibling(member) {
		bare.Spec.Affinity.PodAffinity = nil
	}
	profile, state := p.handle.(upstream.Profile), upstream.NewCycleState()
	plugin, enabled := upstream.Plugin[interface {
		fwk.PreFilterPlugin
		fwk.FilterPlugin
	}](profile, names.InterPodAffinity)
	if !enabled {
		return nil
	}
	if _, status := plugin.PreFilter(j.ctx, state, &bare, upstream.Nodes(p.handle)); !status.IsSuccess() {
		return nil
	}
	return func(node fwk.NodeInfo) bool { return plugin.Filter(j.ctx, state, &bare, node).IsSuccess() }
}

// mayJoinSibling reports whether another waiting member would satisfy a member's pod affinity, in whichever zone both go to.
func (j *judge) mayJoinSibling(member *v1.Pod) bool {
	namespace, _ := j.founder.namespaces.Cached(member.Namespace)
	terms, err := fwk.GetAffinityTerms(member, fwk.GetPodAffinityTerms(member.Spec.Affinity))
	return err == nil && namespace != nil && len(terms) > 0 && slices.ContainsFunc(j.waiting(), func(sibling *v1.Pod) bool {
		return sibling.UID != member.UID && !slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool { return !term.Matches(sibling, namespace.Labels) })
	})
}

// requiredPodAffinity returns only the required terms of a pod's affinity and anti-affinity to other pods, or nil.
func requiredPodAffinity(pod *v1.Pod) *v1.Affinity {
	joins, shuns := fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)
	if len(joins)+len(shuns) == 0 {
		return nil
	}
	return &v1.Affinity{
		PodAffinity:     &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: joins},
		PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: shuns},
	}
}
