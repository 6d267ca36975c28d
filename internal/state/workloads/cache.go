// Package workloads counts each workload's pods, its members, by domain (see package shares). From those counts it gives a pod
// with a share its home and its deletion cost. The scheduler and the gate use one Cache, so together they cannot overfill a share.
//
// Nothing is persisted: a new leader rebuilds the counts from the pods, and finds homes again for those that wait.
package workloads

import (
	"context"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Key names a workload: the pods of one controller.
type Key struct {
	Namespace, Name string
	UID             types.UID
}

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// KeyOf returns false for a pod that has no controller.
func KeyOf(pod *v1.Pod) (Key, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Key{}, false
	}
	return Key{pod.Namespace, owner.Name, owner.UID}, true
}

// OfReplicaSet reports whether a ReplicaSet controls the pod, and so honours deletion costs and replaces the pod if it is deleted.
func OfReplicaSet(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "ReplicaSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

// parentOf returns a key for the Deployment or Rollout that the pod's ReplicaSet is a revision of, or "". It
// uses only the name, since the ReplicaSet may reach the informer after its pods.
func parentOf(pod *v1.Pod, key Key) string {
	for _, label := range []string{appsv1.DefaultDeploymentUniqueLabelKey, "rollouts-pod-template-hash"} {
		if name, found := strings.CutSuffix(key.Name, "-"+pod.Labels[label]); found && OfReplicaSet(pod) {
			return key.Namespace + "/" + name + "-"
		}
	}
	return ""
}

// DeploymentOf tells, by its name alone, which Deployment a pod's ReplicaSet belongs to.
func DeploymentOf(pod *v1.Pod, replicaSet string) (name string, found bool) {
	return strings.CutSuffix(replicaSet, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
}

func isActive(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed
}

// Cache holds the counts of every workload. It is safe for concurrent use.
type Cache struct {
	clock        clock.PassiveClock
	pods         corelisters.PodLister
	nodes        corelisters.NodeLister
	replicaSets  appslisters.ReplicaSetLister
	statefulSets appslisters.StatefulSetLister
	claims       storage.Reader
	layout       *layout
	synced       []cache.DoneChecker
	// requeue retries waiting pods after a node's change, once the scheduler's own cache has seen it too.
	requeue func([]*v1.Pod)

	mu        sync.Mutex
	workloads map[Key]*workload
	byParent  map[string][]*workload
	// arrivals has a channel for each pod that lockAfterEvent waits for. It is closed when the pod's first event has been handled.
	arrivals map[types.UID]chan struct{}
	// relabellings counts the label changes on nodes with members, since each can move a bound pod to another domain.
	relabellings uint64
	// bound counts the members on each node.
	bound map[string]int
	// holdingOut maps the pods that hold out for a zone of an even spread to the zones that they chose among. They are requeued when
	// a node changes in their home, which loses its share with its last usable node, or in a zone that may so gain a share.
	holdingOut map[*member]choice
	watcher    Watcher
}

// NewCache must be called before factory is started.
func NewCache(factory informers.SharedInformerFactory, clock clock.PassiveClock, requeue func([]*v1.Pod)) (*Cache, error) {
	core := factory.Core().V1()
	c := &Cache{
		clock: clock, requeue: requeue, pods: core.Pods().Lister(), nodes: core.Nodes().Lister(),
		replicaSets: factory.Apps().V1().ReplicaSets().Lister(), statefulSets: factory.Apps().V1().StatefulSets().Lister(),
		claims:    storage.NewReader(factory),
		workloads: map[Key]*workload{}, byParent: map[string][]*workload{}, arrivals: map[types.UID]chan struct{}{}, bound: map[string]int{}, holdingOut: map[*member]choice{},
	}
	c.layout = newLayout(c.listNodes)
	pods, err := core.Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { c.podChanged(nil, pod) },
		UpdateFunc: c.podChanged,
		DeleteFunc: func(pod coreinformers.DeletedPod) { c.podChanged(pod.OptionalObj, nil) },
	})
	if err != nil {
		return nil, err
	}
	nodes, err := core.Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    func(node *v1.Node) { c.nodeChanged(nil, node) },
		UpdateFunc: c.nodeChanged,
		DeleteFunc: func(node coreinformers.DeletedNode) { c.nodeChanged(node.OptionalObj, nil) },
	})
	if err != nil {
		return nil, err
	}
	c.synced = []cache.DoneChecker{pods.HasSyncedChecker(), nodes.HasSyncedChecker()}
	return c, nil
}

// AwaitSync returns when every pod and node of the first lists is counted, or ctx has ended.
func (c *Cache) AwaitSync(ctx context.Context) { cache.WaitFor(ctx, "", c.synced...) }

