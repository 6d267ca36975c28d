// Package requeue retries a rejected pod when the reason for its rejection may have gone.
package requeue

import (
	"context"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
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

// A timer cannot be cancelled, so one set far ahead would hold memory long after its pod is gone.
// It fires after longestTimer at most; a pod that is then rejected again gets a new timer.
const longestTimer = 10 * time.Minute

// Timers requeues pods at a given time, because no cluster event marks a deadline.
type Timers struct {
	queue *worker.Queue[cache.ObjectName]
}

// NewTimers returns Timers that run until ctx ends.
func NewTimers(ctx context.Context, handle fwk.Handle) *Timers {
	pods := handle.SharedInformerFactory().Core().V1().Pods().Lister()
	queue := worker.NewQueue[cache.ObjectName](ctx, "zone_deadlines")
	queue.Start(ctx, 1, func(ctx context.Context, name cache.ObjectName) error {
		if pod, err := pods.Pods(name.Namespace).Get(name.Name); err == nil {
			Activate(ctx, handle, []*v1.Pod{pod})
		}
		return nil
	})
	return &Timers{queue: queue}
}

// Set retries pod no later than at.
func (t *Timers) Set(pod *v1.Pod, at time.Time) {
	t.queue.AddAfter(cache.MetaObjectToName(pod), min(time.Until(at), longestTimer))
}

// SetOnceCached requeues the unbound among pods shortly after a node changed. The scheduler's
// cache learns of the change through another handler, so a retry at once might see the old node.
func (t *Timers) SetOnceCached(pods []*v1.Pod) {
	const handlerLag = time.Second
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			t.Set(pod, time.Now().Add(handlerLag))
		}
	}
}
