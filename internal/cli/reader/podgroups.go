package reader

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
)

// PodGroups are those of scheduler-plugins, which have no typed client. They can only be listed.
var PodGroups = Kind[*v1alpha1.PodGroup]{&kind{
	GroupVersionKind: v1alpha1.SchemeGroupVersion.WithKind("PodGroup"), resource: "podgroups.scheduling.x-k8s.io", namespaced: true,
	empty: func() Object { return &v1alpha1.PodGroup{} },
	page: func(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.ListOptions) (runtime.Object, error) {
		page, rest := &v1alpha1.PodGroupList{}, client.Discovery().RESTClient()
		if rest == nil { // A fake has none.
			return nil, apierrors.NewNotFound(schema.GroupResource{}, "")
		}
		text, err := rest.Get().AbsPath("apis", v1alpha1.SchemeGroupVersion.String()).NamespaceIfScoped(namespace, namespace != "").Resource("podgroups").
			SetHeader("Accept", runtime.ContentTypeJSON).Param("limit", strconv.FormatInt(options.Limit, 10)).Param("continue", options.Continue).DoRaw(ctx)
		if err != nil {
			return nil, err
		}
		return page, json.Unmarshal(text, page)
	},
}}

// ErrNotServed is the cause of an error about a kind that the API server does not have.
var ErrNotServed = errors.New("the API server does not serve that kind")

// PodGroup reads one of either kind, in the newest version that podgroups.Parse knows. It is nil if it does not exist.
func (c *Cluster) PodGroup(ctx context.Context, name podgroups.Name) (*unstructured.Unstructured, error) {
	versions := podgroups.Resources(name.Native)
	resource := versions[0].GroupResource().String()
	if dump, isDump := c.Client.(*Dump); isDump {
		object := dump.objects[resource][cache.NewObjectName(name.Namespace, name.Name)]
		if object == nil {
			return nil, dump.check(resource)
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		group := &unstructured.Unstructured{Object: content}
		group.SetGroupVersionKind(versions[0].GroupVersion().WithKind("PodGroup"))
		return group, err
	}
	for _, version := range versions {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersionWithContext(ctx, version.GroupVersion().String())
		if apierrors.IsNotFound(err) || err == nil && !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == version.Resource }) {
			continue
		}
		var text []byte
		if err == nil {
			text, err = c.Client.Discovery().RESTClient().Get().AbsPath("apis", version.Group, version.Version).SetHeader("Accept", runtime.ContentTypeJSON).
				Namespace(name.Namespace).Resource(version.Resource).Name(name.Name).DoRaw(ctx)
		}
		switch {
		case apierrors.IsNotFound(err):
			return nil, nil
		case err != nil:
			return nil, Denied(err, "get "+resource+" in "+Scope(name.Namespace))
		}
		group := &unstructured.Unstructured{}
		return group, group.UnmarshalJSON(text)
	}
	return nil, ErrNotServed
}

// Succeeded lists the members of a PodGroup that have finished well.
func (c *Cluster) Succeeded(ctx context.Context, name podgroups.Name) ([]*v1.Pod, error) {
	var options metav1.ListOptions
	podgroups.SelectSucceeded(&options, name.Native)
	pods, err := Pods.listNow(ctx, c, name.Namespace, options)
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		other, _ := podgroups.Of(pod)
		return other != name || pod.Status.Phase != v1.PodSucceeded // A dump ignores the field selector.
	}), err
}
