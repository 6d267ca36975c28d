package podgroups

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// JobOf returns the Job that controls a pod, or nil.
func JobOf(pod *v1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" && owner.APIVersion == batchv1.SchemeGroupVersion.String() {
		return owner
	}
	return nil
}

// SelectSucceeded narrows a list of pods to the succeeded ones that may belong to a PodGroup. A native PodGroup's pods have no label to select.
func SelectSucceeded(options *metav1.ListOptions, native bool) {
	if options.FieldSelector = "status.phase=" + string(v1.PodSucceeded); !native {
		options.LabelSelector = Label
	}
}

// FinishedAt estimates when a pod ended: it is the latest time in the pod's status, or else its creation.
func FinishedAt(pod *v1.Pod) time.Time {
	times := []time.Time{pod.CreationTimestamp.Time}
	for _, container := range pod.Status.ContainerStatuses {
		if ended := container.State.Terminated; ended != nil {
			times = append(times, ended.FinishedAt.Time)
		}
	}
	for _, condition := range pod.Status.Conditions {
		times = append(times, condition.LastTransitionTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// Job is a Job that has pods waiting in the PodGroup.
type Job struct {
	UID types.UID
	// Created is only called for a Job that does not own the finished pod.
	Created func() time.Time
}

// OfThisRun reports whether a succeeded pod counts towards MinMember: it did not finish before the PodGroup, or one of jobs, was created.
func (s Spec) OfThisRun(succeeded *v1.Pod, jobs []Job) bool {
	finished := FinishedAt(succeeded)
	if finished.Before(s.Created) {
		return false
	}
	// Timestamps have whole seconds. Within one second, resource versions tell the order, provided that one etcd holds both objects.
	if order, err := resourceversion.CompareResourceVersion(succeeded.ResourceVersion, s.ResourceVersion); finished.Equal(s.Created) && err == nil && order < 0 {
		return false
	}
	own := JobOf(succeeded)
	return !slices.ContainsFunc(jobs, func(job Job) bool {
		return (own == nil || own.UID != job.UID) && !job.Created().Before(finished)
	})
}
