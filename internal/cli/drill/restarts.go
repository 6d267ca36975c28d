package drill

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
)

const (
	defaultBackoffLimit = 6
	// These start the labels and annotations that the two kinds give their pods.
	leaderWorkerSet, jobSet = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
)

// unit names pods that restart as a whole: those of a JobSet, or of one group of a LeaderWorkerSet. It is zero for any other pod.
type unit struct {
	Ref
	group string
}

func (w *world) unitOf(pod *v1.Pod) unit {
	switch c := w.controllerOf[pod]; {
	case c == nil || w.draining != "":
	case c.partOf.Kind == "LeaderWorkerSet":
		return unit{c.partOf.Ref, pod.Labels[leaderWorkerSet+"group-index"]}
	case c.Top.Kind == "JobSet":
		return unit{Ref: c.Top}
	}
	return unit{}
}

// noteRestart adds the unit of a pod that stops to restarts, if all its pods then stop. lost are those of the pod's controller that do.
func (o *outage) noteRestart(restarts map[unit]findings, pod *v1.Pod, lost []*v1.Pod) {
	u := o.unitOf(pod)
	if u == (unit{}) {
		return
	}
	reason, _ := o.controllerOf[pod].failure(lost)
	switch object := o.Custom(u.Namespace, u.Kind, u.Name); {
	case u.Kind == "JobSet" && reason == "": // The Job keeps running.
	case object == nil:
		o.notes.Insert("A " + u.Kind + " that was not read is taken to restart as a whole.")
		restarts[u] = nil
	case u.Kind != "JobSet":
		// A leader's pod owns its workers, so they go with it under any policy.
		if policy := object.Spec.LeaderWorkerTemplate.RestartPolicy; policy != "None" && policy != "Default" || pod.Labels[leaderWorkerSet+"worker-index"] == "0" {
			restarts[u] = nil
		}
	case restarts[u] == nil: // Any of its Jobs may fail first, so the worst counts.
		restarts[u] = endsJobSet(object, pod.Labels[jobSet+"replicatedjob-name"], reason)
	}
}

// endsJobSet returns a finding unless a JobSet restarts when one of its Jobs fails for that reason.
func endsJobSet(set *reader.Custom, job, reason string) findings {
	policy, rule := set.Spec.FailurePolicy, reader.FailureRule{Action: "RestartJobSet"}
	if at := slices.IndexFunc(policy.Rules, func(r reader.FailureRule) bool {
		return (len(r.Targets) == 0 || slices.Contains(r.Targets, job)) && (len(r.Reasons) == 0 || slices.Contains(r.Reasons, reason))
	}); at >= 0 {
		rule = policy.Rules[at]
	}
	switch {
	case len(rule.Messages) > 0:
	case rule.Action == "RestartJobSetAndIgnoreMaxRestarts", rule.Action == "RestartJobSet" && set.Status.RestartsCountTowardsMax < policy.MaxRestarts:
		return nil
	case rule.Action == "RestartJobSet", rule.Action == "FailJobSet":
		return found(JobFails, "a Job fails, and its JobSet's failurePolicy allows no restart, which ends all of its pods")
	}
	return found(Unknown, "a Job fails, and its JobSet has a rule for that which is not simulated; it is counted as not replaced")
}

// followPreemptions stops all pods of a Job or a unit that a preemption fails or restarts. Those that restart are taken to get their own room back.
func (t *trial) followPreemptions() {
	t.restarted = maps.Clone(t.restarts)
	if t.evictions == 0 {
		return
	}
	lost := map[*controller][]*v1.Pod{}
	for _, pod := range t.bound {
		if c := t.controllerOf[pod]; t.fates[pod].preemptedBy != nil {
			if lost[c] == nil {
				lost[c] = slices.DeleteFunc(slices.Clone(c.running), func(pod *v1.Pod) bool { _, stops := t.fates[pod]; return !stops })
			}
			t.noteRestart(t.restarted, pod, lost[c])
		}
	}
	for pod, c := range t.controllerOf {
		ends, restarts := t.restarted[t.unitOf(pod)]
		if !restarts {
			ends = c.failsAfter(lost[c])
		}
		if f, stops := t.fates[pod]; t.runs(pod) && (ends != nil || restarts && !stops) {
			t.fates[pod] = fate{f.preemptedBy, ends}
		}
	}
}

// failUnits marks all pods of a unit as lost if one is not replaced, since the others then do no work.
func (t *trial) failUnits() {
	incomplete := map[unit]bool{}
	for pod, f := range t.fates {
		if _, restarts := t.restarted[t.unitOf(pod)]; restarts && f.refusal != nil {
			incomplete[t.unitOf(pod)] = true
		}
	}
	for pod, f := range t.fates {
		if f.refusal == nil && incomplete[t.unitOf(pod)] {
			t.fates[pod] = fate{f.preemptedBy, found(Gang, "it restarts with others, and not all of those get a node")}
		}
	}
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

// failsAfter returns a finding if losing those pods fails the Job. A failed Job terminates its other pods too.
func (c *controller) failsAfter(lost []*v1.Pod) findings {
	if reason, detail := c.failure(lost); reason != "" {
		return found(JobFails, detail)
	}
	return nil
}

// failure returns the reason that the Job would fail with, or "".
func (c *controller) failure(lost []*v1.Pod) (reason, detail string) {
	if c == nil || c.job == nil || len(lost) == 0 {
		return "", ""
	}
	spec, failed := c.job.Spec, int(c.job.Status.Failed)+len(lost)
	limit := int(ptr.Deref(spec.BackoffLimit, defaultBackoffLimit))
	givenUp := len(slices.DeleteFunc(slices.Clone(lost), func(pod *v1.Pod) bool { return !c.givesUp(pod).has(JobFails) }))
	failedIndexes := countIndexes(ptr.Deref(c.job.Status.FailedIndexes, "")) + givenUp
	switch action := onDisruption(c.job); {
	case action == batchv1.PodFailurePolicyActionFailJob:
		return batchv1.JobReasonPodFailurePolicy, "its podFailurePolicy fails the Job when a pod is disrupted, which ends its other pods too"
	case givenUp > 0 && spec.MaxFailedIndexes != nil && failedIndexes > int(*spec.MaxFailedIndexes):
		return batchv1.JobReasonMaxFailedIndexesExceeded, "the Job gives up more indexes than its maxFailedIndexes, which ends its other pods too"
	case givenUp > 0 && int(c.job.Status.Succeeded)+failedIndexes >= int(ptr.Deref(spec.Completions, 1)):
		return batchv1.JobReasonFailedIndexes, "the Job gives up its last indexes, by its backoffLimitPerIndex or podFailurePolicy"
	case action == batchv1.PodFailurePolicyActionIgnore, spec.BackoffLimit == nil && spec.BackoffLimitPerIndex != nil:
	case failed > limit:
		return batchv1.JobReasonBackoffLimitExceeded, fmt.Sprintf("the Job counts %s as failed, which is past its backoffLimit of %d and ends its other pods too", output.Count(len(lost), "lost pod"), limit)
	}
	return "", ""
}

// countIndexes counts those of a list such as "1,3-5".
func countIndexes(list string) (count int) {
	for interval := range strings.SplitSeq(list, ",") {
		var first, last int
		if read, _ := fmt.Sscanf(interval, "%d-%d", &first, &last); read > 0 {
			count += max(last-first, 0) + 1
		}
	}
	return count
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
