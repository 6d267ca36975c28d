package manifest

import (
	"errors"
	"regexp"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// placeholder starts a value that a program fills in before it creates the pod.
var placeholder = regexp.MustCompile(`\{\{|\$[{(\w]`)

// Data returns the texts of a ConfigMap by key, and nothing for any other object.
func (o *Object) Data() map[string]string {
	if !o.Is("ConfigMap") {
		return nil
	}
	data := map[string]string{}
	for key, value := range subtree(o.Object, "data") {
		if text, isText := value.(string); isText {
			data[key] = text
		}
	}
	return data
}

// Embedded returns the maps among the documents of one of the object's texts. That may
// be any text, so the only error is that it outgrows the budget.
func (o *Object) Embedded(raw string) ([]*Object, error) {
	text, err := textfile.Read(strings.NewReader(raw), len(raw))
	var documents [][]byte
	if err == nil {
		documents, err = o.budget.Embedded(text)
	}
	if errors.Is(err, textfile.ErrExpansion) {
		return nil, err
	}
	var objects []*Object
	for _, document := range documents {
		object := &Object{JSON: document, budget: o.budget, embedded: true}
		if utiljson.Unmarshal(document, &object.Object) != nil {
			continue
		}
		if object.GetNamespace() == "" {
			object.SetNamespace(o.GetNamespace())
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// MayHoldTemplate spares most texts from being parsed.
func MayHoldTemplate(text string) bool {
	return strings.Contains(text, "containers") || strings.Contains(text, "annotations")
}

// embeddedTemplate is the shape in a ConfigMap. It is stricter than a custom resource's, as annotations there may be anything's.
func (o *Object) embeddedTemplate(node tree, path *field.Path) (*Template, *flaw) {
	kind, spec := textAt(node, "kind"), subtree(node, "spec")
	// Spark, for one, adds the containers itself.
	partial := holdsSetting(subtree(node, "metadata")) && (kind == "Pod" || kind == "" && (path == nil || spec != nil) && spec["template"] == nil)
	if !partial && !hasContainers(node) {
		return nil, nil
	}
	t, invalid := o.template(node, path)
	if invalid != nil && !invalid.overBudget {
		// A placeholder for a number spoils the spec, and the settings are still worth checking.
		t, invalid = o.template(tree{"metadata": node["metadata"], "spec": tree{"schedulerName": textAt(spec, "schedulerName"), "schedulingGates": spec["schedulingGates"]}}, path)
	}
	// Empty values switch settings off, and leave their names to be checked.
	for key, value := range t.Annotations {
		if strings.HasPrefix(key, settings.Prefix) && placeholder.MatchString(value) {
			t.Annotations[key] = ""
		}
	}
	return t, invalid
}
