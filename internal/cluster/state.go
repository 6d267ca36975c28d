// Package cluster holds the one State of a cluster that the scheduler, its controllers and the commands read.
// The scheduler fills it from informers. A command fills the same stores from the API server or from a dump.
package cluster

import (
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/utils/lru"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// State reads only the kinds that kube-scheduler watches anyway, so it adds no watch. It is safe for concurrent use.
type State struct {
	Nodes                  corelisters.NodeLister
	Namespaces             corelisters.NamespaceLister
	Pods                   corelisters.PodLister
	ReplicationControllers corelisters.ReplicationControllerLister
	ReplicaSets            appslisters.ReplicaSetLister
	StatefulSets           appslisters.StatefulSetLister
	// Jobs is nil in the scheduler.
	Jobs    batchlisters.JobLister
	Storage storage.Reader

	// volumeZones caches VolumeZones until a node comes, goes or is relabelled. mu keeps an answer from being stored after that.
	mu          sync.Mutex
	volumeZones *lru.Cache
}

// maxVolumeZones leaves room for a local volume on each node of the largest cluster.
const maxVolumeZones = 10_000

// New must be called before factory is started.
func New(factory informers.SharedInformerFactory) *State {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	s := &State{
		Nodes: core.Nodes().Lister(), Namespaces: core.Namespaces().Lister(), Pods: core.Pods().Lister(),
		ReplicationControllers: core.ReplicationControllers().Lister(), ReplicaSets: apps.ReplicaSets().Lister(), StatefulSets: apps.StatefulSets().Lister(),
		Storage: storage.NewReader(factory), volumeZones: lru.New(maxVolumeZones),
	}
	// This fails only for an informer that has been stopped.
	_, _ = core.Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    func(*v1.Node) { s.forgetVolumeZones() },
		DeleteFunc: func(coreinformers.DeletedNode) { s.forgetVolumeZones() },
		UpdateFunc: func(before, after *v1.Node) {
			if !maps.Equal(before.Labels, after.Labels) {
				s.forgetVolumeZones()
			}
		},
	})
	return s
}

func (s *State) forgetVolumeZones() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.volumeZones.Clear()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, found := s.volumeZones.Get(key); found {
		return known.([]string)
	}
	reached := volumes.Zones(labels, s.AllNodes(), more...)
	s.volumeZones.Add(key, reached)
	return reached
}

// Confines reports whether a pod's volumes keep it in a zone.
func (s *State) Confines(pod *v1.Pod, labels zones.Labels, zone string) bool {
	return slices.Equal(s.VolumeZones(pod, labels, zone), []string{zone})
}
