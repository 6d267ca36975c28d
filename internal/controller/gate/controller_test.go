package gate

import (
	"errors"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"

	"github.com/zone-scheduler/zone-scheduler/internal/controller"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/placeholders"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/ownpods"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// world is a Controller whose workers do not run, on a clock that stands still.
type world struct {
	*Controller
	t         *testing.T
	scheduler *plugintest.Scheduler
	// pod is the last that the test has put in the cache.
	pod *v1.Pod
	// answer is the API server's to a deletion.
	answer  error
	deletes int
}

// nodes are named after their zone and pool.
var nodes = strings.Fields("a-od a-spot b-od b-spot c-od c-spot")

func node(name string) *v1.Node { return sample.Node(name, name[:1], "pool="+name[2:]) }

func newWorld(t *testing.T, objects ...runtime.Object) *world {
	t.Helper()
	for _, name := range nodes {
		objects = append(objects, node(name))
	}
	s := plugintest.New(t, "{pluginConfig: [{name: ZonePlacement, args: {autoscaler: present}}]}",
		append(objects, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "owner", UID: "owner"}})...)
	s.Clock.SetTime(s.Clock.Now().Truncate(time.Second))
	h, client := &world{t: t, scheduler: s}, fake.NewSimpleClientset()
	client.PrependReactor("delete", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if only := action.(clienttesting.DeleteAction).GetDeleteOptions().Preconditions; *only.UID != h.pod.UID || *only.ResourceVersion != h.pod.ResourceVersion {
			t.Errorf("deleted with %v", only)
		}
		h.deletes++
		return true, nil, h.answer
	})
	// The controllers get no events from this factory, so that only the test calls them.
	parts := controller.Parts{
		Config: s.Config, Client: client, Informers: informers.NewSharedInformerFactory(client, 0), State: s.Placement.State, Recorder: &events.FakeRecorder{},
		Clock: s.Clock, Workloads: s.Placement.Workloads, Outages: s.Placement.Outages,
	}
	h.Controller = NewController(t.Context(), parts, s.Placement, placeholders.NewController(t.Context(), parts, ownpods.Client{}))
	return h
}

func closing(zone string) runtime.Object {
	return (&outages.Closing{Zone: zone, ZoneLabels: []string{sample.Zone, legacyZone}, Since: time.Now().Add(-time.Hour)}).Lease(plugintest.Namespace)
}

func (h *world) pass(d time.Duration) { h.scheduler.Clock.SetTime(h.Clock.Now().Add(d)) }

func (h *world) pods() cache.Store {
	return h.scheduler.Informers.Core().V1().Pods().Informer().GetStore()
}

func (h *world) cache(pod *v1.Pod) {
	h.t.Helper()
	h.pod = pod
	if err := h.pods().Add(pod); err != nil {
		h.t.Fatal(err)
	}
}

// gatedInCache adds a gated pod that the cache goes on showing, whatever the API server answers to a patch.
func (h *world) gatedInCache(answer error) (patches *int) {
	h.t.Helper()
	patches = new(0)
	h.Client.(*fake.Clientset).PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		*patches++
		return true, nil, answer
	})
	h.cache(plugintest.Admitted(sample.Pod("web", sample.Gate(settings.ResolveGate), ofAnother)))
	return patches
}

func TestAPodQueuedTwiceIsPatchedAgainOnlyIfItKeptItsGate(t *testing.T) {
	refusal := errors.New("refused")
	for name, tc := range map[string]struct {
		answer  error
		changes bool
		patches int
	}{
		"lifted":                  {nil, false, 1},
		"a webhook kept the gate": {nil, true, 2},
		"refused":                 {refusal, false, 2},
		"conflict":                {apierrors.NewConflict(v1.Resource("pods"), "web", errors.New("changed")), false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			h := newWorld(t)
			patches := h.gatedInCache(tc.answer)
			for range 2 {
				if err := h.resolve(t.Context(), cache.MetaObjectToName(h.pod)); err != nil && !errors.Is(err, refusal) {
					t.Fatal(err)
				}
				if tc.changes {
					h.pod.ResourceVersion += "1"
				}
			}
			if *patches != tc.patches {
				t.Errorf("%d patches, want %d", *patches, tc.patches)
			}
		})
	}
}

func TestAPodAwaitsArrivingNodesOnlyForAWhileAndNeverInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		waited time.Duration
		down   []string
		awaits bool
	}{
		"all is well":    {longestOwnWait, nil, true},
		"for too long":   {longestOwnWait + time.Second, nil, false},
		"a zone is down": {0, []string{"c"}, false},
	} {
		h, pod := newWorld(t), plugintest.Admitted(sample.Pod("web"))
		h.waiters[pod.UID] = &waiter{}
		h.waiters[pod.UID].asked = h.Clock.Now()
		h.pass(c.waited)
		d := &placement.Decision{Situation: zones.Situation{States: zones.NewStates(zones.Labels{sample.Zone}, nil, c.down, nil)}}
		if since := h.awaitsNodesSince(pod, d); since.IsZero() == c.awaits {
			t.Errorf("%s: it awaits them since %v", name, since)
		}
	}
}
