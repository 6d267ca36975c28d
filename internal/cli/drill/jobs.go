package drill

import (
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
)

const defaultBackoffLimit = 6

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
