package reader

import (
	"context"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	admission "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	apps "k8s.io/client-go/kubernetes/typed/apps/v1"
	autoscaling "k8s.io/client-go/kubernetes/typed/autoscaling/v2"
	batch "k8s.io/client-go/kubernetes/typed/batch/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	policy "k8s.io/client-go/kubernetes/typed/policy/v1"
	resource "k8s.io/client-go/kubernetes/typed/resource/v1"
	scheduling "k8s.io/client-go/kubernetes/typed/scheduling/v1"
	schedulingbeta "k8s.io/client-go/kubernetes/typed/scheduling/v1beta1"
	storage "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// The kinds that decide where a pod can go.
var (
	Nodes                  = global("nodes", kubernetes.Interface.CoreV1, core.CoreV1Interface.Nodes)
	Namespaces             = global("namespaces", kubernetes.Interface.CoreV1, core.CoreV1Interface.Namespaces)
	Pods                   = namespaced("pods", kubernetes.Interface.CoreV1, core.CoreV1Interface.Pods)
	Services               = namespaced("services", kubernetes.Interface.CoreV1, core.CoreV1Interface.Services)
	ReplicationControllers = namespaced("replicationcontrollers", kubernetes.Interface.CoreV1, core.CoreV1Interface.ReplicationControllers)
	ReplicaSets            = namespaced("replicasets", kubernetes.Interface.AppsV1, apps.AppsV1Interface.ReplicaSets)
	StatefulSets           = namespaced("statefulsets", kubernetes.Interface.AppsV1, apps.AppsV1Interface.StatefulSets)
	Deployments            = namespaced("deployments", kubernetes.Interface.AppsV1, apps.AppsV1Interface.Deployments)
	Jobs                   = namespaced("jobs", kubernetes.Interface.BatchV1, batch.BatchV1Interface.Jobs)
	Leases                 = namespaced("leases", kubernetes.Interface.CoordinationV1, coordination.CoordinationV1Interface.Leases)
	DisruptionBudgets      = namespaced("poddisruptionbudgets", kubernetes.Interface.PolicyV1, policy.PolicyV1Interface.PodDisruptionBudgets)
	PriorityClasses        = global("priorityclasses", kubernetes.Interface.SchedulingV1, scheduling.SchedulingV1Interface.PriorityClasses)
	NativePodGroups        = namespaced("podgroups.scheduling.k8s.io", kubernetes.Interface.SchedulingV1beta1, schedulingbeta.SchedulingV1beta1Interface.PodGroups)

	VolumeClaims      = namespaced("persistentvolumeclaims", kubernetes.Interface.CoreV1, core.CoreV1Interface.PersistentVolumeClaims)
	Volumes           = global("persistentvolumes", kubernetes.Interface.CoreV1, core.CoreV1Interface.PersistentVolumes)
	StorageClasses    = global("storageclasses", kubernetes.Interface.StorageV1, storage.StorageV1Interface.StorageClasses)
	CSINodes          = global("csinodes", kubernetes.Interface.StorageV1, storage.StorageV1Interface.CSINodes)
	CSIDrivers        = global("csidrivers", kubernetes.Interface.StorageV1, storage.StorageV1Interface.CSIDrivers)
	StorageCapacities = namespaced("csistoragecapacities", kubernetes.Interface.StorageV1, storage.StorageV1Interface.CSIStorageCapacities)
	VolumeAttachments = global("volumeattachments", kubernetes.Interface.StorageV1, storage.StorageV1Interface.VolumeAttachments)

	ResourceClaims         = namespaced("resourceclaims", kubernetes.Interface.ResourceV1, resource.ResourceV1Interface.ResourceClaims)
	ResourceClaimTemplates = namespaced("resourceclaimtemplates", kubernetes.Interface.ResourceV1, resource.ResourceV1Interface.ResourceClaimTemplates)
	ResourceSlices         = global("resourceslices", kubernetes.Interface.ResourceV1, resource.ResourceV1Interface.ResourceSlices)
	DeviceClasses          = global("deviceclasses", kubernetes.Interface.ResourceV1, resource.ResourceV1Interface.DeviceClasses)
	DeviceTaintRules       = global("devicetaintrules", kubernetes.Interface.ResourceV1, resource.ResourceV1Interface.DeviceTaintRules)
)

// The kinds that decide whether a pod can be created.
var (
	ValidatingWebhooks = global("validatingwebhookconfigurations", kubernetes.Interface.AdmissionregistrationV1, admission.AdmissionregistrationV1Interface.ValidatingWebhookConfigurations)
	MutatingWebhooks   = global("mutatingwebhookconfigurations", kubernetes.Interface.AdmissionregistrationV1, admission.AdmissionregistrationV1Interface.MutatingWebhookConfigurations)
)

// PodAutoscalers decide how many pods there are.
var PodAutoscalers = namespaced("horizontalpodautoscalers", kubernetes.Interface.AutoscalingV2, autoscaling.AutoscalingV2Interface.HorizontalPodAutoscalers)

// configMaps are read from a dump only for the scheduler's config.
var configMaps = namespaced("configmaps", kubernetes.Interface.CoreV1, core.CoreV1Interface.ConfigMaps)

// pluginKinds are read by the scheduler's plugins. drainKinds adds those that say only what pods would be created, and in what gangs.
var (
	pluginKinds = []*kind{
		Nodes.kind, Namespaces.kind, Pods.kind, Services.kind, ReplicationControllers.kind, ReplicaSets.kind, StatefulSets.kind, Jobs.kind, Leases.kind,
		DisruptionBudgets.kind, PriorityClasses.kind, NativePodGroups.kind,
		VolumeClaims.kind, Volumes.kind, StorageClasses.kind, CSINodes.kind, CSIDrivers.kind, StorageCapacities.kind, VolumeAttachments.kind,
		ResourceClaims.kind, ResourceClaimTemplates.kind, ResourceSlices.kind, DeviceClasses.kind, DeviceTaintRules.kind,
	}
	drainKinds   = slices.Concat(pluginKinds, []*kind{Deployments.kind, PodGroups.kind})
	webhookKinds = []*kind{ValidatingWebhooks.kind, MutatingWebhooks.kind}
	allKinds     = slices.Concat(drainKinds, webhookKinds, []*kind{PodAutoscalers.kind})
)

// Object is an API object.
type Object = cluster.Object

// Kind reads objects of type T into a Cluster.
type Kind[T Object] struct{ *kind }

type kind struct {
	schema.GroupVersionKind
	// resource is the kind's name in an RBAC rule.
	resource   string
	namespaced bool
	empty      func() Object
	get        func(ctx context.Context, client kubernetes.Interface, namespace, name string) (Object, error)
	page       func(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.ListOptions) (runtime.Object, error)
}

// Resource returns the kind's name for kubectl get.
func (k *kind) Resource() string { return k.resource }

// typedClient is what the clients of all kinds have in common.
type typedClient[T Object, List runtime.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	List(ctx context.Context, options metav1.ListOptions) (List, error)
}

func namespaced[T Object, List runtime.Object, Group any, C typedClient[T, List]](resource string, group func(kubernetes.Interface) Group, in func(Group, string) C) Kind[T] {
	empty := func() Object { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) }
	names, _, err := scheme.Scheme.ObjectKinds(empty())
	utilruntime.Must(err) // The scheme has every type that has a client.
	return Kind[T]{&kind{
		GroupVersionKind: names[0], resource: resource, namespaced: true, empty: empty,
		get: func(ctx context.Context, client kubernetes.Interface, namespace, name string) (Object, error) {
			return in(group(client), namespace).Get(ctx, name, metav1.GetOptions{})
		},
		page: func(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.ListOptions) (runtime.Object, error) {
			return in(group(client), namespace).List(ctx, options)
		},
	}}
}

func global[T Object, List runtime.Object, Group any, C typedClient[T, List]](resource string, group func(kubernetes.Interface) Group, of func(Group) C) Kind[T] {
	k := namespaced[T, List](resource, group, func(g Group, _ string) C { return of(g) })
	k.namespaced = false
	return k
}
