// Package offline makes a scheduler that exists only in memory, on a copy of a cluster.
package offline

import (
	"context"
	"reflect"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// Cluster is a copy of a cluster, read from its API server or from files.
type Cluster struct {
	// Objects are nodes, pods, Namespaces, groups' Leases and whatever else the plugins read. A kind that is left out counts as empty.
	// They are not copied, so they must not be changed afterwards.
	Objects []runtime.Object
	// Config is the scheduler's configuration, and RecordNamespace is where it keeps the groups' Leases.
	Config          *schedulerconfig.KubeSchedulerConfiguration
	RecordNamespace string
}

// New returns the simulator of an in-memory scheduler that lives until ctx ends. It sends no request, not even to extenders.
func New(ctx context.Context, cluster Cluster, now clock.PassiveClock) (*simulate.Simulator, error) {
	sched, err := Assemble(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return simulate.New(sched.Search, now), nil
}

// Assemble returns the scheduler that New would use, for a caller that reads its state and simulates nothing.
func Assemble(ctx context.Context, cluster Cluster) (*assembly.Scheduler, error) {
	client, byKind := fake.NewSimpleClientset(), map[reflect.Type][]runtime.Object{}
	for _, object := range cluster.Objects {
		// The scheduler's informer leaves finished pods out with a field selector, which the fake client ignores.
		if pod, ok := object.(*v1.Pod); ok && (pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed) {
			continue
		}
		// Leases go through the client, because their informers select them by label.
		if _, isLease := object.(*coordinationv1.Lease); !isLease {
			byKind[reflect.TypeOf(object)] = append(byKind[reflect.TypeOf(object)], object)
		} else if err := client.Tracker().Add(object); err != nil {
			return nil, err
		}
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	for _, objects := range byKind {
		share(factory, objects)
	}
	file := cluster.Config.DeepCopy()
	for i, extender := range file.Extenders {
		// Without its verbs an extender is never called. ManagedResources stays, since it tells NodeResourcesFit which resources to ignore.
		file.Extenders[i] = schedulerconfig.Extender{ManagedResources: extender.ManagedResources}
	}
	ctx = klog.NewContext(ctx, klog.Logger{})
	sched, err := assembly.New(ctx, assembly.Parts{
		Options: search.Options{Config: file, Clock: clock.RealClock{}}, RecordNamespace: cluster.RecordNamespace,
		Client: client, Informers: factory,
		Recorders: func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
	})
	if err != nil {
		return nil, err
	}
	return sched, sched.Sync(ctx)
}

// share makes the informer of one kind list these very objects. The fake client would make two copies of each.
func share(factory informers.SharedInformerFactory, objects []runtime.Object) {
	factory.InformerFor(objects[0], func(client kubernetes.Interface, _ time.Duration) cache.SharedIndexInformer {
		source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListFunc:  func(metav1.ListOptions) (runtime.Object, error) { return &internalversion.List{Items: objects}, nil },
			WatchFunc: func(metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
		}, client)
		return cache.NewSharedIndexInformer(source, objects[0], 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	})
}
