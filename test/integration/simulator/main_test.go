// Package simulator_test runs simulations inside a scheduler that is at work on a real API server.
// The binary offers no way in, so that scheduler runs in the test's process.
package simulator_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// Feature gates belong to the process, and all tests share one API server.
var matchServer sync.Once

// running is a scheduler at work until the test ends, and its simulator.
type running struct {
	*fixture.Fixture
	sched     *assembly.Scheduler
	simulator *simulate.Simulator
	// clock is the simulator's alone. The scheduler goes by the real one.
	clock *clocktesting.FakePassiveClock
	proxy *localcluster.Proxy
	// failures counts the attempts that left a real pod without a node.
	failures atomic.Int32
}

// start returns once the scheduler knows of everything that the test has created so far.
func start(f *fixture.Fixture) *running {
	f.T.Helper()
	matchServer.Do(func() { f.Must(reader.MatchServer(f.Client)) })
	cfg, err := config.Complete(&configv1.KubeSchedulerConfiguration{})
	f.Must(err)

	r := &running{Fixture: f, clock: clocktesting.NewFakePassiveClock(time.Now())}
	r.proxy, _ = f.Proxy()
	kubeconfig, err := clientcmd.BuildConfigFromFlags("", r.proxy.Kubeconfig)
	f.Must(err)
	kubeconfig.QPS = -1
	client, err := kubernetes.NewForConfig(kubeconfig)
	f.Must(err)

	ctx := klog.NewContext(f.T.Context(), klog.Logger{})
	// Real Events, so that one from a simulation would show among the writes.
	broadcaster := events.NewEventBroadcasterAdapterWithContext(ctx, client)
	broadcaster.StartRecordingToSink(ctx.Done())
	f.T.Cleanup(broadcaster.Shutdown)
	r.sched, err = assembly.New(ctx, assembly.Parts{
		Options: search.Options{Config: cfg.Scheduler, Clock: clock.RealClock{}, OnFailure: func(*v1.Pod, *fwk.Status) { r.failures.Add(1) }},
		Client:  client, Informers: scheduler.NewInformerFactory(client, 0, nil), Recorders: broadcaster.NewRecorder, RecordNamespace: f.Namespace,
	}, scheduler.WithKubeConfig(kubeconfig))
	f.Must(err)
	// The informers live on this context, so only a sync that hangs may end it early.
	informing, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(fixture.Patience, cancel).Stop()
	f.Must(r.sched.Sync(informing))

	var stopped sync.WaitGroup
	stopped.Go(func() { r.sched.Run(ctx) })
	f.T.Cleanup(stopped.Wait)
	r.simulator = simulate.New(r.sched.Search, r.clock)
	return r
}

// wantWrites checks the writes since the start, each as resource or resource/subresource, in order of name.
// Events are left out, but none may be about an imagined pod. They are sent late, so it waits for that of lastBound.
func (r *running) wantWrites(lastBound string, want ...string) {
	r.T.Helper()
	r.AwaitEvent(lastBound, "Scheduled")
	stray, err := r.Client.CoreV1().Events(r.Namespace).List(r.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + imaginedName})
	r.Must(err)
	for _, event := range stray.Items {
		r.T.Errorf("a simulation sent the Event %q", event.Message)
	}
	var got []string
	for _, write := range r.proxy.Writes() {
		if write.Resource != "events" {
			got = append(got, strings.TrimSuffix(write.Resource+"/"+write.Subresource, "/"))
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.T.Errorf("the writes were %v, want %v", got, want)
	}
}

// holdWrite calls cause, and returns once the scheduler has sent a write to resource. That write waits for release.
func (r *running) holdWrite(resource string, cause func()) (release func()) {
	r.T.Helper()
	var held atomic.Bool
	released, release := context.WithCancel(r.T.Context())
	r.proxy.Inject(func(request localcluster.Request) localcluster.Fault {
		if request.Resource == resource && slices.Contains([]string{"create", "update", "patch"}, request.Verb) {
			held.Store(true)
			<-released.Done()
		}
		return localcluster.Pass
	})
	cause()
	r.Eventually("a write to "+resource, func() error {
		if !held.Load() {
			return fmt.Errorf("the writes are %v", r.proxy.Writes())
		}
		return nil
	})
	return release
}
