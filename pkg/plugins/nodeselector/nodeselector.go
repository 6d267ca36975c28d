// Package nodeselector is the scheduler plugin that filters nodes by a pod's spec.nodeSelector and zone-scheduler.io/node-selector setting.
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
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = settings.NodeSelectorPlugin

// Args is the plugin's entry in pluginConfig.
type Args = selection.Args

type plugin struct {
	policy     *selection.Policy
	namespaces *requeue.Namespaces
}

var (
	_ fwk.PreFilterPlugin   = (*plugin)(nil)
	_ fwk.FilterPlugin      = (*plugin)(nil)
	_ fwk.EnqueueExtensions = (*plugin)(nil)
)

// New is the plugin's factory. Enable it before NodeAffinity, whose message for a failed spec.nodeSelector does not name the label.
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

func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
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
	cycle.Selector.Write(state, rule)
	return nil, nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	rule, found := cycle.Selector.Read(state)
	if !found {
		var err error
		if rule, err = p.rule(ctx, pod); err != nil {
			return cycle.Refuse(err)
		}
	}
	return cycle.RefuseNode(rule.Reject(node.Node()))
}

func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return requeue.Hints(fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
		namespace, found := p.namespaces.Cached(pod.Namespace)
		if !found {
			return false
		}
		rule, err := p.policy.Rule(pod, namespace)
		return err == nil && rule.Admits(after) && (before == nil || !rule.Admits(before))
	}), nil
}

func (p *plugin) rule(ctx context.Context, pod *v1.Pod) (*selection.Rule, error) {
	namespace, err := p.namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	return p.policy.Rule(pod, namespace)
}
