package upstream

import (
	"slices"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// Plugins returns a profile's plugins that are a T. The framework shows its
// instances only as sources of queueing hints, which leaves out those that merely score.
func Plugins[T any](profile framework.Framework) []T {
	var found []T
	for _, plugin := range profile.EnqueueExtensions() {
		if wanted, ok := plugin.(T); ok {
			found = append(found, wanted)
		}
	}
	return found
}

// Plugin returns the one with that name.
func Plugin[T fwk.Plugin](profile framework.Framework, name string) (plugin T, found bool) {
	all := Plugins[T](profile)
	if i := slices.IndexFunc(all, func(p T) bool { return p.Name() == name }); i >= 0 {
		return all[i], true
	}
	return plugin, false
}

// absoluteScorers give a node a score that does not depend on which other nodes fit.
// The others scale theirs to the highest and lowest among those nodes.
var absoluteScorers = []string{names.NodeResourcesFit, names.NodeResourcesBalancedAllocation, names.ImageLocality}

// AbsoluteWeights returns the weights of a profile's absolute scorers, by name.
func AbsoluteWeights(profile framework.Framework) map[string]int64 {
	weights := map[string]int64{}
	for _, plugin := range profile.ListPlugins().Score.Enabled {
		if slices.Contains(absoluteScorers, plugin.Name) {
			weights[plugin.Name] = int64(plugin.Weight)
		}
	}
	return weights
}

// LocalFilters returns the in-tree filters that read nothing but the node, its pods and
// what a FilterShaper covers. Their refusal of a shape stands until that node changes.
func LocalFilters() []string {
	return []string{names.NodeUnschedulable, names.NodeName, names.TaintToleration, names.NodeAffinity, names.NodePorts, names.NodeResourcesFit}
}
