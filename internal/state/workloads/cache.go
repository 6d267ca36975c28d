// Package workloads counts each workload's pods by zone and value, and gives a pod with
// a share its home and its deletion cost. The scheduler and the gate use one Cache, so they never overshoot together.
//
// It stores nothing: a new leader has it all from the pods, and finds homes again for those that wait.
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
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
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

// OfReplicaSet reports whether the pod's controller goes by deletion costs, and replaces a pod that is deleted.
func OfReplicaSet(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "ReplicaSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

// familyOf names the Deployment, or the like, that the pod's workload is a revision of.
// It goes by the name, since the ReplicaSet may reach the cache after its pods.
func familyOf(pod *v1.Pod, key Key) string {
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

func counts(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed
}

// Cache may be used from any goroutine.
type Cache struct {
	clock        clock.PassiveClock
	pods         corelisters.PodLister
	nodes        corelisters.NodeLister
	replicaSets  appslisters.ReplicaSetLister
	statefulSets appslisters.StatefulSetLister
	claims       storage.Reader
	layout       *layout
	synced       []cache.DoneChecker
	// wake retries waiting pods, once the scheduler has seen a node's change too.
	wake func([]*v1.Pod)

	mu        sync.Mutex
	workloads map[Key]*workload
	families  map[string][]*workload
	// arrivals are closed when the pod's first event has been handled.
	arrivals map[types.UID]chan struct{}
	// relabellings counts the changes that can move a bound pod to another domain.
	relabellings uint64
	// bound counts the members on each node.
	bound map[string]int
	// holders hold out for a zone of an even spread, which has no share once its last usable node has gone. Each has its zone labels.
	holders map[*member]zones.Labels
	watcher Watcher
}

// NewCache must be called before factory is started.
func NewCache(factory informers.SharedInformerFactory, clock clock.PassiveClock, wake func([]*v1.Pod)) (*Cache, error) {
	core := factory.Core().V1()
	l := &Cache{
		clock: clock, wake: wake, pods: core.Pods().Lister(), nodes: core.Nodes().Lister(),
		replicaSets: factory.Apps().V1().ReplicaSets().Lister(), statefulSets: factory.Apps().V1().StatefulSets().Lister(),
		claims:    storage.NewReader(factory),
		workloads: map[Key]*workload{}, families: map[string][]*workload{}, arrivals: map[types.UID]chan struct{}{}, bound: map[string]int{}, holders: map[*member]zones.Labels{},
	}
	l.layout = newLayout(l.listNodes)
	pods, err := core.Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { l.podChanged(nil, pod) },
		UpdateFunc: l.podChanged,
		DeleteFunc: func(pod coreinformers.DeletedPod) { l.podChanged(pod.OptionalObj, nil) },
	})
	if err != nil {
		return nil, err
	}
	nodes, err := core.Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    func(node *v1.Node) { l.nodeChanged(nil, node) },
		UpdateFunc: l.nodeChanged,
		DeleteFunc: func(node coreinformers.DeletedNode) { l.nodeChanged(node.OptionalObj, nil) },
	})
	if err != nil {
		return nil, err
	}
	l.synced = []cache.DoneChecker{pods.HasSyncedChecker(), nodes.HasSyncedChecker()}
	return l, nil
}

// AwaitSync returns when every pod and node of the first lists is counted, or ctx has ended.
func (l *Cache) AwaitSync(ctx context.Context) { cache.WaitFor(ctx, "", l.synced...) }

// podChanged follows the pod informer. before is nil for a new pod, after for a deleted one.
func (l *Cache) podChanged(before, after *v1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w, m := l.find(before); m != nil {
		if _, same := l.find(after); same != m || !counts(after) {
			l.leave(w, m)
		}
	}
	if after == nil {
		return
	}
	if _, owned := KeyOf(after); owned && counts(after) {
		l.enter(after)
	}
	if arrival := l.arrivals[after.UID]; arrival != nil {
		close(arrival)
		delete(l.arrivals, after.UID)
	}
}

