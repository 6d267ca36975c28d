// Package gate writes a gated pod's settings into its node affinity, where autoscalers and topology spread can see them,
// and then lifts (removes) the gate. Node affinity cannot be loosened afterwards, so a pod that stays unschedulable with an outdated
// requirement is replaced: deleted, for its controller to create another. A pod's record is its settings.Home annotation.
package gate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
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
	// Backoff is nil unless the gate has lately replaced a pod of this workload. The share is then only preferred.
	Backoff *shares.Backoff
}

// scheduledHere reports whether the plugins will see the pod, and so enforce what is not written.
func (in Input) scheduledHere() bool { return in.Pod.Spec.SchedulerName == in.Profile.Name }

// replaceable reports whether the gate may delete the pod if the affinity that it wrote becomes outdated.
func (in Input) replaceable() bool { return in.Profile.Zones.ReplacesGatedPods && replaceable(in.Pod) }

// Preview returns a copy of the pod as the gate would leave it, or why the pod keeps its gate.
// The affinity leaves out what would hinder an autoscaler, so it can admit nodes that the plugins do not.
func Preview(in Input) (*v1.Pod, error) {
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
	if err != nil {
		return err
	}
	key, open := firstInUse(in.Profile.Zones.Labels, in.Nodes), plan.Open.Values()
	if len(open) > 0 {
		terms.require(oneOf(key, open...)...)
	} else if !plan.Open.Everywhere() && !plan.ChoosesGroupZone {
		terms.require(hasOneOf(in.Profile.Zones.Labels, in.Nodes)...)
	}
	if len(open) != 1 {
		terms.preferInOrder(key, slices.DeleteFunc(plan.Order, in.Situation.States.OutOfService))
	}
	record, excludesDown := shares.Record{Pod: in.Pod.UID}, in.Rules.SpreadSkipsDownZones(plan.Open, in.Situation)
	if in.Share != nil {
		if err := in.Share.CheckClosed(in.Situation.States); err != nil {
			return err
		}
		record, excludesDown = in.shareRecord(), excludesDown && !in.Share.Strict
		terms.addShare(key, in.Share.Share, record)
	}
	if record.Excluded, err = in.exclude(terms, excludesDown); err != nil {
		return err
	}
	if in.scheduledHere() && preferencesHinderKarpenter(in.Pod) {
		terms.preferred = nil
	}
	if in.Share != nil || len(record.Excluded) > 0 {
		metav1.SetMetaDataAnnotation(meta, settings.Home, record.String())
	}
	// Mark a member that lands outside its group's zone, so that the group does not follow it. For our own pods, the Binding does this.
	if (plan.FallsBack || plan.GroupZone != "" && !in.Situation.VolumesReach(plan.GroupZone)) && !in.scheduledHere() {
		metav1.SetMetaDataAnnotation(meta, settings.FellBackFrom, plan.GroupZone)
	}
	return nil
}

// shareRecord decides whether the pod's home is required or preferred. Affinity cannot be loosened later, so a home is
// required only if the pod never falls back, or if deleting the pod brings a replacement that need not require it.
func (in Input) shareRecord() shares.Record {
	s, record := in.Share, shares.Record{Pod: in.Pod.UID, Domain: in.Share.Home}
	spreadsOverHome := func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule && (slices.Contains(s.Labels, c.TopologyKey) || c.TopologyKey == v1.LabelTopologyZone || c.TopologyKey == s.SplitBy)
	}
	switch {
	// Only prefer: a hard spread counts only the zones that a pod requires, and a volume bound elsewhere would leave the pod unschedulable.
	case slices.ContainsFunc(in.Pod.Spec.TopologySpreadConstraints, spreadsOverHome), s.Undecided, s.Home == shares.Domain{}:
	case s.Strict:
		record.Required = true
	case s.HoldOut == zones.Never && s.Home.Zone == "": // Only an outage ends this hold-out, but the record would name no zone to watch.
	case s.HoldOut <= 0, !cluster.OfReplicaSet(in.Pod), !in.Profile.Zones.ReplacesGatedPods:
	case in.Backoff != nil:
		record.Backoff = *in.Backoff
	default:
		record.Required, record.Lifted, record.OnOutage = true, in.Situation.Now.UTC().Truncate(time.Millisecond), s.OnOutage
		if s.HoldOut != zones.Never {
			record.HoldOutSeconds = int64((s.HoldOut-1)/time.Second) + 1
		}
	}
	if record.Required {
		// The spare zones are required together with the home, so that the pod does not wait while one of them has room.
		record.Ties, record.SoleZone = s.SpareZones, s.Zones.Even && len(s.Zones.Names()) == 1
	}
	return record
}

// addShare expresses a home in node labels.
func (a *affinity) addShare(zoneKey string, s zones.Share, record shares.Record) {
	var zone, value []v1.NodeSelectorRequirement
	if s.Home.Zone != "" && s.Allows(s.Home.Zone) {
		zone = oneOf(zoneKey, s.Home.Zone)
	}
	if s.Home.Value != "" {
		value = oneOf(s.SplitBy, s.Home.Value)
	}
	if record.Required {
		if len(zone) > 0 && len(record.Ties) > 0 {
			a.prefer(100, zone...)
			zone = oneOf(zoneKey, record.Zones()...)
		}
		a.require(slices.Concat(zone, value)...)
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
