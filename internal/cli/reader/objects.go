package reader

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/ownpods"
)

// request is a get, or a list if it has no name.
type request struct{ resource, namespace, name string }

// keep adds an object that was read, unless another was put in its place. Finished pods, placeholders and reservations take no room and are no workload.
func (c *Cluster) keep(k *kind, object Object) error {
	if pod, isPod := object.(*v1.Pod); isPod && (podutil.IsPodTerminal(pod) || ownpods.IsPlaceholder(pod) || ownpods.ReservedBy(pod, c.RecordNamespace) != "") ||
		c.put.Has(request{k.resource, object.GetNamespace(), object.GetName()}) {
		return nil
	}
	if _, dumped := c.Client.(*Dump); !dumped { // A dump's objects are slim already.
		slim(c.trimmer, object)
		c.counter.count()
	}
	return c.stores[k].Add(object)
}

// once sends a request, unless it or a list that covers it has been answered. action names it in an error.
// "Not found" is no error: it is the answer for an object that does not exist, and for a kind that the server does not serve.
func (c *Cluster) once(r request, action string, send func() error) error {
	for _, namespace := range []string{metav1.NamespaceAll, r.namespace} {
		if err, asked := c.answers[request{r.resource, namespace, ""}]; asked && (err == nil || apierrors.IsNotFound(err)) {
			return nil
		}
	}
	if _, asked := c.answers[r]; !asked {
		c.answers[r] = send()
	}
	if apierrors.IsNotFound(c.answers[r]) {
		return nil
	}
	return Denied(c.answers[r], action)
}

// List reads the objects of a namespace, or all of them for "".
func (k *kind) List(ctx context.Context, c *Cluster, namespace string) error {
	return c.once(request{k.resource, namespace, ""}, k.action("list", namespace), func() error {
		if dump, dumped := c.Client.(*Dump); dumped { // Its client would copy each object.
			objects, err := dump.in(k.resource, namespace)
			for _, object := range objects {
				err = cmp.Or(err, c.keep(k, object))
			}
			return err
		}
		var options metav1.ListOptions
		if k == Pods.kind {
			options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
		}
		return k.each(ctx, c, namespace, options, func(object Object) error { return c.keep(k, object) })
	})
}

func (k *kind) each(ctx context.Context, c *Cluster, namespace string, options metav1.ListOptions, visit func(Object) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return k.page(ctx, c.Client, namespace, options)
	})
	pages.PageBufferSize = 1 // Pages that wait are not slim yet.
	return pages.EachListItem(ctx, options, func(item runtime.Object) error { return visit(item.(Object)) })
}

// listNow reads past the State, and returns whole objects as they are now.
func (k Kind[T]) listNow(ctx context.Context, c *Cluster, namespace string, options metav1.ListOptions) (items []T, _ error) {
	err := k.each(ctx, c, namespace, options, func(object Object) error {
		items = append(items, object.(T))
		return nil
	})
	return items, Denied(err, k.action("list", namespace))
}

// Get reads one object, and returns nil if it does not exist.
func (k Kind[T]) Get(ctx context.Context, c *Cluster, namespace, name string) (object T, _ error) {
	if name == "" { // It would pass for a list.
		return object, nil
	}
	action := k.action("get", namespace)
	if k.resource == Namespaces.resource {
		action = "get namespace " + name
	}
	err := c.once(request{k.resource, namespace, name}, action, func() error {
		read, err := k.get(ctx, c.Client, namespace, name)
		if err != nil {
			return err
		}
		return c.keep(k.kind, read)
	})
	return k.Stored(c, namespace, name), err
}

// Stored returns an object that has been read or put, or nil.
func (k Kind[T]) Stored(c *Cluster, namespace, name string) (object T) {
	stored, _, _ := c.stores[k.kind].GetByKey(cache.NewObjectName(namespace, name).String()) // A store in memory has no errors.
	object, _ = stored.(T)
	return object
}

