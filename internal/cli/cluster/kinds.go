package cluster

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	apps "k8s.io/client-go/kubernetes/typed/apps/v1"
	batch "k8s.io/client-go/kubernetes/typed/batch/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	node "k8s.io/client-go/kubernetes/typed/node/v1"
	policy "k8s.io/client-go/kubernetes/typed/policy/v1"
	resource "k8s.io/client-go/kubernetes/typed/resource/v1"
	scheduling "k8s.io/client-go/kubernetes/typed/scheduling/v1"
	schedulingbeta "k8s.io/client-go/kubernetes/typed/scheduling/v1beta1"
	storage "k8s.io/client-go/kubernetes/typed/storage/v1"

	clusterstate "github.com/zone-scheduler/zone-scheduler/internal/cluster"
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
	DaemonSets             = namespaced("daemonsets", kubernetes.Interface.AppsV1, apps.AppsV1Interface.DaemonSets)
	CronJobs               = namespaced("cronjobs", kubernetes.Interface.BatchV1, batch.BatchV1Interface.CronJobs)
	Jobs                   = namespaced("jobs", kubernetes.Interface.BatchV1, batch.BatchV1Interface.Jobs)
	Leases                 = namespaced("leases", kubernetes.Interface.CoordinationV1, coordination.CoordinationV1Interface.Leases)
	DisruptionBudgets      = namespaced("poddisruptionbudgets", kubernetes.Interface.PolicyV1, policy.PolicyV1Interface.PodDisruptionBudgets)
	PriorityClasses        = global("priorityclasses", kubernetes.Interface.SchedulingV1, scheduling.SchedulingV1Interface.PriorityClasses)
	RuntimeClasses         = global("runtimeclasses", kubernetes.Interface.NodeV1, node.NodeV1Interface.RuntimeClasses)
	LimitRanges            = namespaced("limitranges", kubernetes.Interface.CoreV1, core.CoreV1Interface.LimitRanges)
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

// configMaps are read from a dump only for the scheduler's config.
var configMaps = namespaced("configmaps", kubernetes.Interface.CoreV1, core.CoreV1Interface.ConfigMaps)

// pluginKinds are read by the scheduler's plugins. creationKinds say only what pods would be created.
var (
	pluginKinds = []anyKind{
		Nodes, Namespaces, Pods, Services, ReplicationControllers, ReplicaSets, StatefulSets, Jobs, Leases, DisruptionBudgets, PriorityClasses, NativePodGroups,
		VolumeClaims, Volumes, StorageClasses, CSINodes, CSIDrivers, StorageCapacities, VolumeAttachments,
		ResourceClaims, ResourceClaimTemplates, ResourceSlices, DeviceClasses, DeviceTaintRules,
	}
	creationKinds = []anyKind{Deployments, DaemonSets, CronJobs, RuntimeClasses, LimitRanges}
)

// anyKind is a Kind, whatever its type.
type anyKind interface {
	Resource() string
	List(ctx context.Context, c *Cluster, namespace string) error
	isNamespaced() bool
	empty() Object
}

// Object is an API object.
type Object = clusterstate.Object

// Kind reads objects of type T into a Cluster.
type Kind[T Object] struct {
	// resource is the kind's name in an RBAC rule.
	resource   string
	namespaced bool
	get        func(ctx context.Context, client kubernetes.Interface, namespace, name string) (T, error)
	page       func(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.ListOptions) (runtime.Object, error)
}

// Resource returns the kind's name for kubectl get.
func (k Kind[T]) Resource() string { return k.resource }

func (k Kind[T]) isNamespaced() bool { return k.namespaced }

func (k Kind[T]) empty() Object { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) }

// reader is what the typed clients of all kinds have in common.
type reader[T Object, List runtime.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	List(ctx context.Context, options metav1.ListOptions) (List, error)
}

func namespaced[T Object, List runtime.Object, Group any, R reader[T, List]](resource string, group func(kubernetes.Interface) Group, in func(Group, string) R) Kind[T] {
	return Kind[T]{
		resource: resource, namespaced: true,
		get: func(ctx context.Context, client kubernetes.Interface, namespace, name string) (T, error) {
			return in(group(client), namespace).Get(ctx, name, metav1.GetOptions{})
		},
		page: func(ctx context.Context, client kubernetes.Interface, namespace string, options metav1.ListOptions) (runtime.Object, error) {
			return in(group(client), namespace).List(ctx, options)
		},
	}
}

func global[T Object, List runtime.Object, Group any, R reader[T, List]](resource string, group func(kubernetes.Interface) Group, of func(Group) R) Kind[T] {
	kind := namespaced[T, List](resource, group, func(g Group, _ string) R { return of(g) })
	kind.namespaced = false
	return kind
}
