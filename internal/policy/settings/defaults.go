package settings

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ValidateDefaults checks the defaults in a plugin's args. parse is the function with which that plugin reads a
// pod's settings, so a default that passes here cannot fail for a pod later.
func ValidateDefaults(plugin string, defaults map[string]string, path *field.Path, parse func(Sources) error) field.ErrorList {
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		definition, known := define(Name(name))
		switch {
		case strings.HasPrefix(name, Prefix):
			errs = append(errs, field.Invalid(path.Key(name), name, "leave out the prefix "+Prefix))
		case !known:
			errs = append(errs, field.Invalid(path.Key(name), name, UnknownCause(Name(name))))
		case definition.Name == ReturnAfter:
			errs = append(errs, field.Invalid(path.Key(name), name, "this setting evicts pods, so it is read only from the pod itself"))
		case definition.Plugin != plugin:
			errs = append(errs, field.Invalid(path.Key(name), name, "this setting belongs in the defaults of "+definition.Plugin))
		}
	}
	if err := parse(Sources{Defaults: defaults}); err != nil {
		cause := err.Error()
		if invalid, ok := errors.AsType[*Error](err); ok {
			path, cause = path.Key(string(invalid.Value.Name)), invalid.Cause
		}
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, cause))
	}
	return errs
}
