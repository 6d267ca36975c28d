package placement

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const seatKey cycle.Key[seat] = Name + "/seat"

// seat is what a pod holds from Reserve until it is bound.
type seat struct {
	// zone is its node's.
	zone string
	// domain is where it counts, if it has a share.
	domain shares.Domain
	// reservation is nil unless the pod is on its way to its group's zone.
	reservation *groups.Reservation
	// unshelter is nil unless it is on its way to the group's refuge.
	unshelter func()
}

// Reserve gives the pod's group the node's zone, unless the pod falls back from it, and counts a pod with a share there.
func (p *plugin) Reserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	d, found := decisionKey.Read(state)
	if !found {
		return nil
	}
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	taken := seat{zone: p.policy.Labels.Of(node.Node())}
	_, simulated := cycle.Simulated.Read(state)
	if d.share != nil && !simulated {
		taken.domain = d.share.DomainOf(node.Node())
		cycle.Cost.Write(state, p.shared.Workloads.Reserve(pod, node.Node()))
	}
	switch {
	case d.rules.Group == nil:
	case !d.plan.FoundsGroup && taken.zone != d.plan.GroupZone:
		cycle.FellBackFrom.Write(state, d.plan.GroupZone)
		if d.plan.FallsBack && !simulated {
			taken.unshelter = p.shared.groups.Shelter(*d.rules.Group, p.policy.Labels, pod.UID, taken.zone)
		}
	case !simulated:
		taken.reservation = p.shared.groups.Reserve(*d.rules.Group, p.policy, pod, taken.zone)
	}
	seatKey.Write(state, taken)
	return nil
}

func (p *plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	if _, counted := cycle.Cost.Read(state); counted {
		p.shared.Workloads.Unreserve(pod)
	}
	if taken, _ := seatKey.Read(state); taken.reservation != nil {
		taken.reservation.Failed()
	} else if taken.unshelter != nil {
		taken.unshelter()
	}
	if _, simulated := cycle.Simulated.Read(state); !simulated && p.shared.gangs != nil {
		p.shared.gangs.Unreserved(pod)
	}
}

func (p *plugin) PreBindPreFlight(_ context.Context, _ fwk.CycleState, pod *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	return nil, cycle.PreBindOnlyForExtender(p.handle, pod)
}

// PreBind stands in for Bind where an extender binds.
func (p *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if !cycle.BoundByExtender(p.handle, pod) {
		return nil
	}
	return p.record(ctx, state, pod, nodeName)
}

// Bind stores the group's zone and leaves the binding to the next plugin. This
// late, a member that waits for its volumes does not hold up the others.
func (p *plugin) Bind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if status := p.record(ctx, state, pod, nodeName); !status.IsSuccess() {
		return status
	}
	return fwk.NewStatus(fwk.Skip)
}

// annotate stands in for ZoneAnnotate, in a profile that has another plugin bind.
func (p *plugin) annotate(ctx context.Context, state fwk.CycleState, pod *v1.Pod) error {
	annotations := map[string]string{}
	if cost, _ := cycle.Cost.Read(state); len(cost) > 0 && !cycle.AuthorSetCost(p.handle, pod) {
		maps.Copy(annotations, cost)
	}
	if zone, _ := cycle.FellBackFrom.Read(state); zone != pod.Annotations[settings.FellBackFrom] {
		annotations[settings.FellBackFrom] = zone
	}
	if len(annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: pod.UID, Annotations: annotations}})
	if err == nil {
		_, err = p.handle.ClientSet().CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// record stores the group's zone, or that the pod falls back from it, and the pod's deletion cost.
func (p *plugin) record(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	// A pod can wait minutes for its volumes. A gang that has been let through is bound whole, wherever it is.
	if d, found := decisionKey.Read(state); found && !d.hasSeat() && p.inClosedZone(pod, nodeName) {
		return fwk.NewStatus(fwk.Error, justClosed)
	}
	if onBinding, _ := cycle.Annotates.Read(state); !onBinding {
		if err := p.annotate(ctx, state, pod); err != nil {
			return fwk.AsStatus(fmt.Errorf("noting the pod's deletion cost, or that it falls back from its group's zone: %w", err))
		}
	}
	if taken, _ := seatKey.Read(state); taken.reservation != nil {
		return fwk.AsStatus(taken.reservation.Claim(ctx))
	}
	return nil
}

func (p *plugin) PostBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	taken, _ := seatKey.Read(state)
	if taken.reservation != nil {
		taken.reservation.Bound()
	}
	if p.shared.gangs != nil {
		p.shared.gangs.Bound(pod)
	}
	d, found := decisionKey.Read(state)
	if found && d.share != nil {
		p.reportShare(ctx, pod, d.share, taken.domain)
	}
	if !found || d.plan.Home == "" || d.plan.Home == taken.zone {
		return
	}
	where := "zone " + message.Quote(taken.zone)
	if taken.zone == "" {
		where = "a node without a zone"
	}
	klog.FromContext(ctx).Info("The pod fell back from its home zone", "pod", klog.KObj(pod), "home", d.plan.Home, "zone", taken.zone, "setting", d.plan.HomeFrom.Name)
	metrics.Fallbacks.WithLabelValues(string(d.plan.HomeFrom.Name)).Inc()
	p.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeNormal, "ZoneFallback", "Binding",
		"Fell back to %s from its home zone %s (%s)", where, message.Quote(d.plan.Home), d.plan.HomeFrom.Origin())
}
