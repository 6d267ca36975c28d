package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/selection"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Profile holds the decision code of one profile's plugins. That of a disabled plugin is nil.
type Profile struct {
	Name      string
	Selection *selection.Policy
	Zones     *zones.Policy
	Fields    *fields.Catalog
}

func compileProfile(written *schedulerconfig.KubeSchedulerProfile, index int) (Profile, error) {
	path := field.NewPath("profiles").Index(index)
	errs := checkNames(written, path)
	profile := Profile{
		Name:      written.SchedulerName,
		Selection: policyOf(written, path, settings.NodeSelectorPlugin, selection.NewPolicy, &errs),
		Zones:     policyOf(written, path, settings.ZonePlacementPlugin, zones.NewPolicy, &errs),
		Fields:    policyOf(written, path, settings.ZoneAnnotatePlugin, fields.NewCatalog, &errs),
	}
	takesNone := func(struct{}, *field.Path) (struct{}, field.ErrorList) { return struct{}{}, nil }
	for i, entry := range written.PluginConfig {
		path := path.Child("pluginConfig").Index(i).Child("args")
		if args, ok := entry.Args.(*schedulerconfig.NodeResourcesFitArgs); ok {
			// Upstream's validation passes over these args, and the plugin later rejects them without a path.
			errs = append(errs, validation.ValidateNodeResourcesFitArgs(path, args))
		} else if _, untyped := entry.Args.(*runtime.Unknown); untyped && slices.Contains(upstream.InTreePlugins(), entry.Name) {
			_, err := CompileArgs(entry.Args, path, takesNone)
			errs = append(errs, err)
		}
	}
	return profile, errors.Join(errs...)
}

// policyOf validates even a disabled plugin's args, which would otherwise fail on the day it is enabled.
func policyOf[Args, Policy any](profile *schedulerconfig.KubeSchedulerProfile, path *field.Path, plugin string,
	compile func(Args, *field.Path) (*Policy, field.ErrorList), errs *[]error) *Policy {
	var args runtime.Object
	for i, entry := range profile.PluginConfig {
		if entry.Name == plugin {
			args, path = entry.Args, path.Child("pluginConfig").Index(i).Child("args")
			break
		}
	}
	policy, err := CompileArgs(args, path, compile)
	*errs = append(*errs, err)
	if !slices.ContainsFunc(profile.Plugins.MultiPoint.Enabled, func(p schedulerconfig.Plugin) bool { return p.Name == plugin }) {
		return nil
	}
	return policy
}

// retiredPlugins are gone from Kubernetes, and older configs still disable them.
var retiredPlugins = []string{"SelectorSpread", "EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"}

// checkNames refuses plugin names that upstream would ignore, or report only once it has an API server.
func checkNames(profile *schedulerconfig.KubeSchedulerProfile, path *field.Path) []error {
	known := append(upstream.InTreePlugins(), settings.Plugins()...)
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

// CompileArgs decodes obj, which was found at path, and validates it with compile. The framework's
// own DecodeInto ignores unknown fields, so a typing mistake would pass unseen.
func CompileArgs[Args, Policy any](obj runtime.Object, path *field.Path, compile func(Args, *field.Path) (Policy, field.ErrorList)) (policy Policy, _ error) {
	var args Args
	errs := decodeArgs(obj, &args, path)
	if len(errs) == 0 {
		policy, errs = compile(args, path)
	}
	const most = 100 // An aggregate takes quadratic time to print.
	if rest := len(errs) - most; rest > 0 {
		errs = append(errs[:most], field.Invalid(path, field.OmitValueType{}, fmt.Sprintf("and %d more errors", rest)))
	}
	return policy, errs.ToAggregate()
}

func decodeArgs[Args any](obj runtime.Object, into *Args, path *field.Path) field.ErrorList {
	if obj == nil {
		return nil
	}
	unknown, ok := obj.(*runtime.Unknown)
	if !ok {
		return field.ErrorList{field.InternalError(path, fmt.Errorf("want raw args, got %T", obj))}
	}
	raw := unknown.Raw
	if unknown.ContentType == runtime.ContentTypeYAML {
		var err error
		if raw, err = yaml.YAMLToJSONStrict(raw); err != nil {
			return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
		}
	}
	if len(raw) == 0 {
		return nil
	}
	strictErrs, err := strictjson.UnmarshalStrict(raw, into)
	if err != nil {
		return field.ErrorList{describe(err, path)}
	}
	var errs field.ErrorList
	for _, strictErr := range strictErrs {
		name := ""
		if fieldErr, ok := errors.AsType[strictjson.FieldError](strictErr); ok {
			name = fieldErr.FieldPath()
		}
		// In-tree args may carry a type, and people copy that habit.
		if name != "apiVersion" && name != "kind" {
			errs = append(errs, field.Forbidden(path.Child(name), strictErr.Error()))
		}
	}
	return errs
}

func describe(err error, path *field.Path) *field.Error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return field.Invalid(path, field.OmitValueType{}, err.Error())
	}
	if mismatch.Field != "" {
		path = path.Child(mismatch.Field)
	}
	want := map[reflect.Kind]string{
		reflect.String: "a string (put numbers and true or false in quotes)",
		reflect.Int32:  "a whole number", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Map: "a map", reflect.Struct: "a map",
	}[mismatch.Type.Kind()]
	return field.TypeInvalid(path, field.OmitValueType{}, fmt.Sprintf("found %s, want %s", strings.Replace(mismatch.Value, "array", "list", 1), want))
}
