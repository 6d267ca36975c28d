package gate

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// exclude keeps the pod out of closed zones, and has it try down zones last, or not at all. It returns the zones that it has ruled out.
// Affinity cannot be undone when a zone returns, so a pod that would be left with no zone gets a *zones.ClosedError instead.
func (in Input) exclude(terms *affinity, excludesDown bool) ([]string, error) {
	states, labels := in.Situation.States, in.Profile.Zones.Labels
	if states.AllInService() {
		return nil, nil
	}
	noneOf := func(labels zones.Labels, names []string) v1.NodeSelectorRequirement {
		return v1.NodeSelectorRequirement{Key: labels.FirstInUse(in.Nodes...), Operator: v1.NodeSelectorOpNotIn, Values: names}
	}
	avoid := func(names []string) {
		if len(names) > 0 {
			terms.prefer(50, noneOf(labels, names))
		}
	}
	var outsideClosed []v1.NodeSelectorRequirement
	for _, closings := range states.Closings() {
		if cause := whyStuck(in, terms.required, closings.Labels, closings.Zones.Values()); cause != "" {
			return nil, &zones.ClosedError{Zones: closings.Zones.Values(), Cause: cause}
		}
		outsideClosed = append(outsideClosed, noneOf(closings.Labels, closings.Zones.Values()))
	}
	down, closed := states.DownZones(), states.ClosedZones()
	switch outOfService := sets.List(sets.New(down...).Insert(closed...)); {
	// The plugins keep this scheduler's pods out anyway, so a preference is enough for a pod that could not be replaced when the zone returns.
	case in.scheduledHere() && !in.replaceable():
		avoid(outOfService)
		return nil, nil
	// Only affinity keeps another scheduler's hard spread from counting a zone that is down.
	case excludesDown && !in.scheduledHere() && whyStuck(in, terms.required, labels, outOfService) == "":
		terms.require(append(outsideClosed, noneOf(labels, down))...)
		return allowedByAuthor(in, outOfService), nil
	}
	terms.require(outsideClosed...)
	avoid(down)
	return allowedByAuthor(in, closed), nil
}

// allowedByAuthor returns those of the zones that the pod's own affinity does not rule out by name.
func allowedByAuthor(in Input, names []string) []string {
	allowed := sets.New(names...)
	for _, term := range ownTerms(in.Pod) {
		for _, r := range term.MatchExpressions {
			if r.Operator == v1.NodeSelectorOpNotIn && slices.Contains(in.Profile.Zones.Labels, r.Key) {
				allowed.Delete(r.Values...)
			}
		}
	}
	return sets.List(allowed)
}

// whyStuck says why the pod could stay unschedulable for good if the zones in without were excluded, or returns "".
func whyStuck(in Input, given []v1.NodeSelectorRequirement, labels zones.Labels, without []string) string {
	terms := ownTerms(in.Pod)
	if len(terms) == 0 {
		terms = []v1.NodeSelectorTerm{{}}
	}
	hasAnother := func(term v1.NodeSelectorTerm) bool {
		var named sets.Set[string] // It stays nil if no requirement names zones.
		for _, r := range slices.Concat(given, nodeSelectorOf(in.Pod), term.MatchExpressions) {
			switch {
			case r.Operator != v1.NodeSelectorOpIn || !slices.Contains(labels, r.Key):
			case named == nil:
				named = sets.New(r.Values...)
			default:
				named = named.Intersection(sets.New(r.Values...))
			}
		}
		// A term that contradicts itself matches no node anyway, so the exclusion does it no harm.
		return named.Len() == 0 || named.Delete(without...).Len() > 0
	}
	if !slices.ContainsFunc(terms, hasAnother) {
		return "the pod's selectors and affinity allow no other"
	}
	if in.scheduledHere() {
		return ""
	}
	left := sets.New(labels.Existing(in.Nodes)...).Delete(without...).Len()
	for _, c := range in.Pod.Spec.TopologySpreadConstraints {
		if least := int(ptr.Deref(c.MinDomains, 1)); least > max(left, 1) && slices.Contains(labels, c.TopologyKey) {
			return fmt.Sprintf("its topology spread has minDomains %d, which its scheduler does not lower", least)
		}
	}
	return ""
}
