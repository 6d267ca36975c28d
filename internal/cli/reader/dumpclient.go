package reader

import (
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// notDumpedError is a dump's answer for a kind of which it has no object. Whether the cluster has none is unknown.
type notDumpedError struct{ resource, otherVersion string }

func (e notDumpedError) Error() string {
	if e.otherVersion != "" {
		return "the dump has " + e.resource + " only as " + message.Quote(e.otherVersion) + ", which this version does not read"
	}
	return "the dump has no " + e.resource
}

// check returns an error for a resource of which the dump has no object.
func (d *Dump) check(resource string) error {
	// Without the scheduler's ConfigMap, the output already says that it goes by the defaults.
	if d.objects[resource] == nil && resource != configMaps.resource {
		return notDumpedError{resource, d.otherVersions[resource]}
	}
	return nil
}

// in returns a resource's objects in a namespace, or in all for "", by name.
func (d *Dump) in(resource, namespace string) ([]Object, error) {
	objects := slices.DeleteFunc(slices.Collect(maps.Values(d.objects[resource])), func(object Object) bool {
		return namespace != metav1.NamespaceAll && object.GetNamespace() != namespace
	})
	slices.SortFunc(objects, byName)
	return objects, d.check(resource)
}

// answer serves gets and lists. The fake client's own store would hold a second copy of each object.
func (d *Dump) answer(action clienttesting.Action) (handled bool, _ runtime.Object, _ error) {
	resource := action.GetResource().Resource
	if err := d.check(resource); err != nil {
		return true, nil, err
	}
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		if object, found := d.objects[resource][cache.NewObjectName(action.Namespace, action.Name)]; found {
			return true, object.DeepCopyObject(), nil
		}
		return true, nil, apierrors.NewNotFound(action.Resource.GroupResource(), action.Name)
	case clienttesting.ListActionImpl:
		var items []runtime.Object
		objects, _ := d.in(resource, action.Namespace)
		for _, object := range objects {
			items = append(items, object.DeepCopyObject())
		}
		list, err := scheme.Scheme.New(action.Kind.GroupVersion().WithKind(action.Kind.Kind + "List"))
		if err == nil {
			err = meta.SetList(list, items)
		}
		return true, list, err
	}
	return true, nil, fmt.Errorf("cannot %s %s in a dump", action.GetVerb(), resource)
}
