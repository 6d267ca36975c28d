package requeue

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
)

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
