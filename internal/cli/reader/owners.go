package reader

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Custom is what is read of a custom resource that may control pods. Its spec and status are those of a JobSet or a LeaderWorkerSet.
type Custom struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		FailurePolicy struct {
			MaxRestarts int           `json:"maxRestarts"`
			Rules       []FailureRule `json:"rules"`
		} `json:"failurePolicy"`
		LeaderWorkerTemplate struct {
			RestartPolicy string `json:"restartPolicy"`
		} `json:"leaderWorkerTemplate"`
	} `json:"spec"`
	Status struct {
		RestartsCountTowardsMax int `json:"restartsCountTowardsMax"`
	} `json:"status"`

	kind string
}

// FailureRule is what a JobSet does about some failures of its Jobs. An empty list matches all.
type FailureRule struct {
	Action   string   `json:"action"`
	Reasons  []string `json:"onJobFailureReasons"`
	Messages []string `json:"onJobFailureMessagePatterns"`
	Targets  []string `json:"targetReplicatedJobs"`
}

type customName struct{ namespace, kind, name string }

func (c *Custom) name() customName { return customName{c.Namespace, c.kind, c.Name} }

// decodeCustom returns nil for a built-in kind.
func decodeCustom(value []byte, kind schema.GroupVersionKind, namespace string) *Custom {
	if !manifest.IsCustom(kind.Group) {
		return nil
	}
	custom := &Custom{kind: kind.Kind}
	_ = json.Unmarshal(value, custom) // Another kind may have fields of the same names and other types, which stay empty.
	custom.Namespace, custom.ManagedFields, custom.Annotations = cmp.Or(custom.Namespace, namespace), nil, withoutLongAnnotations(custom.Annotations)
	return custom
}

// Custom returns a custom resource that ReadOwners has found, or nil.
func (c *Cluster) Custom(namespace, kind, name string) *Custom {
	return c.customs[customName{namespace, kind, name}]
}

// ControllerOf returns the object that controls another, or nil if there is none, or it was not read.
func (c *Cluster) ControllerOf(object metav1.Object) metav1.Object {
	ref := cmp.Or(metav1.GetControllerOfNoCopy(object), &metav1.OwnerReference{})
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	if custom := c.Custom(object.GetNamespace(), ref.Kind, ref.Name); custom != nil && manifest.IsCustom(kind.Group) {
		return custom
	}
	for _, k := range ownedKinds {
		if k.GroupKind() == kind.GroupKind() {
			stored, _, _ := c.stores[k].GetByKey(object.GetNamespace() + "/" + ref.Name) // A store in memory has no errors.
			controller, _ := stored.(metav1.Object)
			return controller
		}
	}
	return nil
}

var ownedKinds = []*kind{Pods.kind, ReplicaSets.kind, ReplicationControllers.kind, Deployments.kind, StatefulSets.kind, Jobs.kind}

// ReadOwners reads the custom resources that control what ReadAll has read, and those that control them. It returns the kinds that it could not read.
func (c *Cluster) ReadOwners(ctx context.Context) (unread []string, _ error) {
	asked, next := sets.New[schema.GroupKind](), []schema.GroupVersionKind(nil)
	follow := func(object metav1.Object) {
		if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
			if kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind); manifest.IsCustom(kind.Group) && !asked.Has(kind.GroupKind()) {
				asked, next = asked.Insert(kind.GroupKind()), append(next, kind)
			}
		}
	}
	for _, k := range ownedKinds {
		for _, object := range c.stores[k].List() {
			follow(object.(metav1.Object))
		}
	}
	for i := 0; i < len(next); i++ {
		found, err := c.listCustom(ctx, next[i])
		if Hidden(err) || apierrors.IsNotFound(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err) { // The last two come from an operator that is down.
			unread = append(unread, next[i].GroupKind().String())
		} else if err != nil {
			return nil, fmt.Errorf("cannot list %s: %w", message.Quote(next[i].GroupKind().String()), err)
		}
		for _, custom := range found {
			c.customs[custom.name()] = custom
			follow(custom)
		}
	}
	slices.Sort(unread)
	return unread, nil
}

func (c *Cluster) listCustom(ctx context.Context, kind schema.GroupVersionKind) (found []*Custom, _ error) {
	if dump, dumped := c.Client.(*Dump); dumped {
		if found = slices.DeleteFunc(slices.Collect(maps.Values(dump.customs)), func(custom *Custom) bool { return custom.kind != kind.Kind }); len(found) == 0 {
			return nil, notDumpedError{resource: kind.Kind}
		}
		return found, nil
	}
	served, err := c.Client.Discovery().ServerResourcesForGroupVersionWithContext(ctx, kind.GroupVersion().String())
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
	if at < 0 {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: kind.Group}, kind.Kind)
	}
	for token, more := "", true; more; more = token != "" {
		var page struct {
			metav1.ListMeta `json:"metadata"`
			Items           []json.RawMessage `json:"items"`
		}
		text, err := c.Client.Discovery().RESTClient().Get().AbsPath("apis", kind.Group, kind.Version, served.APIResources[at].Name).
			SetHeader("Accept", runtime.ContentTypeJSON).Param("limit", "100").Param("continue", token).DoRaw(ctx)
		if err = cmp.Or(err, json.Unmarshal(text, &page)); err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			found = append(found, decodeCustom(item, kind, ""))
		}
		token = page.Continue
	}
	return found, nil
}
