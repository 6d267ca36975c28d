// Package gate writes a gated pod's settings into its node affinity, where autoscalers and topology spread can see them,
// and then lifts (removes) the gate. Node affinity cannot be loosened afterwards, so a pod that stays unschedulable with an outdated
// requirement is replaced: deleted, for its controller to create another. A pod's record is its settings.Home annotation.
package gate

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Input is what a pod's affinity is worked out from.
type Input struct {
	Profile   *config.Profile
	Pod       *v1.Pod
	Namespace *v1.Namespace
	Nodes     []*v1.Node
	Situation zones.Situation
	// Share is nil for a pod that has none.
	Share *Share
}

// scheduledHere reports whether the plugins will see the pod, and so enforce what is not written.
func (in Input) scheduledHere() bool { return in.Pod.Spec.SchedulerName == in.Profile.Name }

// replaceable reports whether the gate may delete the pod if the affinity that it wrote becomes outdated.
func (in Input) replaceable() bool { return in.Profile.Zones.ReplacesGatedPods && replaceable(in.Pod) }

// NodeAffinity returns the pod's node affinity with its rules added, or nil if there is nothing to add.
// It leaves out what would hinder an autoscaler, so the result can admit nodes that the plugins do not.
func NodeAffinity(in Input) (*v1.NodeAffinity, error) {
	affinity, _, err := affinityFor(in)
	return affinity, err
}

// affinityFor is NodeAffinity, and also returns the zones that the affinity excludes because they are out of service.
func affinityFor(in Input) (_ *v1.NodeAffinity, excluded []string, _ error) {
	var required []v1.NodeSelectorRequirement
	var preferred []v1.PreferredSchedulingTerm
	if in.Profile.Selection != nil {
		rule, err := in.Profile.Selection.Rule(in.Pod, in.Namespace)
		if err != nil {
			return nil, nil, err
		}
		for _, requirement := range rule.FromSetting {
			required = append(required, fromSelector(requirement))
		}
		// Another scheduler, and a hard topology spread, see the selector only through the affinity, so they need all of it.
		if in.scheduledHere() && !zones.HasHardSpread(in.Pod) {
			required = slices.DeleteFunc(required, hindersAutoscalers)
		}
	}
	if in.Profile.Zones != nil {
		rules, plan, err := finalPlan(in)
		if err != nil {
			return nil, nil, err
		}
		hard, soft := fromPlan(in, plan)
		excludesDown := rules.ShunsDown(plan.Open, in.Situation) && (in.Share == nil || !in.Share.Strict)
		if in.Share != nil {
			if err := in.Share.WaitsFor(in.Situation.Service); err != nil {
				return nil, nil, err
			}
			hardShare, softShare := in.Share.affinity(firstInUse(in.Profile.Zones.Labels, in.Nodes), len(soft) > 0)
			hard, soft = append(hard, hardShare...), append(soft, softShare...)
		}
		required = append(required, hard...)
		out, err := exclude(in, required, excludesDown)
		if err != nil {
			return nil, nil, err
		}
		required, soft, excluded = append(required, out.required...), append(soft, out.preferred...), out.zones
		if !in.scheduledHere() || !preferencesHinderKarpenter(in.Pod) {
			preferred = soft
		}
	}
	if in.Profile.Fields != nil {
		request, err := in.Profile.Fields.Request(in.Pod, in.Namespace, nil)
		if err != nil {
			return nil, nil, err
		}
		for _, want := range request.Wants {
			if want.Required() {
				required = append(required, hasOneOf(want.FromLabels, in.Nodes)...)
			}
		}
	}
	return merge(in.Pod, required, preferred), excluded, nil
}

