package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

type plugin struct {
	shared     *Shared
	handle     fwk.Handle
	policy     *zones.Policy
	namespaces *requeue.Namespaces
	// peeked and peekedShares are caches for simulations. Only the goroutine that holds the snapshot may use them.
	peeked       peeked
	peekedShares peekedShares
}

var (
	_ fwk.PreEnqueuePlugin  = (*plugin)(nil)
	_ fwk.PreFilterPlugin   = (*plugin)(nil)
	_ fwk.FilterPlugin      = (*plugin)(nil)
	_ search.Router         = (*plugin)(nil)
	_ fwk.ReservePlugin     = (*plugin)(nil)
	_ fwk.PermitPlugin      = (*plugin)(nil)
	_ fwk.PreBindPlugin     = (*plugin)(nil)
	_ fwk.BindPlugin        = (*plugin)(nil)
	_ fwk.PostBindPlugin    = (*plugin)(nil)
	_ fwk.EnqueueExtensions = (*plugin)(nil)
)

func (*plugin) Name() string { return Name }

func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if cycle.Resizing(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	d, decided := decisionKey.Read(state)
	if !decided { // Without Install, nothing calls Route.
		d = p.decide(ctx, state, pod)
		decisionKey.Write(state, d)
	}
	switch {
	case d.Refusal != nil:
		return nil, cycle.Refuse(d.Refusal)
	case d.Route.Open.Everywhere():
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter refuses the nodes outside the route's Open scope, or outside Relaxed while the search tries that.
func (p *plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	d, found := decisionKey.Read(state)
	switch {
	case !found:
		return fwk.NewStatus(fwk.Error, Name+" must also be enabled at the preFilter extension point")
	case d.Route.Open.Contains(node.Node()):
		return nil
	}
	if widened, _ := cycle.Relaxed.Read(state); widened && d.Route.Relaxed.Open.Contains(node.Node()) {
		return nil
	}
	return cycle.RefuseNode(d.Route.Open.Reason)
}

func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	hints := requeue.Hints(fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
		zone := p.policy.Labels.Of(after)
		sameZone := before != nil && p.policy.Labels.Of(before) == zone
		if sameZone && metav1.GetControllerOfNoCopy(pod) == nil {
			return false
		}
		rules, known := p.cachedRules(pod)
		if sameZone {
			return known && rules.Sharing != nil && rules.Sharing.DomainOf(before) != rules.Sharing.DomainOf(after)
		}
		// A node that changes zone can change the zone of a group with members on it.
		return known && (rules.Allows(zone) || rules.Group != nil && before != nil)
	})
	return append(hints, p.gangHints()...), nil
}

// cachedRules reads only the informer's cache, for callers that hold the scheduling queue's lock.
func (p *plugin) cachedRules(pod *v1.Pod) (*zones.Rules, bool) {
	namespace, found := p.namespaces.Cached(pod.Namespace)
	if !found {
		return nil, false
	}
	rules, err := p.policy.Rules(pod, namespace)
	return rules, err == nil
}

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
	return slices.DeleteFunc(append(notes, d.Situation.States.Note(d.Rules.Allows)), func(note string) bool { return note == "" })
}
