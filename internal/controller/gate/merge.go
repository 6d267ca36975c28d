package gate

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
)

func ownAffinity(pod *v1.Pod) *v1.NodeAffinity {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return &v1.NodeAffinity{}
	}
	return pod.Spec.Affinity.NodeAffinity
}

// merge adds what the pod's spec does not say already, and returns nil if that is nothing.
// It makes only the changes that the API server allows to a gated pod: it
// appends to each term, adds no term beside others, and leaves an empty one empty.
func merge(pod *v1.Pod, required []v1.NodeSelectorRequirement, preferred []v1.PreferredSchedulingTerm) *v1.NodeAffinity {
	own := ownAffinity(pod)
	affinity := own.DeepCopy()
	for _, term := range preferred {
		same := func(other v1.PreferredSchedulingTerm) bool { return equality.Semantic.DeepEqual(term, other) }
		if !slices.ContainsFunc(own.PreferredDuringSchedulingIgnoredDuringExecution, same) {
			affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(affinity.PreferredDuringSchedulingIgnoredDuringExecution, term)
		}
	}
	required = notImplied(required, nodeSelectorOf(pod))
	if selector := affinity.RequiredDuringSchedulingIgnoredDuringExecution; selector != nil && len(selector.NodeSelectorTerms) > 0 {
		for i := range selector.NodeSelectorTerms {
			if term := &selector.NodeSelectorTerms[i]; len(term.MatchExpressions)+len(term.MatchFields) > 0 {
				term.MatchExpressions = append(term.MatchExpressions, notImplied(required, term.MatchExpressions)...)
			}
		}
	} else if len(required) > 0 {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: required}}}
	}
	if equality.Semantic.DeepEqual(affinity, own) {
		return nil
	}
	return affinity
}

func nodeSelectorOf(pod *v1.Pod) []v1.NodeSelectorRequirement {
	var requirements []v1.NodeSelectorRequirement
	for key, value := range pod.Spec.NodeSelector {
		requirements = append(requirements, v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}})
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
