// Package gate writes a gated pod's settings into its node affinity, where autoscalers and topology spread can see them,
// and then lifts (removes) the gate. Node affinity cannot be loosened afterwards, so a pod that stays unschedulable with an outdated
// requirement is replaced: deleted, for its controller to create another. A pod's record is its settings.Home annotation.
package gate

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	plan, err := in.Rules.FinalPlan(in.Situation)
	if err != nil {
		return err
	}
	key, open := firstInUse(in.Profile.Zones.Labels, in.Nodes), plan.Open.Values()
	if len(open) > 0 {
		terms.require(oneOf(key, open...)...)
	} else if !plan.Open.Everywhere() && !plan.FoundsGroup {
		terms.require(hasOneOf(in.Profile.Zones.Labels, in.Nodes)...)
	}
	if len(open) != 1 {
		terms.preferInOrder(key, slices.DeleteFunc(plan.Order, in.Situation.Service.Out))
	}
	record, excludesDown := shares.Record{Pod: in.Pod.UID}, in.Rules.ShunsDown(plan.Open, in.Situation)
	if in.Share != nil {
		if err := in.Share.WaitsFor(in.Situation.Service); err != nil {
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
	if (plan.FallsBack || plan.GroupZone != "" && !in.Situation.Reaches(plan.GroupZone)) && !in.scheduledHere() {
		metav1.SetMetaDataAnnotation(meta, settings.FellBackFrom, plan.GroupZone)
	}
	return nil
}