// podChanged handles a pod event. before is nil for a new pod, after for a deleted one.
func (c *Cache) podChanged(before, after *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w, m := c.find(before); m != nil {
		if _, same := c.find(after); same != m || !isActive(after) {
			c.removePod(w, m)
		}
	}
	if after == nil {
		return
	}
	if _, owned := KeyOf(after); owned && isActive(after) {
		c.addPod(after)
	}
	if arrival := c.arrivals[after.UID]; arrival != nil {
		close(arrival)
		delete(c.arrivals, after.UID)
	}
}

func (c *Cache) find(pod *v1.Pod) (*workload, *member) {
	if pod == nil {
		return nil, nil
	}
	key, _ := KeyOf(pod)
	if w := c.workloads[key]; w != nil {
		return w, w.members[pod.UID]
	}
	return nil, nil
}

// addPod adds a pod, or its new version.
func (c *Cache) addPod(pod *v1.Pod) (*workload, *member) {
	w, m := c.find(pod)
	if w == nil {
		key, _ := KeyOf(pod)
		w = &workload{key: key, parent: parentOf(pod, key), members: map[types.UID]*member{}}
		if c.workloads[key] = w; w.parent != "" {
			c.byParent[w.parent] = append(c.byParent[w.parent], w)
		}
	}
	if m == nil {
		m = &member{}
		w.members[pod.UID] = m
	}
	before := m.pod
	c.countOnNode(pod, 1)
	c.countOnNode(before, -1)
	if m.pod = pod; before != nil && !affectsShares(before, pod) {
		return w, m
	}
	if pod.Spec.NodeName != "" {
		m.assumption = nil
		delete(c.holdingOut, m)
		w.releaseOrdinal(pod)
	} else if m.assumption != nil && m.assumption.node == "" && before.Annotations[settings.Home] != pod.Annotations[settings.Home] {
		m.assumption = nil // The home that the gate wrote wins over one from a later attempt of the gate's.
	}
	c.recount(w, m)
	c.changed(w, pod)
	return w, m
}

func (c *Cache) countOnNode(pod *v1.Pod, change int) {
	if pod != nil && pod.Spec.NodeName != "" {
		if c.bound[pod.Spec.NodeName] += change; c.bound[pod.Spec.NodeName] == 0 {
			delete(c.bound, pod.Spec.NodeName)
		}
	}
}

func (c *Cache) removePod(w *workload, m *member) {
	c.countOnNode(m.pod, -1)
	w.setEntry(m, entry{})
	delete(w.members, m.pod.UID)
	delete(c.holdingOut, m)
	c.changed(w, m.pod)
	if len(w.members) > 0 {
		return
	}
	delete(c.workloads, w.key)
	if c.byParent[w.parent] = without(c.byParent[w.parent], w); len(c.byParent[w.parent]) == 0 {
		delete(c.byParent, w.parent)
	}
}

func (c *Cache) changed(w *workload, pod *v1.Pod) {
	if w.changed = c.clock.Now(); c.watcher != nil {
		c.watcher.PodChanged(w.key, pod)
	}
}

// longestLag is how long a pod waits for the cache to catch up, which takes microseconds unless the process is starved.
const longestLag = time.Second

// lockAfterEvent takes the lock once the pod's add event has been handled. Events come in order, so any pod that
// it replaces is then no longer counted. It returns nil, still with the lock held, for a pod that has ended.
func (c *Cache) lockAfterEvent(ctx context.Context, pod *v1.Pod) (*workload, *member) {
	c.mu.Lock()
	if w, m := c.find(pod); m != nil {
		return w, m
	}
	if c.current(pod) == nil {
		return nil, nil
	}
	if c.arrivals[pod.UID] == nil {
		c.arrivals[pod.UID] = make(chan struct{})
	}
	arrival := c.arrivals[pod.UID]
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, longestLag)
	defer cancel()
	select {
	case <-arrival:
	case <-ctx.Done():
	}
	c.mu.Lock()
	delete(c.arrivals, pod.UID)
	if w, m := c.find(pod); m != nil {
		return w, m
	}
	// Adding the pod here is safe: while the informer has it, the event that removes it is still to come.
	if current := c.current(pod); current != nil {
		return c.addPod(current)
	}
	return nil, nil
}

// current returns the informer's version of a pod, or nil unless it is still active in the same workload.
func (c *Cache) current(pod *v1.Pod) *v1.Pod {
	cached, err := c.pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || cached.UID != pod.UID || !isActive(cached) {
		return nil
	}
	was, _ := KeyOf(pod)
	if is, _ := KeyOf(cached); is != was {
		return nil
	}
	return cached
}
