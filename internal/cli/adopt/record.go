package adopt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/yamledit"
)

// Field is a part of a pod template that adoption changes: one of these two, or a setting's annotation.
type Field string

// The fields that are no settings. The gate's value is its name.
const (
	SchedulerName Field = "schedulerName"
	Gate          Field = "schedulingGate"
)

// in returns nil for a field that the template lacks. An empty setting is not a missing one: it switches an inherited one off.
func (f Field) in(template *manifest.Template) *string {
	switch value, found := template.Annotations[string(f)]; {
	case f == SchedulerName:
		return new(cmp.Or(template.WrittenSchedulerName(), v1.DefaultSchedulerName))
	case f == Gate && cluster.HasGate(&template.Spec):
		return new(settings.ResolveGate)
	case f != Gate && found:
		return &value
	}
	return nil
}

// set writes the field into a template as it is written, or removes it for nil.
func (f Field) set(template yamledit.Object, value *string) {
	switch f {
	case Gate:
		spec := below(template, "spec")
		gates, _ := spec["schedulingGates"].([]any)
		gates = slices.DeleteFunc(gates, func(gate any) bool {
			entry, _ := gate.(yamledit.Object)
			return entry["name"] == settings.ResolveGate
		})
		if value != nil {
			gates = append(gates, yamledit.Object{"name": settings.ResolveGate})
		}
		spec["schedulingGates"] = gates
	case SchedulerName:
		below(template, "spec")[string(f)] = ptr.Deref(value, v1.DefaultSchedulerName)
	default:
		annotations := below(below(template, "metadata"), "annotations")
		if delete(annotations, string(f)); value != nil {
			annotations[string(f)] = *value
		}
	}
}

// below returns the map under a key. Unlike unstructured's setters it also replaces a null, which charts often render.
func below(parent yamledit.Object, key string) yamledit.Object {
	if child, _ := parent[key].(yamledit.Object); child == nil {
		parent[key] = yamledit.Object{}
	}
	return parent[key].(yamledit.Object)
}

// Change is a field's value before and after. One that is missing is null.
type Change struct {
	Field Field   `json:"field"`
	From  *string `json:"from"`
	To    *string `json:"to"`
}

// values are what some fields are to become.
type values map[Field]*string

// applyTo changes the template's object, and returns what that has changed.
func (v values) applyTo(template *manifest.Template) (changes []Change) {
	for _, field := range slices.Sorted(maps.Keys(v)) {
		if from := field.in(template); !ptr.Equal(from, v[field]) {
			changes = append(changes, Change{field, from, v[field]})
			field.set(template.Written, v[field])
		}
	}
	return changes
}

// record is what an object keeps for --undo: each field from its value before the first adoption to the one last written.
// Later releases must read it.
type record []Change

func recordText(object *manifest.Object) string {
	return object.GetAnnotations()[manifest.AdoptionRecord]
}

func recordOf(object *manifest.Object) (r record, _ error) {
	err := json.Unmarshal([]byte(cmp.Or(recordText(object), "null")), &r)
	for i, entry := range r {
		if err == nil && entry.Field != SchedulerName && entry.Field != Gate && !strings.HasPrefix(string(entry.Field), settings.Prefix) {
			err = fmt.Errorf("entry %d is about no field that adopt changes", i+1)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its annotation %s is unreadable (%.200s): mend or remove it", manifest.AdoptionRecord, err.Error())
	}
	return r, nil
}

func (r record) storeIn(object *manifest.Object) {
	var text *string
	if len(r) > 0 {
		encoded, _ := json.Marshal(r) // It holds only strings.
		text = new(string(encoded))
	}
	Field(manifest.AdoptionRecord).set(object.Object, text)
}

// with returns the record after more changes. A field keeps its first original, whatever has happened to it since.
func (r record) with(changes []Change) record {
	next := slices.Clone(r)
	for _, change := range changes {
		if at := slices.IndexFunc(next, func(c Change) bool { return c.Field == change.Field }); at >= 0 {
			next[at].To = change.To
		} else {
			next = append(next, change)
		}
	}
	return slices.DeleteFunc(next, func(c Change) bool { return ptr.Equal(c.From, c.To) })
}

// undo returns the original values, and the entries of fields that someone else has changed since. Those stay unless forced.
func (r record) undo(template *manifest.Template, force bool) (original values, left record) {
	original = values{}
	for _, entry := range r {
		if now := entry.Field.in(template); force || ptr.Equal(now, entry.To) || ptr.Equal(now, entry.From) {
			original[entry.Field] = entry.From
		} else {
			left = append(left, entry)
		}
	}
	return original, left
}
