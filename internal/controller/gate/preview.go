// Package gate keeps a gated pod waiting until it has a place, writes that place into its node affinity, where autoscalers
// and other schedulers can see it, and then lifts (removes) the gate. A pod's record of that is its settings.Home annotation.
//
// Our own pods look for their place in the scheduling queue (cycle.go), and other schedulers' pods in a simulation (room.go).
// While either waits, placeholders ask an autoscaler for room (ask.go).
package gate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Input is what the gate's change to a pod is worked out from.
type Input struct {
	Profile   *config.Profile
	Pod       *v1.Pod
	Namespace *v1.Namespace
	Nodes     []*v1.Node
	// Decision is the scheduler's. It is empty under a profile without ZonePlacement.
	placement.Decision
	// Place is a node on which the pod fits, or nil. Without one, only what is certain is required.
	Place *v1.Node
	// Autoscaler is set if the cluster is known to have one.
	Autoscaler bool
}

// scheduledHere reports whether the plugins will see the pod, and so enforce what is not written.
func (in Input) scheduledHere() bool { return in.Pod.Spec.SchedulerName == in.Profile.Name }

// replaceable reports whether the gate may delete the pod if the affinity that it wrote becomes outdated.
// Another scheduler marks a gang's member as unschedulable until the gang is whole, so that mark does not show a lost place.
func (in Input) replaceable() bool {
	_, member := podgroups.Of(in.Pod)
	member = member || in.Pod.Annotations["scheduling.k8s.io/group-name"]+in.Pod.Annotations["yunikorn.apache.org/task-group-name"] != "" // Volcano's and YuniKorn's.
	return in.Profile.Zones.ReplacesGatedPods && replaceable(in.Pod) && (!member || in.scheduledHere())
}

// Preview returns a copy of the pod as the gate would leave it, or why the pod keeps its gate.
// The affinity leaves out what would hinder an autoscaler, so it can admit nodes that the plugins do not.
func Preview(in Input) (*v1.Pod, error) {
	if in.Place != nil {
		in.Nodes = []*v1.Node{in.Place} // What is required must hold on that node.
	}
	selected, read, err := in.nodeLabels()
	if err != nil {
		return nil, err
	}
	pod, terms := in.Pod.DeepCopy(), affinity{required: selected}
	if err = in.Refusal; in.Rules != nil { // A refusal with valid rules may end with the pod's hold-out.
		err = in.addZones(&terms, &pod.ObjectMeta)
	}
	if err != nil {
		return nil, err
	}
	terms.require(read...)
	terms.mergeInto(pod)
	cluster.ForgetGate(pod)
	pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, func(gate v1.PodSchedulingGate) bool { return gate.Name == settings.ResolveGate })
	return pod, nil
}

// nodeLabels returns the requirements for the pod's node-selector setting, and for the node labels that it reads.
func (in Input) nodeLabels() (selected, read []v1.NodeSelectorRequirement, _ error) {
	if in.Profile.Selection != nil {
		rule, err := in.Profile.Selection.Rule(in.Pod, in.Namespace)
		if err != nil {
			return nil, nil, err
		}
		for _, r := range rule.FromSetting {
			selected = append(selected, v1.NodeSelectorRequirement{Key: r.Key(), Operator: nodeOperators[r.Operator()], Values: r.ValuesUnsorted()})
		}
		// Another scheduler, and a hard topology spread, see the selector only through the affinity, so they need all of it.
		if in.scheduledHere() && !zones.HasHardSpread(in.Pod) {
			selected = slices.DeleteFunc(selected, hindersAutoscalers)
		}
	}
	if in.Profile.Fields != nil {
		request, err := in.Profile.Fields.Request(in.Pod, in.Namespace, nil)
		if err != nil {
			return nil, nil, err
		}
		for _, want := range request.Wants {
			if want.Required() {
				read = append(read, hasOneOf(want.FromLabels, in.Nodes)...)
			}
		}
	}
	return selected, read, nil
}

