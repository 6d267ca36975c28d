package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// builtIn has the API group of each built-in kind of workload, and the path to its pod template.
var builtIn = map[string]struct {
	group string
	path  []string
}{
	"Pod":                   {"", nil},
	"PodTemplate":           {"", []string{"template"}},
	"ReplicationController": {"", []string{"spec", "template"}},
	"Deployment":            {"apps", []string{"spec", "template"}},
	"ReplicaSet":            {"apps", []string{"spec", "template"}},
	"StatefulSet":           {"apps", []string{"spec", "template"}},
	"DaemonSet":             {"apps", []string{"spec", "template"}},
	"Job":                   {"batch", []string{"spec", "template"}},
	"CronJob":               {"batch", []string{"spec", "jobTemplate", "spec", "template"}},
}

// Template is what an object says about its pods.
type Template struct {
	v1.PodTemplateSpec
	Owner *Object
	// MetadataPath and SpecPath lead to the two halves. SpecPath is nil where a
	// custom resource gives only its pods' annotations.
	MetadataPath, SpecPath *field.Path
	// Custom is set if an operator makes the pods, and may add anything to them.
	Custom bool
	// Numbered is set if that operator is known to give each pod an ordinal.
	Numbered bool
	// Written is the template in the owner's map, for a caller that changes it. It is nil where SpecPath is.
	Written map[string]any

	writtenAnnotations tree
	// claims are a StatefulSet's volumeClaimTemplates.
	claims []any
}

// Templates returns a built-in workload's one template, or all that a custom resource or an embedded document holds.
func (o *Object) Templates() (templates []*Template, invalid *Invalid) {
	group := o.GroupVersionKind().Group
	switch kind, known := builtIn[o.GetKind()]; {
	case o.Holder != nil:
		templates, invalid = o.search(o.Object, nil, o.embeddedTemplate)
	case known && kind.group == group:
		var path *field.Path
		for _, step := range kind.path {
			path = path.Child(step)
		}
		// A patch may have none.
		if node := subtree(o.Object, kind.path...); node != nil {
			templates = make([]*Template, 1)
			templates[0], invalid = o.template(node, path)
		}
	case (group == "" || group == "apps" || group == "batch") && o.hasAnyContainers():
		// A mistyped workload must not pass as a custom resource, which is judged more leniently.
		meant := message.Nearest(o.GetKind(), slices.Sorted(maps.Keys(builtIn)))
		invalid = &Invalid{Path: field.NewPath("kind"), Detail: fmt.Sprintf("apiVersion %s has no workload %s; did you mean %s of %s?",
			message.Quote(o.GetAPIVersion()), message.Quote(o.GetKind()), meant, strings.TrimPrefix(builtIn[meant].group+"/v1", "/"))}
	default:
		templates, invalid = o.search(o.Object["spec"], field.NewPath("spec"), o.customTemplate)
	}
	if len(templates) > 0 {
		templates[0].claims, _ = subtree(o.Object, "spec")["volumeClaimTemplates"].([]any)
	}
	return templates, invalid
}

func (o *Object) hasAnyContainers() (found bool) {
	walk(o.Object["spec"], nil, func(node tree, _ *field.Path) bool {
		found = found || node["containers"] != nil
		return !found
	})
	return found
}

func (o *Object) template(node tree, path *field.Path) (*Template, *Invalid) {
	t := &Template{Owner: o, Written: node, MetadataPath: path.Child("metadata"), SpecPath: path.Child("spec")}
	if costly := o.checkCost(subtree(node, "spec"), t.SpecPath); costly != nil {
		return t, costly
	}
	return t, cmp.Or(t.decodeMetadata(subtree(node, "metadata")), decode(subtree(node, "spec"), t.SpecPath, &t.Spec))
}

func (t *Template) decodeMetadata(metadata tree) *Invalid {
	t.writtenAnnotations = subtree(metadata, "annotations")
	return decode(metadata, t.MetadataPath, &t.ObjectMeta)
}

// WrittenSchedulerName returns the template's own, where Spec has the one that an operator would give its pods.
func (t *Template) WrittenSchedulerName() string { return textAt(t.Written, "spec", "schedulerName") }

// AdoptionRecord is the annotation in which a workload keeps what kubectl zone adopt has changed. It is no setting.
const AdoptionRecord = settings.Prefix + "adoption"

// EachStray visits the keys with the prefix of settings that stand outside the annotations of the object's templates.
// own is set for one of the object's own annotations.
func (o *Object) EachStray(templates []*Template, visit func(key string, path *field.Path, own bool)) {
	// Maps are told apart by address, because comparing their paths takes as long as they are deep.
	address := func(node tree) uintptr { return reflect.ValueOf(node).Pointer() }
	own, inTemplates := address(subtree(o.Object, "metadata", "annotations")), sets.New[uintptr]()
	for _, template := range templates {
		inTemplates.Insert(address(template.writtenAnnotations))
	}
	walk(o.Object, nil, func(node tree, path *field.Path) bool {
		for _, key := range slices.Sorted(maps.Keys(node)) {
			if strings.HasPrefix(key, settings.Prefix) && key != AdoptionRecord && !inTemplates.Has(address(node)) {
				visit(key, path.Key(key), address(node) == own)
			}
		}
		return true
	})
}