var nodeOperators = map[operators.Operator]v1.NodeSelectorOperator{
	operators.Equals: v1.NodeSelectorOpIn, operators.DoubleEquals: v1.NodeSelectorOpIn, operators.In: v1.NodeSelectorOpIn,
	operators.NotEquals: v1.NodeSelectorOpNotIn, operators.NotIn: v1.NodeSelectorOpNotIn,
	operators.Exists: v1.NodeSelectorOpExists, operators.DoesNotExist: v1.NodeSelectorOpDoesNotExist,
	operators.GreaterThan: v1.NodeSelectorOpGt, operators.LessThan: v1.NodeSelectorOpLt,
}

func fromSelector(r labels.Requirement) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: r.Key(), Operator: nodeOperators[r.Operator()], Values: r.ValuesUnsorted()}
}

// finalPlan returns the plan that applies after the hold-out, since written affinity cannot be loosened when that ends.
func finalPlan(in Input) (*zones.Rules, zones.Plan, error) {
	rules, err := in.Profile.Zones.Rules(in.Pod, in.Namespace)
	if err != nil {
		return nil, zones.Plan{}, err
	}
	plan, err := rules.FinalPlan(in.Situation)
	return rules, plan, err
}

func fromPlan(in Input, plan zones.Plan) ([]v1.NodeSelectorRequirement, []v1.PreferredSchedulingTerm) {
	key := firstInUse(in.Profile.Zones.Labels, in.Nodes)
	preferred := inOrder(key, slices.DeleteFunc(plan.Order, in.Situation.Service.Out))
	switch {
	case len(plan.Open.Values()) == 1:
		return oneOf(key, plan.Open.Values()...), nil
	case len(plan.Open.Values()) > 1:
		return oneOf(key, plan.Open.Values()...), preferred
	case !plan.Open.Everywhere() && !plan.FoundsGroup:
		return hasOneOf(in.Profile.Zones.Labels, in.Nodes), preferred
	}
	return nil, preferred
}

func oneOf(key string, names ...string) []v1.NodeSelectorRequirement {
	return []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: names}}
}

// maxPreferredTerms bounds the cost to other components: a scheduler matches every term
// against each node, and Karpenter simulates again for each term that it drops.
const maxPreferredTerms = 16

// inOrder gives each zone a preferred term of lower weight than the one before; the last term takes all remaining zones.
// A zone without nodes keeps its place, because an autoscaler may grow it from zero.
func inOrder(key string, order []string) []v1.PreferredSchedulingTerm {
	const maxWeight = 100
	terms := make([]v1.PreferredSchedulingTerm, min(len(order), maxPreferredTerms))
	for i := range terms {
		names := order[i : i+1]
		if i == len(terms)-1 {
			names = order[i:]
		}
		terms[i].Weight = int32(maxWeight * (len(terms) - i) / len(terms))
		terms[i].Preference.MatchExpressions = oneOf(key, names...)
	}
	return terms
}

func firstInUse(keys zones.Labels, nodes []*v1.Node) string {
	for _, key := range keys {
		if slices.ContainsFunc(nodes, func(node *v1.Node) bool { return node.Labels[key] != "" }) {
			return key
		}
	}
	return keys[0]
}

// hasOneOf requires the one label among keys that every node with any of them has, or returns nil.
// Requirements can only be ANDed into a pod's terms, so "this label or that" cannot be written.
func hasOneOf(keys []string, nodes []*v1.Node) []v1.NodeSelectorRequirement {
	hasValue := func(node *v1.Node) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return node.Labels[key] != "" })
	}
	current := slices.DeleteFunc(slices.Clone(keys), isLegacy)
	if len(current) > 1 && !slices.ContainsFunc(nodes, hasValue) {
		return nil // Nothing shows which of them a new node will have.
	}
	for _, key := range current {
		if slices.ContainsFunc(nodes, func(node *v1.Node) bool { return node.Labels[key] == "" && hasValue(node) }) {
			continue
		}
		exists := v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpExists}
		if hindersAutoscalers(exists) {
			return nil
		}
		return []v1.NodeSelectorRequirement{exists}
	}
	return nil
}
