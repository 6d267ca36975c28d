package explain

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// filter is one rule. reject returns its reason against a node, or "".
type filter struct {
	plugin string
	reject func(*framework.NodeInfo) string
}

func (e *explainer) ownFilters() []filter {
	var filters []filter
	if e.selector != nil {
		filters = append(filters, filter{settings.NodeSelectorPlugin, func(info *framework.NodeInfo) string { return e.selector.Reject(info.Node()) }})
	}
	filters = append(filters, filter{settings.ZonePlacementPlugin, func(info *framework.NodeInfo) string {
		if e.plan.Open.Admits(e.labels.Of(info.Node())) {
			return ""
		}
		return e.plan.Open.Reason
	}})
	if e.request != nil {
		filters = append(filters, filter{settings.ZoneAnnotatePlugin, func(info *framework.NodeInfo) string { return e.request.Reject(info.Node()) }})
	}
	return filters
}

// sift runs the filters on every node, and then follows the plan's order of zones.
func (e *explainer) sift() {
	own := e.ownFilters()
	filters := slices.Concat(own, e.inTreeFilters())
	byName := map[string]*Zone{}
	var fitting, admitted []*v1.Node
	for _, info := range cluster.NodeInfos(e.Nodes, e.Neighbours) {
		name := e.labels.Of(info.Node())
		byName[name] = cmp.Or(byName[name], &Zone{Name: name})
		passed := byName[name].count(info, filters)
		if passed >= len(own) {
			admitted = append(admitted, info.Node())
		}
		if passed == len(filters) {
			fitting = append(fitting, info.Node())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		e.out.Zones = append(e.out.Zones, byName[name])
	}
	if i := slices.IndexFunc(e.plan.Order, func(name string) bool { return byName[name] != nil && byName[name].Fit > 0 }); i >= 0 {
		fitting = slices.DeleteFunc(fitting, func(node *v1.Node) bool { return e.labels.Of(node) != e.plan.Order[i] })
	}
	for _, node := range fitting {
		e.out.Candidates = append(e.out.Candidates, node.Name)
	}
	slices.Sort(e.out.Candidates)
	if len(fitting) == 0 {
		// What the pod would get once there is room.
		fitting = admitted
	}
	e.listValues(fitting)
}

// count enters a node, and returns how many filters it passed.
func (z *Zone) count(info *framework.NodeInfo, filters []filter) int {
	z.Nodes++
	for passed, f := range filters {
		reason := f.reject(info)
		if reason == "" {
			continue
		}
		i := slices.IndexFunc(z.Removed, func(r Removal) bool { return r.Reason == reason })
		if i < 0 {
			i, z.Removed = len(z.Removed), append(z.Removed, Removal{Plugin: f.plugin, Reason: reason})
		}
		z.Removed[i].Nodes++
		return passed
	}
	z.Fit++
	return len(filters)
}