// addZones adds the pod's zones, its share and the zones out of service to terms, and notes them in the pod's annotations.
func (in Input) addZones(terms *affinity, meta *metav1.ObjectMeta) error {
	// The plan for after the hold-out, since written affinity cannot be loosened when that ends.
	plan, err := in.Rules.PlanAfterHoldOut(in.Situation)
	if err == nil && in.Share != nil {
		err = in.Share.CheckClosed(in.Situation.States)
	}
	if err != nil {
		return err
	}
	key, open, record := in.Profile.Zones.Labels.FirstInUse(in.Nodes...), plan.Open.Values(), in.record(plan)
	if record.Required && record.Zone != "" {
		open = []string{record.Zone}
		record.SoleZone = slices.ContainsFunc(ownTerms(in.Pod), func(term v1.NodeSelectorTerm) bool {
			return len(notImplied(oneOf(key, open...), term.MatchExpressions)) == 0
		})
	}
	if len(open) > 0 {
		terms.require(oneOf(key, open...)...)
	} else if !plan.Open.Everywhere() && !plan.ChoosesGroupZone {
		terms.require(hasOneOf(in.Profile.Zones.Labels, in.Nodes)...)
	}
	if len(open) != 1 {
		terms.preferInOrder(key, slices.DeleteFunc(plan.Order, in.Situation.States.OutOfService))
	}
	if in.Share != nil {
		terms.addShare(key, in.Share.Share, record)
	}
	// Where a gang's members are, later ones must be too.
	if packing := in.Rules.Packing; in.Place != nil && in.scheduledHere() && len(packing.Keys) > 0 && !packing.Anywhere {
		if widest := packing.Keys[len(packing.Keys)-1]; in.Place.Labels[widest] != "" && widest != v1.LabelHostname {
			terms.require(oneOf(widest, in.Place.Labels[widest])...)
		}
	}
	if !record.Required || record.Zone == "" {
		excludesDown := in.Rules.SpreadSkipsDownZones(plan.Open, in.Situation) && (in.Share == nil || !in.Share.Strict)
		if record.Excluded, err = in.exclude(terms, excludesDown); err != nil {
			return err
		}
	}
	if in.Place != nil && in.replaceable() && (record.Required || len(record.Excluded) > 0) {
		record.Lifted = in.Situation.Now.UTC().Truncate(time.Second)
	}
	if in.scheduledHere() && preferencesHinderKarpenter(in.Pod) {
		terms.preferred = nil
	}
	if in.Rules.Any() || len(record.Excluded) > 0 {
		metav1.SetMetaDataAnnotation(meta, settings.Home, record.String())
	}
	// Mark a member that lands outside its group's zone, so that the group does not follow it. For our own pods, the Binding does this.
	if (plan.FallsBack || plan.GroupZone != "" && !in.Situation.VolumesReach(plan.GroupZone)) && !in.scheduledHere() {
		metav1.SetMetaDataAnnotation(meta, settings.FellBackFrom, plan.GroupZone)
	}
	return nil
}

// record says where the pod goes, and whether that is required. Affinity cannot be loosened later, so it is
// required only if the pod would never go elsewhere, or if deleting the pod brings another at no cost.
func (in Input) record(plan zones.Plan) shares.Record {
	s, record := in.Share, shares.Record{Pod: in.Pod.UID}
	switch {
	case s != nil && in.Place != nil:
		record.Domain = s.DomainOf(in.Place)
	case s != nil:
		record.Domain = s.Home
	}
	// Another scheduler's member chooses its group's zone only when it is bound.
	if in.Place != nil && (len(plan.Order) > 0 || plan.Home != "" || plan.LeadsGroup() && in.scheduledHere()) {
		record.Zone = in.Profile.Zones.Labels.Of(in.Place)
	}
	spreadsOverHome := func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule &&
			(slices.Contains(in.Profile.Zones.Labels, c.TopologyKey) || c.TopologyKey == v1.LabelTopologyZone || s != nil && c.TopologyKey == s.SplitBy)
	}
	bindsNow := in.Place != nil && in.scheduledHere()
	switch {
	case record.Domain == shares.Domain{} || record.Zone != "" && !in.Rules.Allows(record.Zone):
	// A hard spread counts only the zones that a pod requires, and a volume that is bound elsewhere would leave the pod unschedulable.
	case !bindsNow && (slices.ContainsFunc(in.Pod.Spec.TopologySpreadConstraints, spreadsOverHome) || s != nil && s.Undecided):
	case s != nil && s.Strict, in.Place != nil && in.replaceable():
		record.Required = true
	// The node is reserved, so its zone is certain. With less, consolidation could evict the pod for a cheaper zone, again and again.
	case bindsNow && in.Autoscaler && in.Profile.Zones.ReplacesGatedPods:
		record.Required = true
	case s == nil:
		record.Required = bindsNow && plan.ChoosesGroupZone && in.Rules.FallbackAfter == zones.Never
	case s.HoldOut == zones.Never && s.Home.Zone != "" && in.replaceable():
		record.Required, record.OnOutage = true, true
	}
	return record
}

// addShare expresses a record's domain in node labels. A required zone is there already.
func (a *affinity) addShare(zoneKey string, s zones.Share, record shares.Record) {
	var zone, value []v1.NodeSelectorRequirement
	if s.Zones.Divides() && record.Zone != "" && s.Allows(record.Zone) {
		zone = oneOf(zoneKey, record.Zone)
	}
	if record.Value != "" {
		value = oneOf(s.SplitBy, record.Value)
	}
	if record.Required {
		a.require(value...)
		return
	}
	// Scores are normalized to the best feasible node. So the weights fall steeply: the home wins clearly, and if it is full, the next choice does.
	if len(a.preferred) > 0 {
		a.prefer(5, value...) // The pod's order of zones must outweigh its share.
	} else {
		a.prefer(100, slices.Concat(zone, value)...)
	}
	if len(zone) > 0 && len(value) > 0 {
		a.prefer(20, value...)
		a.prefer(10, zone...)
	}
	if names := s.Values.Names(); len(names) > 1 {
		a.prefer(2, oneOf(s.SplitBy, names...)...)
	}
	if names := s.Zones.Names(); len(names) > 1 && !s.Zones.Even {
		a.prefer(2, oneOf(zoneKey, names...)...)
	}
}
