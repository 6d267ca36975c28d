package outages

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var labels = zones.Labels{sample.Zone}

// world is a Watch on a fake clock. A node's name begins with its zone.
type world struct {
	*Watch
	t       *testing.T
	client  *fake.Clientset
	changes atomic.Int32
}

func node(name string, state sample.NodeState) *v1.Node {
	node := sample.Node(name, name[:1])
	state.Apply(node)
	return node
}

func inWorld(t *testing.T, names string, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		var nodes []runtime.Object
		for name := range strings.FieldsSeq(names) {
			nodes = append(nodes, node(name, sample.Ready))
		}
		w := &world{t: t, client: fake.NewSimpleClientset(nodes...)}
		w.start()
		test(w)
	})
}

// start replaces the Watch with one that has seen nothing so far.
func (w *world) start() {
	factory := informers.NewSharedInformerFactory(w.client, 0)
	var err error
	w.Watch, err = NewWatch(w.t.Context(), factory, "records", clock.RealClock{})
	w.must(err)
	w.Follow(labels)
	w.OnChange(func() { w.changes.Add(1) })
	factory.Start(w.t.Context().Done())
	w.AwaitSync(w.t.Context())
}

func (w *world) must(err error) {
	w.t.Helper()
	if synctest.Wait(); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) set(state sample.NodeState, names ...string) {
	for _, name := range names {
		_, err := w.client.CoreV1().Nodes().Update(w.t.Context(), node(name, state), metav1.UpdateOptions{})
		w.must(err)
	}
}

// after lets time pass, and wants the zones that are down and those that are closed.
func (w *world) after(passed time.Duration, want string) {
	w.t.Helper()
	time.Sleep(passed)
	synctest.Wait()
	if service := w.Service(labels); fmt.Sprint(service.DownZones(), service.ClosedZones()) != want {
		w.t.Fatalf("down are %v and closed %v, want %s", service.DownZones(), service.ClosedZones(), want)
	}
}

const moment = time.Second

func TestAZoneIsDownOnceMostOfItsNodesHaveBeenUnwell(t *testing.T) {
	inWorld(t, "a1 c1 c2 c3 c4", func(w *world) {
		w.set(sample.Silent, "c1")
		w.set(sample.Cordoned, "c2")
		w.after(time.Hour, "[] []")
		w.set(sample.NotReady, "c3")
		w.after(Grace/2, "[] []")
		w.set(sample.Silent, "c3") // Another way of being unwell starts no new clock.
		w.after(Grace/2-moment, "[] []")
		w.after(moment+batchDelay, "[c] []")

		w.set(sample.Ready, "c1")
		w.after(Grace-moment, "[c] []")
		w.after(2*moment, "[] []")
		if got := w.changes.Load(); got != 2 {
			t.Errorf("%d changes were told", got)
		}
	})
}

func TestIfEveryZoneIsDownNoneIs(t *testing.T) {
	inWorld(t, "a1 b1", func(w *world) {
		w.set(sample.Silent, "a1", "b1")
		w.after(time.Minute, "[] []")
		w.set(sample.Ready, "a1")
		w.after(time.Minute, "[b] []")
		w.must(w.client.CoreV1().Nodes().Delete(w.t.Context(), "b1", metav1.DeleteOptions{}))
		w.after(moment, "[] []")
	})
}

func TestNodesThatHaveNeverBeenReadyAreLeftOut(t *testing.T) {
	inWorld(t, "a1 c1", func(w *world) {
		for _, name := range []string{"c2", "c3", "d1"} {
			joining := node(name, sample.NotReady)
			joining.CreationTimestamp = metav1.Now()
			w.must(w.client.Tracker().Add(joining))
		}
		w.after(time.Hour, "[] []")
		w.start()
		w.after(0, "[] []")
		w.set(sample.Silent, "c2", "c3")
		w.after(time.Hour, "[] []")
		w.set(sample.Silent, "c1")
		w.after(Grace+moment, "[c] []")
	})
}

func TestAFlappingNodeDoesNotMakeItsZoneFlap(t *testing.T) {
	for _, tc := range []struct {
		unwell, well time.Duration
		most         int32
	}{{9 * time.Second, time.Second, 0}, {15 * time.Second, 5 * time.Second, 1}, {15 * time.Second, 15 * time.Second, 3}, {40 * time.Second, time.Minute, 7}} {
		inWorld(t, "a1 c1", func(w *world) {
			for range 100 {
				w.set(sample.NotReady, "c1")
				time.Sleep(tc.unwell)
				w.set(sample.Ready, "c1")
				time.Sleep(tc.well)
			}
			if got := w.changes.Load(); got > tc.most {
				t.Errorf("unwell for %s and well for %s, 100 times: the zone changed %d times", tc.unwell, tc.well, got)
			}
			w.after(longestRecovery, "[] []")

			// Its past is forgotten once it has stayed well.
			w.after(relapse, "[] []")
			w.set(sample.NotReady, "c1")
			w.after(Grace+moment, "[c] []")
			w.set(sample.Ready, "c1")
			w.after(Grace+moment, "[] []")
		})
	}
}

func TestARestartForgetsNoOutage(t *testing.T) {
	inWorld(t, "a1 b1 c1 d1", func(w *world) {
		w.set(sample.Silent, "c1")
		w.set(sample.Cordoned, "d1")
		time.Sleep(time.Minute)
		w.set(sample.Silent, "b1")
		time.Sleep(Grace / 2)
		w.start()
		w.after(0, "[c d] []")
		w.after(Grace/2+moment, "[b c d] []")
	})
}

func TestClosings(t *testing.T) {
	inWorld(t, "a1 b1", func(w *world) {
		forGood, forAWhile := &Closing{Zone: "c", ZoneLabels: labels}, &Closing{Zone: "b", ZoneLabels: labels, Since: time.Now(), Until: time.Now().Add(time.Hour)}
		unreadable := (&Closing{Zone: "a", ZoneLabels: labels}).Lease("records")
		unreadable.Annotations[formatAnnotation] = "2"
		for _, lease := range []runtime.Object{forGood.Lease("records"), forAWhile.Lease("records"), unreadable} {
			w.must(w.client.Tracker().Add(lease))
		}
		w.after(0, "[] [b c]")
		w.start()
		w.after(time.Hour-moment, "[] [b c]")
		w.after(moment, "[] [c]")
		w.must(w.client.CoordinationV1().Leases("records").Delete(w.t.Context(), forGood.LeaseName(), metav1.DeleteOptions{}))
		w.after(0, "[] []")
	})
}
