package drill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

const defaultBackoffLimit = 6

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
	*cluster.Workload
	partOf *workload
	// running are its pods on reachable nodes, ready or not.
	running []*v1.Pod
	// statefulSet and job are nil unless it is one, and was read.
	statefulSet *appsv1.StatefulSet
	job         *batchv1.Job
}

func (w *world) findWorkloads() {
	workloads, controllers := map[Ref]*workload{}, map[Ref]*controller{}
	for _, pod := range slices.DeleteFunc(slices.Concat(w.bound, w.waiting), cluster.Static) {
		owner := w.State.WorkloadOf(pod)
		c := controllers[owner.Ref]
		if c == nil {
			top := owner.Top
			if owner.Kind == "Job" && top.Kind != "CronJob" { // An operator's resource often owns several Jobs, and each of them must survive.
				top = owner.Ref
			}
			c = &controller{Workload: owner, partOf: cmp.Or(workloads[top], &workload{Ref: top})}
			c.statefulSet, _ = owner.Object.(*appsv1.StatefulSet)
			c.job, _ = owner.Object.(*batchv1.Job)
			controllers[owner.Ref], workloads[top] = c, c.partOf
		}
		if w.controllerOf[pod] = c; w.runs(pod) {
			c.running = append(c.running, pod)
		}
		if w.isReady(pod) {
			c.partOf.ready = append(c.partOf.ready, pod)
		} else {
			c.partOf.unready = append(c.partOf.unready, pod)
		}
	}
	w.workloads = slices.SortedFunc(maps.Values(workloads), func(a, b *workload) int { return a.Compare(b.Ref) })
	for i, each := range w.workloads {
		each.index = i
	}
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

// onDisruption returns what a Job does about a pod that is evicted or preempted.
func onDisruption(job *batchv1.Job) batchv1.PodFailurePolicyAction {
	for _, rule := range ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if slices.ContainsFunc(rule.OnPodConditions, func(p batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return p.Type == v1.DisruptionTarget && p.Status != v1.ConditionFalse
		}) {
			return rule.Action
		}
	}
	return batchv1.PodFailurePolicyActionCount
}

// failsAfter returns a finding if losing that many pods fails the Job. A failed Job terminates its other pods too.
func (c *controller) failsAfter(lost int) findings {
	if c == nil || c.job == nil || lost == 0 {
		return nil
	}
	spec := c.job.Spec
	limit := int(ptr.Deref(spec.BackoffLimit, defaultBackoffLimit))
	switch action := onDisruption(c.job); {
	case action == batchv1.PodFailurePolicyActionFailJob:
		return found(JobFails, "its podFailurePolicy fails the Job when a pod is disrupted, which ends its other pods too")
	case action == batchv1.PodFailurePolicyActionIgnore, spec.BackoffLimit == nil && spec.BackoffLimitPerIndex != nil:
	case int(c.job.Status.Failed)+lost > limit:
		return found(JobFails, fmt.Sprintf("the Job counts %s as failed, which is past its backoffLimit of %d and ends its other pods too", output.Count(lost, "lost pod"), limit))
	}
	return nil
}

// givesUp returns a finding if the Job keeps running, but does not replace this pod.
func (c *controller) givesUp(pod *v1.Pod) findings {
	if c.job == nil {
		return nil
	}
	failures, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	switch action, limit := onDisruption(c.job), c.job.Spec.BackoffLimitPerIndex; {
	case c.job.Spec.Completions == nil && c.job.Status.Succeeded > 0:
		return found(NoController, "the Job makes no more pods, since one has succeeded")
	case action == batchv1.PodFailurePolicyActionFailIndex, action == batchv1.PodFailurePolicyActionCount && limit != nil && failures >= int(*limit):
		return found(JobFails, "the Job gives up the index of a lost pod, by its backoffLimitPerIndex or podFailurePolicy")
	}
	return nil
}
