package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// Object is one Kubernetes object, of a file or a cluster.
type Object struct {
	unstructured.Unstructured
	File string
	// Holder is set for a document inside a ConfigMap, which may be anything. It is in the data under Key.
	Holder *Object
	Key    string

	budget *textfile.Budget
}

// NewObject takes content that comes from a cluster.
func NewObject(content map[string]any) *Object {
	return &Object{Unstructured: unstructured.Unstructured{Object: content}, budget: new(textfile.Budget)}
}

// Objects parses the file. All files of a command share the budget.
func (f File) Objects(budget *textfile.Budget) ([]*Object, error) {
	documents, err := budget.Earn(len(f.Text)).Documents(f.Text)
	if err != nil {
		return nil, err
	}
	objects := make([]*Object, len(documents))
	for i, document := range documents {
		objects[i] = &Object{File: f.Name, budget: budget}
		if err := objects[i].parse(document); err != nil {
			return nil, fmt.Errorf("object %d: %w", i+1, err)
		}
	}
	return objects, nil
}

func (o *Object) parse(document []byte) error {
	switch err := utiljson.Unmarshal(document, &o.Object); {
	case err != nil:
		return errors.New("found text or a number, want a Kubernetes object")
	case o.GetKind() != "":
		return nil
	case o.Object["items"] != nil:
		// kubectl prints the kind after them.
		return errors.New(`it has items, but no "kind: List": is it cut short?`)
	}
	return errors.New(`kind: it has none; is this a Kubernetes manifest, and is there no stray "---"?`)
}

// Data returns a text of a ConfigMap.
func (o *Object) Data(key string) (text string, found bool) {
	text, found = subtree(o.Object, "data")[key].(string)
	return text, found && o.Is("ConfigMap")
}

// Embedded returns the maps among the documents in a ConfigMap's text. That may be any text, so the only error is that it outgrows the budget.
func (o *Object) Embedded(key string) (objects []*Object, _ *Invalid) {
	text, _ := o.Data(key)
	documents, err := o.budget.Documents([]byte(strings.TrimPrefix(text, "\ufeff")))
	if errors.Is(err, textfile.ErrExpansion) {
		return nil, &Invalid{Path: field.NewPath("data").Key(key), Detail: err.Error()}
	}
	for _, document := range documents {
		object := &Object{File: o.File, Holder: o, Key: key, budget: o.budget}
		if utiljson.Unmarshal(document, &object.Object) == nil {
			object.SetNamespace(cmp.Or(object.GetNamespace(), o.GetNamespace()))
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// EmbeddedPods is Embedded for every text that may hold a pod template, as those that Spark and Airflow read do.
func (o *Object) EmbeddedPods() (objects []*Object, first *Invalid) {
	for _, key := range slices.Sorted(maps.Keys(subtree(o.Object, "data"))) {
		if text, found := o.Data(key); found && (strings.Contains(text, "containers") || strings.Contains(text, "annotations")) {
			documents, invalid := o.Embedded(key)
			objects, first = append(objects, documents...), cmp.Or(first, invalid)
		}
	}
	return objects, first
}

// String returns, for example, "Deployment shop/web". A document inside a ConfigMap goes by that.
func (o *Object) String() string {
	if o = cmp.Or(o.Holder, o); o.name() == "" {
		return o.GetKind()
	}
	return o.GetKind() + " " + path.Join(o.GetNamespace(), o.name())
}

// The getters that each template calls replace Unstructured's, which print a value
// of the wrong type, however large, into an error that they then drop.

// GetKind returns the kind.
func (o *Object) GetKind() string { return clipName(textAt(o.Object, "kind")) }

// GetNamespace returns the namespace.
func (o *Object) GetNamespace() string { return o.metadata("namespace") }

// GetUID returns the UID, which only an object from a cluster has.
func (o *Object) GetUID() types.UID { return types.UID(o.metadata("uid")) }

func (o *Object) name() string { return cmp.Or(o.metadata("name"), o.metadata("generateName")) }

func (o *Object) metadata(key string) string { return clipName(textAt(o.Object, "metadata", key)) }

// clipName leaves every valid name whole. A longer one would be copied into each finding, pod or claim.
func clipName(name string) string { return message.Clip(name, validation.DNS1123SubdomainMaxLength) }

// Is reports whether the object is of one of the core group's kinds.
func (o *Object) Is(kind string) bool {
	return o.GetKind() == kind && o.GroupVersionKind().Group == ""
}

// AsNamespace decodes a Namespace.
func (o *Object) AsNamespace() (*v1.Namespace, *Invalid) {
	namespace := &v1.Namespace{}
	return namespace, decode(subtree(o.Object, "metadata"), field.NewPath("metadata"), &namespace.ObjectMeta)
}

// PodGroupName returns the name of an object that is a PodGroup of either kind.
func (o *Object) PodGroupName() (_ podgroups.Name, isPodGroup bool) {
	group := o.GroupVersionKind().Group
	name := podgroups.Name{Namespace: o.GetNamespace(), Name: o.name(), Native: group == podgroups.Resource(true).Group}
	return name, o.GetKind() == "PodGroup" && group == podgroups.Resource(name.Native).Group
}

// CheckMinResources refuses a PodGroup whose quantities would take far more to parse than their size suggests.
func (o *Object) CheckMinResources() *Invalid { return checkQuantities(o.Object, nil, false) }

// tree is a JSON object of a kind that may be unknown.
type tree = map[string]any

// walk visits every map in order, and those below it where visit says so.
func walk(value any, path *field.Path, visit func(tree, *field.Path) (descend bool)) {
	switch value := value.(type) {
	case tree:
		if visit(value, path) {
			for _, key := range slices.Sorted(maps.Keys(value)) {
				walk(value[key], path.Child(clipName(key)), visit)
			}
		}
	case []any:
		for i, item := range value {
			walk(item, path.Index(i), visit)
		}
	}
}

// subtree returns the map that keys lead to, or nil.
func subtree(node tree, keys ...string) tree {
	for _, key := range keys {
		node, _ = node[key].(tree)
	}
	return node
}

// textAt returns the string that keys lead to, or "".
func textAt(node tree, keys ...string) string {
	text, _ := subtree(node, keys[:len(keys)-1]...)[keys[len(keys)-1]].(string)
	return text
}
