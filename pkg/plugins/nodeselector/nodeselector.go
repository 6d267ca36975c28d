// Package nodeselector is the scheduler plugin that filters nodes by a pod's
// spec.nodeSelector and its zone-scheduler.io/node-selector setting.
package nodeselector

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/config/pluginargs"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/selection"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nodeindex"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = settings.NodeSelectorPlugin

const stateKey fwk.StateKey = Name

// Args is the plugin's entry in pluginConfig.
type Args = selection.Args

type plugin struct {
	policy     *selection.Policy
	namespaces *requeue.Namespaces
	index      nodeindex.Index
}

var (
	_ fwk.PreFilterPlugin   = (*plugin)(nil)
	_ fwk.FilterPlugin      = (*plugin)(nil)
	_ fwk.EnqueueExtensions = (*plugin)(nil)
	_ fwk.SignPlugin        = (*plugin)(nil)
)

type cycleState struct{ *selection.Rule }

func (s cycleState) Clone() fwk.StateData { return s }

// New is the plugin's factory. Enable it before NodeAffinity, whose reason for
// a spec.nodeSelector names no label.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	policy, err := pluginargs.Compile(args, field.NewPath("args"), selection.NewPolicy)
	if err != nil {
		return nil, err
	}
	namespaces, err := requeue.WatchNamespaces(ctx, handle)
	if err != nil {
		return nil, err
	}
	return &plugin{policy: policy, namespaces: namespaces}, nil
}

func (*plugin) Name() string { return Name }

func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if cycle.Resizing(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	rule, err := p.rule(ctx, pod)
	if err != nil {
		return nil, cycle.Refuse(err)
	}
	if rule.Empty() {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	state.Write(stateKey, cycleState{rule})
	return cycle.NotesOf(state).Narrow(func() *fwk.PreFilterResult {
		return p.index.Narrow(nodes, rule.Key(), rule.Admits)
	}), nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter enforces the rule, because a nominated node bypasses PreFilter's result.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	stored, found := cycle.Read[cycleState](state, stateKey)
	if !found {
		var err error
		if stored.Rule, err = p.rule(ctx, pod); err != nil {
			return cycle.Refuse(err)
		}
	}
	return cycle.RefuseNode(stored.Reject(node.Node()))
}

func (p *plugin) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	rule, known := p.cachedRule(pod)
	if !known {
		return nil, fwk.NewStatus(fwk.Unschedulable, "the pod's settings are invalid or not known yet")
	}
	return []fwk.SignFragment{{Key: settings.Prefix + Name, Value: rule.Key()}}, nil
}

func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return requeue.Hints(fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
		rule, known := p.cachedRule(pod)
		return known && rule.Admits(after) && (before == nil || !rule.Admits(before))
	}), nil
}

func (p *plugin) rule(ctx context.Context, pod *v1.Pod) (*selection.Rule, error) {
	namespace, err := p.namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	return p.policy.Rule(pod, namespace)
}

// cachedRule is for callers that hold the scheduling queue's lock.
func (p *plugin) cachedRule(pod *v1.Pod) (*selection.Rule, bool) {
	namespace, found := p.namespaces.Cached(pod.Namespace)
	if !found {
		return nil, false
	}
	rule, err := p.policy.Rule(pod, namespace)
	return rule, err == nil
}
