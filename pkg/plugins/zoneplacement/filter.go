package zoneplacement

import (
	"context"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nodeindex"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
)

type plugin struct {
	shared     *Factory
	handle     fwk.Handle
	policy     *zones.Policy
	namespaces *requeue.Namespaces
	claims     corelisters.PersistentVolumeClaimLister
	volumes    corelisters.PersistentVolumeLister
	index      nodeindex.Index
}

var (
	_ fwk.PreFilterPlugin   = (*plugin)(nil)
	_ fwk.FilterPlugin      = (*plugin)(nil)
	_ fwk.PostFilterPlugin  = (*plugin)(nil)
	_ fwk.ReservePlugin     = (*plugin)(nil)
	_ fwk.PermitPlugin      = (*plugin)(nil)
	_ fwk.PreBindPlugin     = (*plugin)(nil)
	_ fwk.BindPlugin        = (*plugin)(nil)
	_ fwk.PostBindPlugin    = (*plugin)(nil)
	_ fwk.EnqueueExtensions = (*plugin)(nil)
	_ fwk.SignPlugin        = (*plugin)(nil)
)

func (*plugin) Name() string { return Name }

func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if cycle.Resizing(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	d := p.decision(ctx, state, pod, nodes)
	switch {
	case d.refusal != nil:
		return nil, cycle.Refuse(d.refusal)
	case d.scope.Everywhere():
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return cycle.NotesOf(state).Narrow(func() *fwk.PreFilterResult {
		return p.index.Narrow(nodes, d.scope.Key(), p.admitsNode(d.scope))
	}), nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter enforces the scope, because a nominated node bypasses PreFilter's result.
func (p *plugin) Filter(_ context.Context, state fwk.CycleState, _ *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	d, found := cycle.Read[*decision](state, stateKey)
	switch {
	case !found:
		return fwk.NewStatus(fwk.Error, Name+" must also be enabled at the preFilter extension point")
	case d.scope.Admits(p.policy.Labels.Of(node.Node())):
		return nil
	}
	return cycle.RefuseNode(d.scope.Reason)
}

func (p *plugin) admitsNode(scope zones.Scope) func(*v1.Node) bool {
	return func(node *v1.Node) bool { return scope.Admits(p.policy.Labels.Of(node)) }
}

// SignPod signs only pods whose zones cannot change while they wait in the queue.
func (p *plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if rules, known := p.cachedRules(pod); known && rules.Group == nil && gangs.NameOf(pod).Name == "" {
		if plan, err := rules.Plan("", pod.CreationTimestamp.Time); err == nil && len(plan.Order) == 0 && plan.Changes.IsZero() {
			return []fwk.SignFragment{{Key: settings.Prefix + Name, Value: plan.Open.Key()}}, nil
		}
	}
	return nil, fwk.NewStatus(fwk.Unschedulable, "the pod's zones depend on time or on other pods")
}

func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return requeue.Hints(fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
		zone := p.policy.Labels.Of(after)
		if before != nil && p.policy.Labels.Of(before) == zone {
			return false
		}
		rules, known := p.cachedRules(pod)
		// A node that changes zone can take a group's zone with it.
		return known && (rules.Allows(zone) || rules.Group != nil && before != nil)
	}), nil
}

// cachedRules is for callers that hold the scheduling queue's lock.
func (p *plugin) cachedRules(pod *v1.Pod) (*zones.Rules, bool) {
	namespace, found := p.namespaces.Cached(pod.Namespace)
	if !found {
		return nil, false
	}
	rules, err := p.policy.Rules(pod, namespace)
	return rules, err == nil
}
