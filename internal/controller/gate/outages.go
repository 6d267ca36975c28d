package gate

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// exclusion is the affinity that keeps a pod out of the zones that are out of service.
type exclusion struct {
	required  []v1.NodeSelectorRequirement
	preferred []v1.PreferredSchedulingTerm
	// zones are the profile's zones that required rules out, less those that the pod's own affinity rules out.
	zones []string
}

// exclude keeps the pod out of closed zones, and has it try down zones last, or not at all. given are its requirements so far.
// Affinity cannot be undone when a zone returns, so a pod that would be left with no zone gets a *zones.ClosedError instead.
func exclude(in Input, given []v1.NodeSelectorRequirement, excludesDown bool) (e exclusion, _ error) {
	service, labels := in.Situation.Service, in.Profile.Zones.Labels
	if service.Full() {
		return e, nil
	}
	for _, closings := range service.Closings() {
		if cause := whyStuck(in, given, closings.Labels, closings.Zones.Values()); cause != "" {
			return e, &zones.ClosedError{Zones: closings.Zones.Values(), Cause: cause}
		}
	}
	down, closed := service.DownZones(), service.ClosedZones()
	outOfService := sets.List(sets.New(down...).Insert(closed...))
	// The plugins keep this scheduler's pods out anyway, so a preference is enough for a pod that could not be replaced when the zone returns.
	if in.scheduledHere() && !in.replaceable() {
		return exclusion{preferred: avoid(in, outOfService)}, nil
	}
	for _, closings := range service.Closings() {
		e.required = append(e.required, noneOf(in, closings.Labels, closings.Zones.Values()))
	}
	// Only affinity keeps another scheduler's hard spread from counting a zone that is down.
	if excludesDown && !in.scheduledHere() && whyStuck(in, given, labels, outOfService) == "" {
		e.required, e.zones = append(e.required, noneOf(in, labels, down)), allowedByAuthor(in, outOfService)
	} else {
		e.preferred, e.zones = avoid(in, down), allowedByAuthor(in, closed)
	}
	return e, nil
}

func noneOf(in Input, labels zones.Labels, names []string) v1.NodeSelectorRequirement {
	return v1.NodeSelectorRequirement{Key: firstInUse(labels, in.Nodes), Operator: v1.NodeSelectorOpNotIn, Values: names}
}

// avoid prefers every zone but these.
func avoid(in Input, names []string) []v1.PreferredSchedulingTerm {
	if len(names) == 0 {
		return nil
	}
	const weight = 50
	others := []v1.NodeSelectorRequirement{noneOf(in, in.Profile.Zones.Labels, names)}
	return []v1.PreferredSchedulingTerm{{Weight: weight, Preference: v1.NodeSelectorTerm{MatchExpressions: others}}}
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

func ownTerms(pod *v1.Pod) []v1.NodeSelectorTerm {
	return ptr.Deref(ownAffinity(pod).RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms
}

// whyStuck says why the pod could stay unschedulable for good if the zones in without were excluded, or returns "".
func whyStuck(in Input, given []v1.NodeSelectorRequirement, labels zones.Labels, without []string) string {
	terms := ownTerms(in.Pod)
	if len(terms) == 0 {
		terms = []v1.NodeSelectorTerm{{}}
	}
	hasAnother := func(term v1.NodeSelectorTerm) bool {
		named, names := namedZones(labels, slices.Concat(given, nodeSelectorOf(in.Pod), term.MatchExpressions))
		// A term that contradicts itself matches no node anyway, so the exclusion does it no harm.
		return !names || named.Len() == 0 || named.Delete(without...).Len() > 0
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

// namedZones returns the only zones that requirements admit, if they name any.
func namedZones(labels zones.Labels, requirements []v1.NodeSelectorRequirement) (named sets.Set[string], names bool) {
	for _, r := range requirements {
		switch {
		case r.Operator != v1.NodeSelectorOpIn || !slices.Contains(labels, r.Key):
		case names:
			named = named.Intersection(sets.New(r.Values...))
		default:
			named, names = sets.New(r.Values...), true
		}
	}
	return named, names
}
