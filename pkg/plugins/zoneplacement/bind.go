package zoneplacement

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Reserve gives the pod's group the node's zone, unless the pod falls back from it.
func (p *plugin) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	d, found := cycle.Read[*decision](state, stateKey)
	if !found {
		return nil
	}
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	d.zone = p.policy.Labels.Of(node.Node())
	switch {
	case d.rules.Group == nil:
	case d.plan.FoundsGroup || d.zone == d.groupZone:
		d.reservation = p.shared.groups.Reserve(*d.rules.Group, p.policy, pod, d.zone)
	default:
		cycle.NotesOf(state).FellBackFrom = d.groupZone
	}
	return nil
}

func (*plugin) Unreserve(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ string) {
	d, found := cycle.Read[*decision](state, stateKey)
	if !found {
		return
	}
	if d.reservation != nil {
		d.reservation.Failed()
	}
	if d.gang != nil {
		d.gang.Unreserved()
	}
}

func (p *plugin) PreBindPreFlight(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	return nil, cycle.PreBindOnlyForExtender(p.handle, pod)
}

// PreBind stands in for Bind where an extender binds.
func (p *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	if !cycle.BoundByExtender(p.handle, pod) {
		return nil
	}
	return p.record(ctx, state, pod)
}

// Bind stores the group's zone and leaves the binding to the next plugin. This
// late, a member that waits for its volumes does not hold up the others.
func (p *plugin) Bind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	if status := p.record(ctx, state, pod); !status.IsSuccess() {
		return status
	}
	return fwk.NewStatus(fwk.Skip)
}

// record stores the group's zone, or that the pod falls back from it.
func (p *plugin) record(ctx context.Context, state fwk.CycleState, pod *v1.Pod) *fwk.Status {
	if notes := cycle.NotesOf(state); !notes.Annotated && notes.FellBackFrom != pod.Annotations[settings.FellBackFrom] {
		// A zone is a label value, which Go and JSON quote alike.
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, settings.FellBackFrom, notes.FellBackFrom)
		if _, err := p.handle.ClientSet().CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return fwk.AsStatus(fmt.Errorf("noting that the pod falls back from its group's zone: %w", err))
		}
	}
	if d, found := cycle.Read[*decision](state, stateKey); found && d.reservation != nil {
		return fwk.AsStatus(d.reservation.Claim(ctx))
	}
	return nil
}

func (p *plugin) PostBind(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	d, found := cycle.Read[*decision](state, stateKey)
	if !found {
		return
	}
	if d.reservation != nil {
		d.reservation.Bound()
	}
	if d.plan.Home == "" || d.plan.Home == d.zone {
		return
	}
	where := "zone " + message.Quote(d.zone)
	if d.zone == "" {
		where = "a node without a zone"
	}
	metrics.Fallbacks.WithLabelValues(string(d.plan.HomeFrom.Name)).Inc()
	p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeNormal, "ZoneFallback", "Binding",
		"Fell back to %s from its home zone %s (%s)", where, message.Quote(d.plan.Home), d.plan.HomeFrom.Origin())
}
