package upstream

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// RecountSpread makes a pod's hard topology spread count only the nodes that counted accepts, and lowers each minDomains by lapsed's result.
// It runs PodTopologySpread's PreFilter again, which overwrites the state that its Filter reads.
func RecountSpread(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *v1.Pod, counted func(*v1.Node) bool, lapsed func(key string, nodes []*v1.Node) int32) *fwk.Status {
	if state.GetSkipFilterPlugins().Has(names.PodTopologySpread) {
		return nil
	}
	plugin, enabled := Plugin[fwk.PreFilterPlugin](profile, names.PodTopologySpread)
	if !enabled {
		return nil
	}
	var all []*v1.Node
	var some []fwk.NodeInfo
	for _, info := range Nodes(profile) {
		if all = append(all, info.Node()); counted(info.Node()) {
			some = append(some, info)
		}
	}
	lowered := *pod
	lowered.Spec.TopologySpreadConstraints = slices.Clone(pod.Spec.TopologySpreadConstraints)
	for i, c := range pod.Spec.TopologySpreadConstraints {
		if c.MinDomains != nil {
			lowered.Spec.TopologySpreadConstraints[i].MinDomains = new(max(*c.MinDomains-lapsed(c.TopologyKey, all), 1))
		}
	}
	if _, status := plugin.PreFilter(ctx, state, &lowered, some); !status.IsSkip() {
		return status
	}
	return nil
}
