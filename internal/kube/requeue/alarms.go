package requeue

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/worker"
)

// An alarm cannot be cancelled, so a far one would outlive its pod. It rings
// early instead, and a pod that still waits sets the next.
const longestAlarm = 10 * time.Minute

// Alarms retries pods at a given time, for which the cluster raises no event.
type Alarms struct {
	queue *worker.Queue[cache.ObjectName]
}

// NewAlarms runs until ctx ends.
func NewAlarms(ctx context.Context, handle fwk.Handle) *Alarms {
	pods := handle.SharedInformerFactory().Core().V1().Pods().Lister()
	queue := worker.NewQueue[cache.ObjectName](ctx, "zone_deadlines")
	queue.Start(ctx, 1, func() {}, func(ctx context.Context, name cache.ObjectName) error {
		if pod, err := pods.Pods(name.Namespace).Get(name.Name); err == nil {
			Activate(ctx, handle, []*v1.Pod{pod})
		}
		return nil
	})
	return &Alarms{queue: queue}
}

// Set retries pod no later than at.
func (a *Alarms) Set(pod *v1.Pod, at time.Time) {
	a.queue.AddAfter(cache.MetaObjectToName(pod), min(time.Until(at), longestAlarm))
}

// SetOnceCached retries those of pods that have no node, after a change of a node.
// The scheduler's cache has a handler of its own, which may not have seen it yet.
func (a *Alarms) SetOnceCached(pods []*v1.Pod) {
	const handlerLag = time.Second
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			a.Set(pod, time.Now().Add(handlerLag))
		}
	}
}
