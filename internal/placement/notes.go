package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// PostFilter adds notes on volumes and zones to an unschedulable pod's reason. It also keeps a gang's member
// from preempting by itself, and nominates its assigned node while the gang's victims terminate.
func (p *plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	d, found := decisionKey.Read(state)
	if !found {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	var notes []string
	_, heldBack := errors.AsType[*podgroups.Refusal](d.refusal)
	if (d.refusal == nil || heldBack) && !d.route.Open.Everywhere() {
		notes = p.notes(d, pod)
	}
	if d.rules != nil && (d.refusal == nil || heldBack) {
		if note := d.situation.Service.Note(d.rules.Allows); note != "" {
			notes = append(notes, note)
		}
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

func (p *plugin) notes(d *decision, pod *v1.Pod) []string {
	infos := upstream.Nodes(p.handle)
	nodes := make([]*v1.Node, len(infos))
	for i, info := range infos {
		nodes[i] = info.Node()
	}
	notes := append(p.volumeNotes(d, pod, nodes), zones.Plan{Open: d.route.Open, Order: d.plan.Order}.AbsentZonesNote(p.policy.Labels.Existing(nodes)))
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

// volumeNotes names the bound volumes that lie outside the zones open to the pod.
func (p *plugin) volumeNotes(d *decision, pod *v1.Pod, nodes []*v1.Node) []string {
	var notes []string
	for i := range pod.Spec.Volumes {
		claim, volume := p.boundVolume(pod, &pod.Spec.Volumes[i])
		if volume == nil {
			continue
		}
		volumeZones := p.zonesOf(volume, nodes)
		if len(volumeZones) == 0 || slices.ContainsFunc(volumeZones, d.plan.Open.Admits) {
			continue
		}
		open := "the pod may only use " + message.QuoteAll(d.plan.Open.Values())
		if d.plan.Home != "" {
			open = "the pod's home zone is " + message.Quote(d.plan.Home)
		}
		notes = append(notes, fmt.Sprintf("the volume of claim %q is in zone %s, but %s", claim, message.QuoteAll(volumeZones), open))
	}
	return notes
}

func (p *plugin) boundVolume(pod *v1.Pod, source *v1.Volume) (claimName string, _ *v1.PersistentVolume) {
	switch {
	case source.PersistentVolumeClaim != nil:
		claimName = source.PersistentVolumeClaim.ClaimName
	case source.Ephemeral != nil:
		claimName = ephemeral.VolumeClaimName(pod, source)
	}
	claim, err := p.shared.storage.Claims.PersistentVolumeClaims(pod.Namespace).Get(claimName)
	if err != nil {
		return "", nil
	}
	volume, err := p.shared.storage.Volumes.Get(claim.Spec.VolumeName)
	if err != nil {
		return "", nil
	}
	return claimName, volume
}

// zonesOf returns the zones of the nodes that can use a volume. It checks nodes because CSI drivers have topology keys of their own.
func (p *plugin) zonesOf(volume *v1.PersistentVolume, nodes []*v1.Node) []string {
	if volume.Spec.NodeAffinity == nil {
		return p.policy.Labels.Existing([]*v1.Node{{ObjectMeta: volume.ObjectMeta}})
	}
	return p.policy.Labels.Existing(slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool {
		return volumehelpers.CheckNodeAffinity(volume, node.Labels) != nil
	}))
}