func (l *Cache) find(pod *v1.Pod) (*workload, *member) {
	if pod == nil {
		return nil, nil
	}
	key, _ := KeyOf(pod)
	if w := l.workloads[key]; w != nil {
		return w, w.members[pod.UID]
	}
	return nil, nil
}

// enter notes a pod, or its new version.
func (l *Cache) enter(pod *v1.Pod) (*workload, *member) {
	w, m := l.find(pod)
	if w == nil {
		key, _ := KeyOf(pod)
		w = &workload{key: key, family: familyOf(pod, key), members: map[types.UID]*member{}}
		if l.workloads[key] = w; w.family != "" {
			l.families[w.family] = append(l.families[w.family], w)
		}
	}
	if m == nil {
		m = &member{}
		w.members[pod.UID] = m
	}
	before := m.pod
	l.countOnNode(pod, 1)
	l.countOnNode(before, -1)
	if m.pod = pod; before != nil && !bearsOnShares(before, pod) {
		return w, m
	}
	if pod.Spec.NodeName != "" {
		m.promise = nil
		delete(l.holders, m)
		w.releaseOrdinal(pod)
	} else if m.promise != nil && m.promise.node == "" && before.Annotations[settings.Home] != pod.Annotations[settings.Home] {
		m.promise = nil // What the gate has written counts, even if it has tried again since.
	}
	l.recount(w, m)
	l.changed(w, pod)
	return w, m
}

func (l *Cache) countOnNode(pod *v1.Pod, change int) {
	if pod != nil && pod.Spec.NodeName != "" {
		if l.bound[pod.Spec.NodeName] += change; l.bound[pod.Spec.NodeName] == 0 {
			delete(l.bound, pod.Spec.NodeName)
		}
	}
}

func (l *Cache) leave(w *workload, m *member) {
	l.countOnNode(m.pod, -1)
	w.post(m, entry{})
	delete(w.members, m.pod.UID)
	delete(l.holders, m)
	l.changed(w, m.pod)
	if len(w.members) > 0 {
		return
	}
	delete(l.workloads, w.key)
	if l.families[w.family] = without(l.families[w.family], w); len(l.families[w.family]) == 0 {
		delete(l.families, w.family)
	}
}

func (l *Cache) changed(w *workload, pod *v1.Pod) {
	if w.changed = l.clock.Now(); l.watcher != nil {
		l.watcher.PodChanged(w.key, pod)
	}
}

// longestLag is how long a pod waits for the cache to catch up, which takes microseconds unless the process is starved.
const longestLag = time.Second

// lockAt takes the lock once the pod's arrival has been handled. Events come in order, so the pod
// that it replaces is then no longer counted. It returns nil for a pod that has ended.
func (l *Cache) lockAt(ctx context.Context, pod *v1.Pod) (*workload, *member) {
	l.mu.Lock()
	if w, m := l.find(pod); m != nil {
		return w, m
	}
	if l.current(pod) == nil {
		return nil, nil
	}
	if l.arrivals[pod.UID] == nil {
		l.arrivals[pod.UID] = make(chan struct{})
	}
	arrival := l.arrivals[pod.UID]
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, longestLag)
	defer cancel()
	select {
	case <-arrival:
	case <-ctx.Done():
	}
	l.mu.Lock()
	delete(l.arrivals, pod.UID)
	if w, m := l.find(pod); m != nil {
		return w, m
	}
	// While the cache has the pod, the event of its end is still to come.
	if current := l.current(pod); current != nil {
		return l.enter(current)
	}
	return nil, nil
}

// current returns the cached version of a pod, if it still counts for the same workload.
func (l *Cache) current(pod *v1.Pod) *v1.Pod {
	cached, err := l.pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || cached.UID != pod.UID || !counts(cached) {
		return nil
	}
	was, _ := KeyOf(pod)
	if is, _ := KeyOf(cached); is != was {
		return nil
	}
	return cached
}
