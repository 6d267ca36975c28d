package zoneplacement

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

const stateKey fwk.StateKey = Name

var errNotInstalled = errors.New("this scheduler did not call zoneplacement's Factory.Install, which an order of zones and PodGroups need")

// decision is made once in a cycle, so that every search in it sees one clock and one group.
type decision struct {
	pod       types.UID
	rules     *zones.Rules
	groupZone string
	plan      zones.Plan
	refusal   error
	gang      *gangs.Attempt

	// scope is the part of the plan that is being searched.
	scope zones.Scope

	// zone is the chosen node's.
	zone        string
	reservation *groups.Reservation
}

func (d *decision) Clone() fwk.StateData { return d }

func (p *plugin) decision(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) *decision {
	if d, found := cycle.Read[*decision](state, stateKey); found {
		return d
	}
	// Only the leader has scheduling cycles.
	p.shared.lead()
	d := &decision{pod: pod.UID}
	d.refusal = p.applyRules(ctx, d, pod)
	if !d.plan.Changes.IsZero() {
		p.shared.alarms.Set(pod, d.plan.Changes)
	}
	if p.shared.gangs != nil {
		p.joinGang(ctx, d, pod, nodes)
	} else if d.refusal == nil && (len(d.plan.Order) > 0 || gangs.NameOf(pod).Name != "") {
		d.refusal = errNotInstalled
	}
	d.scope = d.plan.Open
	state.Write(stateKey, d)
	return d
}

func (p *plugin) applyRules(ctx context.Context, d *decision, pod *v1.Pod) error {
	namespace, err := p.namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return err
	}
	if d.rules, err = p.policy.Rules(pod, namespace); err != nil {
		return err
	}
	if d.rules.Group != nil {
		if answer := p.shared.groups.Find(*d.rules.Group, p.policy.Labels); answer.Nominee != pod.UID {
			d.groupZone = answer.For(d.rules)
		}
	}
	d.plan, err = d.rules.Plan(d.groupZone, time.Now())
	return err
}
