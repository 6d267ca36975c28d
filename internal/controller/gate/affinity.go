package gate

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// affinity is what the gate adds to a pod's node affinity.
type affinity struct {
	required  []v1.NodeSelectorRequirement
	preferred []v1.PreferredSchedulingTerm
}

func (a *affinity) require(all ...v1.NodeSelectorRequirement) {
	a.required = append(a.required, all...)
}

func (a *affinity) prefer(weight int, all ...v1.NodeSelectorRequirement) {
	if len(all) > 0 {
		a.preferred = append(a.preferred, v1.PreferredSchedulingTerm{Weight: int32(weight), Preference: v1.NodeSelectorTerm{MatchExpressions: all}})
	}
}

// maxPreferredTerms bounds the cost to other components: a scheduler matches every term
// against each node, and Karpenter simulates again for each term that it drops.
const maxPreferredTerms = 16

// preferInOrder gives each zone a term of lower weight than the one before; the last term takes all remaining zones.
// A zone without nodes keeps its place, because an autoscaler may grow it from zero.
func (a *affinity) preferInOrder(key string, order []string) {
	const maxWeight = 100
	terms := min(len(order), maxPreferredTerms)
	for i := range terms {
		names := order[i : i+1]
		if i == terms-1 {
			names = order[i:]
		}
		a.prefer(maxWeight*(terms-i)/terms, oneOf(key, names...)...)
	}
}

// mergeInto adds what the pod's spec does not say already. It makes only the changes that the API server allows
// to a gated pod: it appends to each term, adds no term beside others, and leaves an empty one empty.
func (a *affinity) mergeInto(pod *v1.Pod) {
	all := ptr.Deref(pod.Spec.Affinity, v1.Affinity{})
	merged := ptr.Deref(all.NodeAffinity, v1.NodeAffinity{})
	own := merged.PreferredDuringSchedulingIgnoredDuringExecution
	for _, term := range a.preferred {
		if !slices.ContainsFunc(own, func(other v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(term, other) }) {
			merged.PreferredDuringSchedulingIgnoredDuringExecution = append(merged.PreferredDuringSchedulingIgnoredDuringExecution, term)
		}
	}
	required, terms := notImplied(a.required, nodeSelectorOf(pod)), ownTerms(pod)
	for i, term := range terms {
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, notImplied(required, term.MatchExpressions)...)
		}
	}
	if len(terms) == 0 && len(required) > 0 {
		merged.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: required}}}
	}
	if merged.Size() > 0 {
		all.NodeAffinity, pod.Spec.Affinity = &merged, &all
	}
}

// ownTerms returns the alternatives of the pod's required node affinity.
func ownTerms(pod *v1.Pod) []v1.NodeSelectorTerm {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return ptr.Deref(pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms
}

func nodeSelectorOf(pod *v1.Pod) (requirements []v1.NodeSelectorRequirement) {
	for key, value := range pod.Spec.NodeSelector {
		requirements = append(requirements, oneOf(key, value)...)
	}
	return requirements
}

// notImplied returns the requirements of wanted that follow neither from given nor from one another.
func notImplied(wanted, given []v1.NodeSelectorRequirement) []v1.NodeSelectorRequirement {
	var kept []v1.NodeSelectorRequirement
	for _, r := range wanted {
		impliesIt := func(other v1.NodeSelectorRequirement) bool { return implies(other, r) }
		if !slices.ContainsFunc(given, impliesIt) && !slices.ContainsFunc(kept, impliesIt) {
			kept = append(slices.DeleteFunc(kept, func(other v1.NodeSelectorRequirement) bool { return implies(r, other) }), r)
		}
	}
	return kept
}

// implies reports whether every node that meets a meets b. It may miss a case, which costs only a needless requirement.
func implies(a, b v1.NodeSelectorRequirement) bool {
	switch {
	case a.Key != b.Key:
		return false
	case b.Operator == v1.NodeSelectorOpExists:
		return a.Operator != v1.NodeSelectorOpNotIn && a.Operator != v1.NodeSelectorOpDoesNotExist
	case a.Operator == v1.NodeSelectorOpIn && b.Operator == v1.NodeSelectorOpIn:
		return sets.New(b.Values...).HasAll(a.Values...)
	case a.Operator == v1.NodeSelectorOpIn && b.Operator == v1.NodeSelectorOpNotIn:
		return !sets.New(b.Values...).HasAny(a.Values...)
	}
	return a.Operator == b.Operator && sets.New(a.Values...).Equal(sets.New(b.Values...))
}

var nodeOperators = map[operators.Operator]v1.NodeSelectorOperator{
	operators.Equals: v1.NodeSelectorOpIn, operators.DoubleEquals: v1.NodeSelectorOpIn, operators.In: v1.NodeSelectorOpIn,
	operators.NotEquals: v1.NodeSelectorOpNotIn, operators.NotIn: v1.NodeSelectorOpNotIn,
	operators.Exists: v1.NodeSelectorOpExists, operators.DoesNotExist: v1.NodeSelectorOpDoesNotExist,
	operators.GreaterThan: v1.NodeSelectorOpGt, operators.LessThan: v1.NodeSelectorOpLt,
}

func oneOf(key string, names ...string) []v1.NodeSelectorRequirement {
	return []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: names}}
}
