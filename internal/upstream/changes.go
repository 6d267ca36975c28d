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

// Listener hears of the cluster's changes. The scheduler's cache holds each by then, unless it is a node's deletion.
type Listener interface {
	// Changed is called before any pod is woken, and what it returns after they all are. node is "" unless the change is to a node or to a pod on it.
	Changed(event fwk.ClusterEvent, node string) (woken func())
	// RoomFreed is for a pod that loses the node it was given. Changed may follow only after that pod's status has been written.
	RoomFreed(node string)
	// Woken is for pods whose chances have changed with no cluster event, as when their group loses its zone. It is told of gated ones too.
	Woken(pods map[string]*v1.Pod)
}

// Tell must be called before the scheduler runs.
func (q *PatientQueue) Tell(listener Listener) { q.listener = listener }

// MoveAllToActiveOrBackoffQueue implements queue.SchedulingQueue.
func (q *PatientQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, check queue.PreEnqueueCheck) {
	object, found := after.(metav1.Object)
	if !found {
		object, _ = before.(metav1.Object)
	}
	if q.listener != nil {
		defer q.listener.Changed(event, nodeNameOf(object))()
	}
	q.untold.remove(object)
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

// AwaitTold returns once the Listener has heard of the changes to nodes and pods that a snapshot, taken before the call, may hold.
// kube-scheduler changes its cache first and tells its queue next, so a snapshot can show room of which nobody has heard.
func (q *PatientQueue) AwaitTold() {
	// The wait is for microseconds. The limit only keeps an event handler that hangs from stopping the scheduler.
	const limit = time.Second
	q.untold.mu.Lock()
	pending := maps.Clone(q.untold.changes)
	q.untold.mu.Unlock()
	for object, told := range pending {
		select {
		case <-told:
		case <-time.After(limit):
			q.untold.remove(object)
		}
	}
}

// untold are the changes on their way from the cache to the queue, by the object that both are handed.
type untold struct {
	mu      sync.Mutex
	changes map[metav1.Object]chan struct{}
}

func (u *untold) add(object metav1.Object) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.changes[object] == nil {
		u.changes[object] = make(chan struct{})
	}
}

func (u *untold) remove(object metav1.Object) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if told := u.changes[object]; told != nil {
		close(told)
		delete(u.changes, object)
	}
}

// notingCache notes each change that may make room, and that kube-scheduler's event handlers go on to tell the queue of.
type notingCache struct {
	cache.Cache
	queue *PatientQueue
}

func (c notingCache) AddNode(logger klog.Logger, node *v1.Node) {
	c.queue.untold.add(node)
	c.Cache.AddNode(logger, node)
}

func (c notingCache) UpdateNode(logger klog.Logger, before, after *v1.Node) {
	if len(framework.NodeSchedulingPropertiesChange(after, before)) > 0 {
		c.queue.untold.add(after)
	}
	c.Cache.UpdateNode(logger, before, after)
}

func (c notingCache) UpdatePod(logger klog.Logger, before, after *v1.Pod) error {
	c.queue.untold.add(after)
	return c.Cache.UpdatePod(logger, before, after)
}

func (c notingCache) RemovePod(logger klog.Logger, pod *v1.Pod) error {
	c.queue.untold.add(pod)
	return c.Cache.RemovePod(logger, pod)
}

func (c notingCache) RemoveAssumedPod(logger klog.Logger, pod *v1.Pod) error {
	c.queue.untold.add(pod)
	return c.Cache.RemoveAssumedPod(logger, pod)
}

func (c notingCache) ForgetPod(logger klog.Logger, pod *v1.Pod) error {
	if listener := c.queue.listener; listener != nil {
		c.queue.untold.add(pod)
		defer c.queue.untold.remove(pod)
		defer listener.RoomFreed(pod.Spec.NodeName)
	}
	return c.Cache.ForgetPod(logger, pod)
}