// Remove takes an object out of what has been read.
func (k Kind[T]) Remove(c *Cluster, object T) {
	_ = c.stores[k.kind].Delete(object) // Every object has a key.
}

// Put adds an object that the cluster does not have, or replaces the cluster's.
func (k Kind[T]) Put(c *Cluster, object T) {
	_ = c.stores[k.kind].Add(object) // Every object has a key.
	c.put.Insert(request{k.resource, object.GetNamespace(), object.GetName()})
}

// In returns the objects that have been read or put, by namespace and name.
func (k Kind[T]) In(c *Cluster) (items []T) {
	for _, object := range c.stores[k.kind].List() {
		items = append(items, object.(T))
	}
	slices.SortFunc(items, byName)
	return items
}

func byName[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

func (k *kind) action(verb, namespace string) string {
	if k.namespaced {
		return verb + " " + k.resource + " in " + Scope(namespace)
	}
	return verb + " " + k.resource
}

// Objects returns all that has been read or put and that plugins read, for offline.New.
func (c *Cluster) Objects() (all []runtime.Object) {
	for _, k := range pluginKinds {
		for _, object := range c.stores[k].List() {
			all = append(all, object.(runtime.Object))
		}
	}
	return all
}

// Gap is a kind that ReadAll could not read.
type Gap struct {
	// Resource is its name for kubectl get.
	Resource string `json:"resource"`
	Cause    Cause  `json:"cause"`
	Reason   string `json:"reason"`
}

// Cause is why there is a gap.
type Cause string

// The causes.
const (
	Forbidden Cause = "forbidden"
	NotServed Cause = "notServed"
	NotDumped Cause = "notDumped"
)

// Progress is told how far a long read has come, such as "read 12000 objects". It may be nil.
type Progress func(done string)

type counter struct {
	progress Progress
	objects  int
}

func (c *counter) count() {
	const step = 500
	if c.objects++; c.progress != nil && c.objects%step == 0 {
		c.progress(fmt.Sprintf("read %d objects", c.objects))
	}
}

// Gap returns nil if the resource was read.
func (c *Cluster) Gap(resource string) *Gap {
	if at := slices.IndexFunc(c.Gaps, func(gap Gap) bool { return gap.Resource == resource }); at >= 0 {
		return &c.Gaps[at]
	}
	return nil
}

// ReadAll reads all that decides which pods the cluster would create, and where they could go. A kind that is hidden or not served is a gap, and no error.
func (c *Cluster) ReadAll(ctx context.Context, progress Progress) error {
	c.counter.progress = progress
	return c.readKinds(ctx, drainKinds)
}

// ReadWebhooks adds the configurations of admission webhooks to what ReadAll has read.
func (c *Cluster) ReadWebhooks(ctx context.Context) error { return c.readKinds(ctx, webhookKinds) }

// ReadPodAutoscalers adds the HorizontalPodAutoscalers.
func (c *Cluster) ReadPodAutoscalers(ctx context.Context) error {
	return c.readKinds(ctx, []*kind{PodAutoscalers.kind})
}

func (c *Cluster) readKinds(ctx context.Context, kinds []*kind) error {
	for _, k := range kinds {
		r := request{resource: k.resource}
		if k == Leases.kind {
			r.namespace = c.RecordNamespace
		}
		switch err := k.List(ctx, c, r.namespace); {
		case apierrors.IsNotFound(c.answers[r]):
			c.Gaps = append(c.Gaps, Gap{k.resource, NotServed, "the API server does not serve " + k.resource + " in a version that this one reads"})
		case apierrors.IsForbidden(err):
			c.Gaps = append(c.Gaps, Gap{k.resource, Forbidden, err.Error()})
		case Hidden(err):
			c.Gaps = append(c.Gaps, Gap{k.resource, NotDumped, err.Error()})
		case err != nil:
			return err
		}
	}
	return nil
}
