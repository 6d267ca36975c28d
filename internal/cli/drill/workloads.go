package drill

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// workload is the top-level object that a user would name: a Deployment and not its ReplicaSets, a CronJob and not its Jobs.
type workload struct {
	Ref
	// index is the position in world.workloads.
	index int
	// unready includes the pods without a node.
	ready, unready []*v1.Pod
	budgets        []*budget
}

// controller is the direct owner of some of a workload's pods, such as one ReplicaSet. It creates their replacements.
type controller struct {
	workload *workload
	// kind is empty for a pod that has no controller.
	kind schema.GroupKind
	// running are the controller's running pods, ready or not.
	running []*v1.Pod
	// template is nil unless the controller was read. resource is the controller's API resource, or "" for an unknown kind.
	template *v1.PodTemplateSpec
	resource string
	// deleted is set if the controller is being deleted, and so creates no more pods.
	deleted     bool
	statefulSet *appsv1.StatefulSet
	job         *batchv1.Job
}

func replicaSetKind() schema.GroupKind {
	return schema.GroupKind{Group: appsv1.GroupName, Kind: "ReplicaSet"}
}

type owners struct {
	replicaSets  map[cache.ObjectName]*appsv1.ReplicaSet
	statefulSets map[cache.ObjectName]*appsv1.StatefulSet
	controllers  map[cache.ObjectName]*v1.ReplicationController
	jobs         map[cache.ObjectName]*batchv1.Job
}

func (w *world) findWorkloads() {
	objects := w.snapshot
	read := owners{
		byName(cluster.ReplicaSets.In(objects)), byName(cluster.StatefulSets.In(objects)),
		byName(cluster.ReplicationControllers.In(objects)), byName(cluster.Jobs.In(objects)),
	}
	workloads, controllers := map[Ref]*workload{}, map[Ref]*controller{}
	w.controllerOf = make(map[*v1.Pod]*controller, len(w.bound))
	for _, pod := range slices.Concat(w.bound, w.waiting) {
		if isStatic(pod) || settings.OfDaemonSet(pod) {
			continue
		}
		direct := Ref{pod.Namespace, "Pod", pod.Name}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			direct.Kind, direct.Name = owner.Kind, owner.Name
		}
		c := controllers[direct]
		if c == nil {
			var top Ref
			if c, top = read.controllerOf(pod, direct); workloads[top] == nil {
				workloads[top] = &workload{Ref: top}
			}
			controllers[direct], c.workload = c, workloads[top]
		}
		if w.controllerOf[pod] = c; w.runs(pod) {
			c.running = append(c.running, pod)
		}
		if w.isReady(pod) {
			c.workload.ready = append(c.workload.ready, pod)
		} else {
			c.workload.unready = append(c.workload.unready, pod)
		}
	}
	w.workloads = slices.SortedFunc(maps.Values(workloads), func(a, b *workload) int { return a.compare(b.Ref) })
	for i, each := range w.workloads {
		each.index = i
	}
}

func isStatic(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return metav1.HasAnnotation(pod.ObjectMeta, v1.MirrorPodAnnotationKey) || owner != nil && owner.Kind == "Node"
}

// controllerOf returns the pod's controller, and the name of its workload. An operator's resource that owns a StatefulSet or Job
// is not taken for the workload, because it often owns several, and each of them must survive.
func (o owners) controllerOf(pod *v1.Pod, direct Ref) (_ *controller, top Ref) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return &controller{}, direct
	}
	c, top := &controller{kind: schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()}, direct
	climb := func(object metav1.Object) {
		if parent := metav1.GetControllerOfNoCopy(object); parent != nil {
			top.Kind, top.Name = parent.Kind, parent.Name
		}
	}
	switch name := cache.NewObjectName(pod.Namespace, owner.Name); c.kind.String() {
	case "ReplicaSet.apps":
		c.resource = cluster.ReplicaSets.Resource()
		if set := o.replicaSets[name]; set != nil {
			c.template, c.deleted = &set.Spec.Template, set.DeletionTimestamp != nil
			climb(set)
		} else if deployment, hashed := workloads.DeploymentOf(pod, owner.Name); hashed {
			top.Kind, top.Name = "Deployment", deployment
		}
	case "StatefulSet.apps":
		if c.resource, c.statefulSet = cluster.StatefulSets.Resource(), o.statefulSets[name]; c.statefulSet != nil {
			c.template, c.deleted = &c.statefulSet.Spec.Template, c.statefulSet.DeletionTimestamp != nil
		}
	case "ReplicationController":
		c.resource = cluster.ReplicationControllers.Resource()
		if set := o.controllers[name]; set != nil {
			c.template, c.deleted = set.Spec.Template, set.DeletionTimestamp != nil
		}
	case "Job.batch":
		if c.resource, c.job = cluster.Jobs.Resource(), o.jobs[name]; c.job != nil {
			c.template, c.deleted = &c.job.Spec.Template, c.job.DeletionTimestamp != nil
			if parent := metav1.GetControllerOfNoCopy(c.job); parent != nil && parent.Kind == "CronJob" {
				climb(c.job)
			}
		}
	}
	if c.template != nil && len(c.template.Spec.Containers) == 0 {
		c.template = nil
	}
	return c, top
}

// ordered reports whether the controller is a StatefulSet that creates a pod only when all lower ordinals are ready.
func (c *controller) ordered() bool {
	return c != nil && c.statefulSet != nil && cmp.Or(c.statefulSet.Spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement) == appsv1.OrderedReadyPodManagement
}

// keepsOldRevision reports whether a StatefulSet's partition keeps a pod at a revision other than its template's.
func (c *controller) keepsOldRevision(pod *v1.Pod) bool {
	set := c.statefulSet
	if set == nil || set.Status.CurrentRevision == set.Status.UpdateRevision {
		return false
	}
	rolling := set.Spec.UpdateStrategy.RollingUpdate
	return rolling != nil && rolling.Partition != nil && ordinalOf(pod) < int(*rolling.Partition)
}

// ordinalOf is the number that ends a pod's name, or 0.
func ordinalOf(pod *v1.Pod) int {
	ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndex(pod.Name, "-")+1:])
	return ordinal
}
