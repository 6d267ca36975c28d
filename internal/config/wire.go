package config

import (
	"slices"

	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// wire puts the three plugins first in a defaulted profile. Their filters then
// give the reasons, and ZoneAnnotate binds before DefaultBinder can.
//
// A plugin's extension points only work together, so disabling it by name at
// any of them disables it everywhere, and "*" disables none of the three.
func wire(plugins *configv1.Plugins) {
	filtering := []*configv1.PluginSet{&plugins.MultiPoint, &plugins.PreFilter, &plugins.Filter}
	binding := append(slices.Clone(filtering), &plugins.Reserve, &plugins.PreBind, &plugins.Bind)
	all := append(slices.Clone(binding), &plugins.PostFilter, &plugins.Permit, &plugins.PostBind)
	points := map[string][]*configv1.PluginSet{
		settings.NodeSelectorPlugin:  filtering,
		settings.ZonePlacementPlugin: all,
		settings.ZoneAnnotatePlugin:  binding,
	}
	for _, name := range slices.Backward(settings.Plugins()) {
		named := func(p configv1.Plugin) bool { return p.Name == name }
		disabled := slices.ContainsFunc(all, func(set *configv1.PluginSet) bool {
			// Disabling and enabling at one point is upstream's way to reorder.
			return slices.ContainsFunc(set.Disabled, named) && !slices.ContainsFunc(set.Enabled, named)
		})
		for _, set := range points[name] {
			set.Enabled = slices.DeleteFunc(set.Enabled, named)
			if disabled {
				continue
			}
			set.Disabled = slices.DeleteFunc(set.Disabled, named)
			// A point with entries of its own puts those first, or ignores multiPoint altogether.
			if set == &plugins.MultiPoint || len(set.Enabled) > 0 || slices.Contains(set.Disabled, configv1.Plugin{Name: "*"}) {
				set.Enabled = slices.Insert(set.Enabled, 0, configv1.Plugin{Name: name})
			}
		}
	}
}
