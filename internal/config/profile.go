package config

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"

	"github.com/zone-scheduler/zone-scheduler/internal/config/pluginargs"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/selection"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Profile holds the decision code of one profile's plugins. That of a disabled plugin is nil.
type Profile struct {
	Name      string
	Selection *selection.Policy
	Zones     *zones.Policy
	Fields    *fields.Catalog
}

func compileProfile(written *schedulerconfig.KubeSchedulerProfile, index int) (Profile, []error) {
	path := field.NewPath("profiles").Index(index)
	errs := checkNames(written, path)
	profile := Profile{
		Name:      written.SchedulerName,
		Selection: compileArgs(written, path, settings.NodeSelectorPlugin, selection.NewPolicy, &errs),
		Zones:     compileArgs(written, path, settings.ZonePlacementPlugin, zones.NewPolicy, &errs),
		Fields:    compileArgs(written, path, settings.ZoneAnnotatePlugin, fields.NewCatalog, &errs),
	}
	for i, entry := range written.PluginConfig {
		if _, untyped := entry.Args.(*runtime.Unknown); untyped && plugins.NewInTreeRegistry()[entry.Name] != nil {
			takesNone := func(struct{}, *field.Path) (struct{}, field.ErrorList) { return struct{}{}, nil }
			if _, err := pluginargs.Compile(entry.Args, path.Child("pluginConfig").Index(i).Child("args"), takesNone); err != nil {
				errs = append(errs, err)
			}
		}
		// Upstream's validation passes over these args, and the plugin later rejects them without a path.
		if args, ok := entry.Args.(*schedulerconfig.NodeResourcesFitArgs); ok {
			if err := validation.ValidateNodeResourcesFitArgs(path.Child("pluginConfig").Index(i).Child("args"), args); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return profile, errs
}

// compileArgs validates even a disabled plugin's args, which would otherwise fail on the day it is enabled.
func compileArgs[Args, Policy any](profile *schedulerconfig.KubeSchedulerProfile, path *field.Path, plugin string,
	compile func(Args, *field.Path) (*Policy, field.ErrorList), errs *[]error) *Policy {
	var args runtime.Object
	for i, entry := range profile.PluginConfig {
		if entry.Name == plugin {
			args, path = entry.Args, path.Child("pluginConfig").Index(i).Child("args")
			break
		}
	}
	policy, err := pluginargs.Compile(args, path, compile)
	if err != nil {
		*errs = append(*errs, err)
	}
	if !slices.ContainsFunc(profile.Plugins.MultiPoint.Enabled, func(p schedulerconfig.Plugin) bool { return p.Name == plugin }) {
		return nil
	}
	return policy
}

// retiredPlugins are gone from Kubernetes, and older configs still disable them.
var retiredPlugins = []string{"SelectorSpread", "EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"}

// checkNames refuses plugin names that upstream would ignore, or report only once it has an API server.
func checkNames(profile *schedulerconfig.KubeSchedulerProfile, path *field.Path) []error {
	known := append(slices.Sorted(maps.Keys(plugins.NewInTreeRegistry())), settings.Plugins()...)
	var errs []error
	check := func(name string, path *field.Path) {
		if !slices.Contains(known, name) {
			errs = append(errs, field.Invalid(path.Child("name"), name, fmt.Sprintf("unknown plugin; did you mean %q?", message.Nearest(name, known))))
		}
	}
	for i, entry := range profile.PluginConfig {
		check(entry.Name, path.Child("pluginConfig").Index(i))
	}
	p := profile.Plugins
	points := map[string]schedulerconfig.PluginSet{
		"multiPoint": p.MultiPoint, "preEnqueue": p.PreEnqueue, "queueSort": p.QueueSort, "preFilter": p.PreFilter, "filter": p.Filter,
		"postFilter": p.PostFilter, "preScore": p.PreScore, "score": p.Score, "reserve": p.Reserve, "permit": p.Permit,
		"preBind": p.PreBind, "bind": p.Bind, "postBind": p.PostBind,
	}
	for _, point := range slices.Sorted(maps.Keys(points)) {
		for _, plugin := range points[point].Enabled {
			// No index: defaulting has moved the entries.
			check(plugin.Name, path.Child("plugins", point, "enabled"))
		}
		for i, plugin := range points[point].Disabled {
			if plugin.Name != "*" && !slices.Contains(retiredPlugins, plugin.Name) {
				check(plugin.Name, path.Child("plugins", point, "disabled").Index(i))
			}
		}
	}
	return errs
}
