// Package offline makes a scheduler that exists only in memory, on a copy of a cluster.
package offline

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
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
	// Objects are nodes, pods, Namespaces, group records and whatever else the plugins read. A kind that is left out counts as having none.
	Objects []runtime.Object
	// Config is that of the scheduler, and RecordNamespace is where it keeps its group records.
	Config          *schedulerconfig.KubeSchedulerConfiguration
	RecordNamespace string
}

// New returns the simulator of a scheduler that exists only in memory, until ctx ends. It sends no request, not to extenders either.
func New(ctx context.Context, cluster Cluster, now clock.PassiveClock) (*simulate.Simulator, error) {
	sched, err := Assemble(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return simulate.New(sched.Search, now), nil
}

// Assemble returns the scheduler behind New, for a caller that needs its state and no search.
func Assemble(ctx context.Context, cluster Cluster) (*assembly.Scheduler, error) {
	client := fake.NewSimpleClientset()
	for _, object := range cluster.Objects {
		// The scheduler's informer leaves these out with a field selector, which this client ignores.
		if pod, ok := object.(*v1.Pod); ok && (pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed) {
			continue
		}
		if err := client.Tracker().Add(object); err != nil {
			return nil, err
		}
	}
	file := cluster.Config.DeepCopy()
	for i, extender := range file.Extenders {
		// What is left tells NodeResourcesFit which resources are not its to count.
		file.Extenders[i] = schedulerconfig.Extender{ManagedResources: extender.ManagedResources}
	}
	ctx = klog.NewContext(ctx, klog.Logger{})
	sched, err := assembly.New(ctx, assembly.Parts{
		Options: search.Options{Config: file, Clock: clock.RealClock{}}, RecordNamespace: cluster.RecordNamespace,
		Client: client, Informers: informers.NewSharedInformerFactory(client, 0),
		Recorders: func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
	})
	if err != nil {
		return nil, err
	}
	return sched, sched.Sync(ctx)
}
