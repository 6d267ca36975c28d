package check

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func isSetting(key string) bool {
	return slices.ContainsFunc(settings.Definitions(), func(d settings.Definition) bool { return d.Name.Key() == key })
}

// resembles reports whether two names differ in one place only, by two letters at most.
func resembles(typed, meant string) bool {
	// The lengths first, because many pods may share one long name.
	if typed == meant || max(len(typed)-len(meant), len(meant)-len(typed)) > 2 {
		return false
	}
	a, b := strings.ToLower(typed), strings.ToLower(meant)
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 2 && len(b) <= 2
}

var withoutSeparators = strings.NewReplacer("-", "", "_", "", ".", "")

// mistypedPrefix returns the setting that a key outside the prefix was meant to be, or "".
// The scheduler cannot report these: to it they are someone else's annotations.
func mistypedPrefix(key string) string {
	if strings.HasPrefix(key, settings.Prefix) {
		return ""
	}
	domain, _, _ := strings.Cut(key, "/")
	squeezed := withoutSeparators.Replace(strings.ToLower(domain))
	if strings.HasPrefix(squeezed, "zonescheduler") || resembles(domain+"/", settings.Prefix) {
		var keys []string
		for _, d := range settings.Definitions() {
			keys = append(keys, d.Name.Key())
		}
		return message.Nearest(key, keys)
	}
	return ""
}

// checkNames reports the keys that are nearly settings, and removes them from annotations.
func (s *subject) checkNames(annotations map[string]string, path *field.Path) {
	for _, name := range settings.Unknown(annotations) {
		s.addf(Error, path.Key(name.Key()), "%s", settings.UnknownCause(name))
		delete(annotations, name.Key())
	}
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if meant := mistypedPrefix(key); meant != "" {
			s.addf(Error, path.Key(key), "this is no setting, and is ignored; did you mean %q?", meant)
		}
	}
}

// checkStrays reports settings that stand anywhere but in the annotations of a pod or a Namespace.
func (s *subject) checkStrays(templates []*manifest.Template) {
	var home *field.Path
	if s.Is("Namespace") {
		home = field.NewPath("metadata", "annotations")
	} else if len(templates) > 0 {
		home = templates[0].MetadataPath.Child("annotations")
	}
	inTemplates := sets.New[string]()
	for _, template := range templates {
		inTemplates.Insert(slices.Collect(maps.Keys(template.Annotations))...)
	}
	for _, stray := range s.Strays(templates) {
		onWorkload := stray.Own && len(templates) > 0
		switch {
		case !isSetting(stray.Key) && !onWorkload, stray.Own && s.Is("Namespace"):
		case onWorkload && inTemplates.Has(stray.Key):
			// Charts put common annotations in both places.
		case home == nil:
			s.addf(Warning, stray.Path, "settings are read from pods and Namespaces only, so this does nothing unless a controller copies it to its pods")
		case len(templates) > 0 && templates[0].Custom:
			s.addf(Warning, stray.Path, "this does nothing unless the operator copies it to its pods: move it to %s", home)
		default:
			s.addf(Error, stray.Path, "a setting does nothing here: move it to %s", home)
		}
	}
}
