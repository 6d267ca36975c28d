package placement

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// joinGang also runs for a pod with invalid settings, so that its gang learns that it cannot count on it.
func (p *plugin) joinGang(ctx context.Context, d *decision, pod *v1.Pod, now time.Time) {
	placement := gangs.Placement{Handle: p.handle, Widens: d.plan.Changes}
	if d.refusal == nil && d.rules.Group != nil {
		placement.ZoneOf, placement.MayScatter = p.policy.Labels.Of, d.rules.MayFallBack(now)
		candidates, zone := d.plan.Open, d.plan.GroupZone
		if d.plan.TakesRefuge {
			zone = d.plan.Refuge
		}
		if zone != "" && d.rules.Allows(zone) {
			candidates = zones.Only(p.policy.Labels, scope.NewSet(zone), "the zone of the group")
		}
		placement.GroupKey, placement.Candidates, placement.Chooses = d.rules.Group.Key, d.situation.Service.WithoutClosed(candidates), d.plan.Gathers()
	}
	attempt, err := p.shared.gangs.Admit(ctx, pod, placement, upstream.Nodes(p.handle))
	if logger := klog.FromContext(ctx).V(2); err != nil {
		logger.Info("The gang holds its member back", "podGroup", gangs.NameOf(pod), "cause", err)
	} else if attempt != nil {
		logger.Info("The gang lets its member try", "podGroup", gangs.NameOf(pod), "zones", attempt.Zones, "mayPreempt", attempt.MayPreempt)
	}
	if d.refusal == nil {
		d.refusal = err
	}
	if d.gang = attempt; attempt != nil && len(attempt.Zones) > 0 {
		d.plan.Open = zones.Only(p.policy.Labels, scope.NewSet(attempt.Zones...), "where PodGroup "+message.Quote(gangs.NameOf(pod).Name)+" may fit as a whole")
	}
}

// Permit holds a gang's member until enough of them have nodes.
func (*plugin) Permit(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ string) (*fwk.Status, time.Duration) {
	d, found := decisionKey.Read(state)
	if !found || d.gang == nil {
		return nil, 0
	}
	seat, _ := seatKey.Read(state)
	wait, err := d.gang.Permit(seat.zone)
	switch {
	case err != nil:
		return cycle.Refuse(err), 0
	case wait > 0:
		return fwk.NewStatus(fwk.Wait), wait
	}
	return nil, 0
}
