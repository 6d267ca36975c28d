package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// PostFilter adds notes on volumes and zones to an unschedulable pod's reason. It also keeps a gang's member
// from preempting by itself, and nominates its assigned node while the gang's victims terminate.
func (p *plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	d, found := decisionKey.Read(state)
	if !found {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	var notes []string
	_, heldBack := errors.AsType[*podgroups.Refusal](d.Refusal)
	if d.Rules != nil && (d.Refusal == nil || heldBack) {
		notes = p.notes(d, pod)
	}
	if d.goesWithGang() {
		nomination := &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride}
		if heldBack {
			nomination.NominatedNodeName = d.turn.Node
		}
		return &fwk.PostFilterResult{NominatingInfo: nomination}, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, notes...)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable, notes...)
}

// notes names the volumes that lie outside the zones open to the pod, the open zones that have no node, and the zones out of service.
func (p *plugin) notes(d *Decision, pod *v1.Pod) (notes []string) {
	if labels := p.policy.Labels; !d.Route.Open.Everywhere() {
		open := "the pod may only use " + message.QuoteAll(d.Plan.Open.Values())
		if d.Plan.Home != "" {
			open = "the pod's home zone is " + message.Quote(d.Plan.Home)
		}
		for i, one := 0, *pod; i < len(pod.Spec.Volumes); i++ {
			one.Spec.Volumes = pod.Spec.Volumes[i : i+1]
			if reached := p.shared.State.VolumeZones(&one, labels); len(reached) > 0 && !slices.ContainsFunc(reached, d.Plan.Open.Admits) {
				notes = append(notes, fmt.Sprintf("the volume of claim %q is in zone %s, but %s", storage.ClaimName(pod, &pod.Spec.Volumes[i]), message.QuoteAll(reached), open))
			}
		}
		notes = append(notes, zones.Plan{Open: d.Route.Open, Order: d.Plan.Order}.AbsentZonesNote(labels.Existing(p.shared.State.AllNodes())))
	}
	return slices.DeleteFunc(append(notes, d.Situation.Service.Note(d.Rules.Allows)), func(note string) bool { return note == "" })
}
