package upstream

import (
	"cmp"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Listener is told of the cluster's changes. The scheduler's cache already reflects each change, unless it is a node's deletion.
type Listener interface {
	// Changed is called before the event requeues any pod, and its result afterwards. node is "" unless the change is to a node or to a pod on it.
	Changed(event fwk.ClusterEvent, node string) (requeued func())
	// RoomFreed is called at once when an assumed pod loses its node. Changed may follow only after that pod's status has been written.
	RoomFreed(node string)
	// Woken is called for pods, gated ones too, that are requeued with no cluster event, as when their group loses its zone.
	Woken(pods map[string]*v1.Pod)
}

// Tell sets the Listener. It must be called before the scheduler runs.
func (q *BackoffQueue) Tell(listener Listener) { q.listener = listener }

// MoveAllToActiveOrBackoffQueue implements queue.SchedulingQueue.
func (q *BackoffQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, check queue.PreEnqueueCheck) {
	object, found := after.(metav1.Object)
	if !found {
		object, _ = before.(metav1.Object)
	}
	if q.listener != nil {
		defer q.listener.Changed(event, nodeNameOf(object))()
	}
	q.pendingEvents.remove(object)
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, check)
}

func nodeNameOf(object metav1.Object) string {
	if node, _ := object.(*v1.Node); node != nil {
		return node.Name
	}
	if pod, _ := object.(*v1.Pod); pod != nil {
		return cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName)
	}
	return ""
}

// AwaitTold returns once the Listener has been told of every change to nodes and pods that an earlier snapshot may show.
// kube-scheduler updates its cache before it tells its queue, so a snapshot can show room that the Listener does not know of.
func (q *BackoffQueue) AwaitTold() {
	// The wait is for microseconds. The limit only keeps an event handler that hangs from stopping the scheduler.
	const limit = time.Second
	q.pendingEvents.mu.Lock()
	pending := maps.Clone(q.pendingEvents.changes)
	q.pendingEvents.mu.Unlock()
	for object, delivered := range pending {
		select {
		case <-delivered:
		case <-time.After(limit):
			q.pendingEvents.remove(object)
		}
	}
}

// pendingEvents are the changes that have reached the cache but not yet the queue. The key is the object that both are given.
type pendingEvents struct {
	mu      sync.Mutex
	changes map[metav1.Object]chan struct{}
}

func (u *pendingEvents) add(object metav1.Object) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.changes[object] == nil {
		u.changes[object] = make(chan struct{})
	}
}

func (u *pendingEvents) remove(object metav1.Object) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if delivered := u.changes[object]; delivered != nil {
		close(delivered)
		delete(u.changes, object)
	}
}

// notingCache records as pending each change that may make room, and that kube-scheduler's event handlers will pass on to the queue.
type notingCache struct {
	cache.Cache
	queue *BackoffQueue
}

func (c notingCache) AddNode(logger klog.Logger, node *v1.Node) {
	c.queue.pendingEvents.add(node)
	c.Cache.AddNode(logger, node)
}

func (c notingCache) UpdateNode(logger klog.Logger, before, after *v1.Node) {
	if len(framework.NodeSchedulingPropertiesChange(after, before)) > 0 {
		c.queue.pendingEvents.add(after)
	}
	c.Cache.UpdateNode(logger, before, after)
}

func (c notingCache) UpdatePod(logger klog.Logger, before, after *v1.Pod) error {
	c.queue.pendingEvents.add(after)
	return c.Cache.UpdatePod(logger, before, after)
}

func (c notingCache) RemovePod(logger klog.Logger, pod *v1.Pod) error {
	c.queue.pendingEvents.add(pod)
	return c.Cache.RemovePod(logger, pod)
}

func (c notingCache) RemoveAssumedPod(logger klog.Logger, pod *v1.Pod) error {
	c.queue.pendingEvents.add(pod)
	return c.Cache.RemoveAssumedPod(logger, pod)
}

func (c notingCache) ForgetPod(logger klog.Logger, pod *v1.Pod) error {
	if listener := c.queue.listener; listener != nil {
		c.queue.pendingEvents.add(pod)
		defer c.queue.pendingEvents.remove(pod)
		defer listener.RoomFreed(pod.Spec.NodeName)
	}
	return c.Cache.ForgetPod(logger, pod)
}
