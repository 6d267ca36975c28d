// Package requeue retries a rejected pod when the reason for its rejection may have gone.
package requeue

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// Hints returns a plugin's queueing hints: the pod's own edits, and node changes
// for which helps is true. before is nil for a new node.
func Hints(nodeChanges fwk.ActionType, helps func(pod *v1.Pod, before, after *v1.Node) bool) []fwk.ClusterEventWithHint {
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: hint(podEdited)},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | nodeChanges}, QueueingHintFn: hint(helps)},
	}
}

func hint[T *v1.Pod | *v1.Node](helps func(pod *v1.Pod, before, after T) bool) fwk.QueueingHintFn {
	return func(_ klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
		before, _ := oldObj.(T) // It is nil for a new object.
		after, expected := newObj.(T)
		if !expected {
			return fwk.Queue, fmt.Errorf("got an event for a %T, want a %T", newObj, after)
		} else if helps(pod, before, after) {
			return fwk.Queue, nil
		}
		return fwk.QueueSkip, nil
	}
}

// podEdited ignores the scheduler's own status patches, which would otherwise retry the pod for ever.
func podEdited(_, before, after *v1.Pod) bool {
	return !maps.Equal(before.Annotations, after.Annotations) || !maps.Equal(before.Labels, after.Labels) ||
		len(before.OwnerReferences) != len(after.OwnerReferences)
}
