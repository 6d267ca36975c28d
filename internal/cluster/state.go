// Package cluster holds the one State of a cluster that the scheduler, its controllers and the commands read.
// The scheduler fills it from informers. A command fills the same stores from the API server or from a dump.
package cluster

import (
	"maps"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// State reads only the kinds that kube-scheduler watches anyway, so it adds no watch. It is safe for concurrent use.
type State struct {
	Nodes                  corelisters.NodeLister
	Namespaces             corelisters.NamespaceLister
	Pods                   corelisters.PodLister
	Services               corelisters.ServiceLister
	ReplicationControllers corelisters.ReplicationControllerLister
	ReplicaSets            appslisters.ReplicaSetLister
	StatefulSets           appslisters.StatefulSetLister
	// Jobs is nil in the scheduler.
	Jobs    batchlisters.JobLister
	Storage storage.Reader
	// Deployment returns nil for one that is not known, as all are until whoever reads them sets this. Only its strategy is used.
	Deployment func(namespace, name string) *appsv1.Deployment

	// volumeZones caches VolumeZones until a node comes, goes or is relabelled. It has room for a local volume on each node of the largest cluster.
	volumeZones Memo[[]string]
	pods        cache.TypedIndexer[*v1.Pod]
}

// Memo caches answers that take a walk over the nodes. It is safe for concurrent use, and keeps no answer that was begun before a Clear.
type Memo[T any] struct {
	// Limit bounds its size, since keys come from users' objects.
	Limit int

	mu    sync.Mutex
	known map[string]T
	// overflowed is set once Limit has cost it answers.
	overflowed bool
}

// Get returns what compute returned the first time that it was asked under this key.
func (m *Memo[T]) Get(key string, compute func() T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, found := m.known[key]; !found {
		if m.known == nil || len(m.known) >= m.Limit {
			m.known, m.overflowed = map[string]T{}, m.known != nil
		}
		m.known[key] = compute()
	}
	return m.known[key]
}

// Clear forgets every answer.
func (m *Memo[T]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known = nil
}

// Holds reports whether every answer given so far is still right. If not, it forgets them all, and whoever relies on one must ask again.
func (m *Memo[T]) Holds(right func(T) bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, answer := range m.known {
		if m.overflowed || !right(answer) {
			m.known = nil
			return false
		}
	}
	return true
}

const byNode = "zone-scheduler.io/node"

// New must be called before factory is started.
func New(factory informers.SharedInformerFactory) *State {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	s := &State{
		Nodes: core.Nodes().Lister(), Namespaces: core.Namespaces().Lister(), Pods: core.Pods().Lister(), Services: core.Services().Lister(),
		ReplicationControllers: core.ReplicationControllers().Lister(), ReplicaSets: apps.ReplicaSets().Lister(), StatefulSets: apps.StatefulSets().Lister(),
		Storage: storage.NewReader(factory), volumeZones: Memo[[]string]{Limit: 10_000}, pods: core.Pods().TypedInformer().GetTypedIndexer(),
		Deployment: func(string, string) *appsv1.Deployment { return nil },
	}
	utilruntime.HandleError(requeue.IndexPods(factory, byNode, func(pod *v1.Pod) string { return pod.Spec.NodeName }))
	worker.Observe(core.Nodes().TypedInformer(), func(before, after *v1.Node) {
		if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) {
			s.volumeZones.Clear()
		}
	})
	return s
}

// SameFit reports whether two versions of a node have the same labels, taints and allocatable resources.
func SameFit(a, b *v1.Node) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.EqualFunc(a.Status.Allocatable, b.Status.Allocatable, resource.Quantity.Equal) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(a, b v1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value })
}

// Node returns nil for a node that is gone or was not read.
func (s *State) Node(name string) *v1.Node {
	node, _ := s.Nodes.Get(name)
	return node
}

// AllNodes returns the nodes in no order.
func (s *State) AllNodes() []*v1.Node {
	nodes, _ := s.Nodes.List(labels.Everything()) // Listing a cache cannot fail.
	return nodes
}

// PodsIn returns the pods of a namespace, or of all for "", in no order.
func (s *State) PodsIn(namespace string) []*v1.Pod {
	pods, _ := s.Pods.Pods(namespace).List(labels.Everything())
	return pods
}

// PodsOn returns the pods that are bound to a node, or for "" those that have none, in no order.
func (s *State) PodsOn(node string) []*v1.Pod {
	pods, _ := s.pods.ByTypedIndex(byNode, node) // It fails only for an unknown index.
	return pods
}

// Namespace returns one without settings if that Namespace is not known.
func (s *State) Namespace(name string) *v1.Namespace {
	if namespace, err := s.Namespaces.Get(name); err == nil {
		return namespace
	}
	return &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// ZoneOf returns the zone of the pod's node, or "".
func (s *State) ZoneOf(pod *v1.Pod, labels zones.Labels) string {
	if node := s.Node(pod.Spec.NodeName); node != nil {
		return labels.Of(node)
	}
	return ""
}

// VolumeZones returns, sorted, the zones in which a pod's volumes can be used, or nil if any will do. more adds zones that may have no node.
// The caller must not change the result.
func (s *State) VolumeZones(pod *v1.Pod, labels zones.Labels, more ...string) []string {
	volumes := s.Storage.Of(pod)
	if !volumes.Limited() {
		return nil
	}
	// Finding the answer walks the nodes, and all volumes of one zone give the same one.
	key := strings.Join(append([]string{labels.String(), volumes.Key()}, more...), "\n")
	return s.volumeZones.Get(key, func() []string { return volumes.Zones(labels, s.AllNodes(), more...) })
}

// Confines reports whether a pod's volumes keep it in a zone.
func (s *State) Confines(pod *v1.Pod, labels zones.Labels, zone string) bool {
	return slices.Equal(s.VolumeZones(pod, labels, zone), []string{zone})
}

// OnlyIn reports whether a term of node affinity admits only one zone.
func OnlyIn(term v1.NodeSelectorTerm, labels zones.Labels, zone string) bool {
	return slices.ContainsFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool {
		return slices.Contains(labels, r.Key) && r.Operator == v1.NodeSelectorOpIn && slices.Equal(r.Values, []string{zone})
	})
}

// RequiresZone reports whether a pod's selector or node affinity allows only the zone, whether the gate or the author wrote it.
func RequiresZone(spec *v1.PodSpec, labels zones.Labels, zone string) bool {
	if slices.ContainsFunc(labels, func(key string) bool { return spec.NodeSelector[key] == zone }) {
		return true
	}
	required := NodeAffinity(spec).RequiredDuringSchedulingIgnoredDuringExecution
	return required != nil && !slices.ContainsFunc(required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool { return !OnlyIn(term, labels, zone) })
}
