package outages

import (
	"context"
	"fmt"
	"slices"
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
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var labels = zones.Labels{sample.Zone}

// world is a Watch on a fake clock. A node's name begins with its zone.
type world struct {
	*Watch
	t      *testing.T
	client *fake.Clientset
	stop   func()
	// changes counts the notifications about zones out of service, and unusableChanges the others.
	changes, unusableChanges atomic.Int32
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
	if w.stop != nil {
		w.stop()
	}
	ctx, stop := context.WithCancel(w.t.Context())
	w.stop = stop
	w.Watch = NewWatch(ctx, factory, "records", clock.RealClock{})
	w.Follow(labels)
	var told zones.States
	watch := w.Watch
	w.OnChange(func() {
		if now := watch.States(labels); now.Equal(told) {
			w.unusableChanges.Add(1)
		} else {
			told = now
			w.changes.Add(1)
		}
	})
	factory.Start(ctx.Done())
	w.AwaitSync(ctx)
	w.Lead(ctx, w.client.CoordinationV1())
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

// taint puts nodes in a state, with one more taint.
func (w *world) taint(state sample.NodeState, key string, names ...string) {
	for _, name := range names {
		tainted := node(name, state)
		tainted.Spec.Taints = append(tainted.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule})
		_, err := w.client.CoreV1().Nodes().Update(w.t.Context(), tainted, metav1.UpdateOptions{})
		w.must(err)
	}
}

func (w *world) remove(names ...string) {
	for _, name := range names {
		w.must(w.client.CoreV1().Nodes().Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	}
}

func (w *world) wantFailures(want int) {
	w.t.Helper()
	list, err := w.client.CoordinationV1().Leases("records").List(w.t.Context(), metav1.ListOptions{LabelSelector: FailedLabel})
	if w.must(err); len(list.Items) != want {
		w.t.Fatalf("%d failures are stored, want %d", len(list.Items), want)
	}
}

// after lets time pass, and wants the zones that are down and those that are closed.
func (w *world) after(passed time.Duration, want string) {
	w.t.Helper()
	time.Sleep(passed)
	synctest.Wait()
	if states := w.States(labels); fmt.Sprint(states.DownZones(), states.ClosedZones()) != want {
		w.t.Fatalf("down are %v and closed %v, want %s", states.DownZones(), states.ClosedZones(), want)
	}
}

const moment = time.Second

func TestAZoneIsDownOnceMostOfItsNodesHaveBeenUnhealthy(t *testing.T) {
	inWorld(t, "a1 c1 c2 c3 c4", func(w *world) {
		w.set(sample.Silent, "c1")
		w.set(sample.Silent, "c2")
		w.after(time.Hour, "[] []")
		w.set(sample.NotReady, "c3")
		w.after(Grace/2, "[] []")
		w.set(sample.Silent, "c3") // Another way of being unhealthy starts no new clock.
		w.after(Grace/2-moment, "[] []")
		w.after(2*moment, "[c] []")

		w.set(sample.Ready, "c1")
		w.after(Grace-moment, "[c] []")
		w.after(2*moment, "[] []")
		if got := w.changes.Load(); got != 2 {
			t.Errorf("%d changes were told", got)
		}
	})
}

func TestRoutineWorkTakesNoZoneDown(t *testing.T) {
	for name, work := range map[string]func(*world){
		"most nodes are cordoned":                 func(w *world) { w.set(sample.Cordoned, "c1", "c2", "c3") },
		"the cloud has stopped most":              func(w *world) { w.taint(sample.Silent, cloudapi.TaintNodeShutdown, "c1", "c2", "c3") },
		"the cluster autoscaler removes all":      func(w *world) { w.taint(sample.Cordoned, "ToBeDeletedByClusterAutoscaler", "c1", "c2", "c3", "c4") },
		"Karpenter has ended the machines of all": func(w *world) { w.taint(sample.Silent, "karpenter.sh/disrupted", "c1", "c2", "c3", "c4") },
		"all are deleted while they are well":     func(w *world) { w.remove("c1", "c2", "c3", "c4") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, "a1 c1 c2 c3 c4", func(w *world) {
				work(w)
				w.after(time.Minute, "[] []")
				w.start()
				w.after(time.Minute, "[] []")
				w.wantFailures(0)
			})
		})
	}
}

func TestAZoneWithOnlyCordonedNodesIsDownUntilTheyGo(t *testing.T) {
	inWorld(t, "a1 c1 c2", func(w *world) {
		w.set(sample.Cordoned, "c1", "c2")
		w.after(Grace-moment, "[] []")
		w.after(2*moment, "[c] []")
		w.remove("c1", "c2")
		w.after(moment, "[] []")
		w.wantFailures(0)
	})
}

func TestAFailedZoneStaysDownWithoutItsNodes(t *testing.T) {
	for name, end := range map[string]func(*world){
		"until it has a usable node": func(w *world) {
			w.must(w.client.Tracker().Add(node("c4", sample.Ready)))
			w.after(Grace+moment, "[] []")
		},
		"for a day": func(w *world) {
			w.after(22*time.Hour, "[c] []")
			w.after(time.Hour, "[] []")
		},
		"until its record is deleted": func(w *world) {
			w.must(w.client.CoordinationV1().Leases("records").Delete(w.t.Context(), (&Failure{Zone: "c", ZoneLabel: sample.Zone}).LeaseName(), metav1.DeleteOptions{}))
			w.after(moment, "[] []")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, "a1 c1 c2", func(w *world) {
				// The cloud may delete them before the zone has counted as down.
				w.set(sample.Silent, "c1", "c2")
				w.remove("c1", "c2")
				w.after(Grace+moment, "[c] []")
				w.wantFailures(1)
				joining := node("c3", sample.NotReady)
				joining.CreationTimestamp = metav1.Now()
				w.must(w.client.Tracker().Add(joining))
				w.after(time.Hour, "[c] []")
				w.start()
				w.after(0, "[c] []")
				end(w)
				w.wantFailures(0)
			})
		})
	}
}

func TestAZoneIsUnusableAfterMinutesWithNoUsableNode(t *testing.T) {
	inWorld(t, "a1 c1", func(w *world) {
		wantUnusable := func(passed time.Duration, want string, changes int32) {
			t.Helper()
			w.after(passed, "[] []")
			unusable := slices.DeleteFunc([]string{"a", "c", "d"}, func(zone string) bool { return !w.States(labels).Unusable(zone) })
			if fmt.Sprint(unusable) != want || w.unusableChanges.Load() != changes {
				t.Fatalf("vacant are %v after %d changes, want %s after %d", unusable, w.unusableChanges.Load(), want, changes)
			}
		}
		wantUnusable(zones.UnusableTimeout-moment, "[]", 0)
		wantUnusable(2*moment, "[d]", 1)
		w.remove("c1")
		wantUnusable(zones.UnusableTimeout-moment, "[d]", 1)
		wantUnusable(2*moment, "[c d]", 2)
		w.must(w.client.Tracker().Add(node("d1", sample.Ready)))
		wantUnusable(moment, "[c]", 3)
	})
}

func TestIfEveryZoneIsDownNoneIs(t *testing.T) {
	inWorld(t, "a1 b1", func(w *world) {
		w.set(sample.Silent, "a1", "b1")
		w.after(time.Minute, "[] []")
		w.set(sample.Ready, "a1")
		w.after(time.Minute, "[b] []")
	})
}

func TestAClusterThatIsStoppedLeavesNoZoneDown(t *testing.T) {
	inWorld(t, "a1 b1", func(w *world) {
		w.set(sample.Silent, "a1", "b1")
		w.after(time.Minute, "[] []")
		w.remove("a1")
		w.after(time.Minute, "[] []")
		w.remove("b1")
		w.after(time.Hour, "[] []")
		w.must(w.client.Tracker().Add(node("a2", sample.Ready)))
		w.after(time.Minute, "[] []")
		w.wantFailures(0)
	})
}

func TestAFailedZoneStaysDownWhileAnAutoscalerReplacesAllOtherNodes(t *testing.T) {
	inWorld(t, "a1 b1 c1", func(w *world) {
		w.set(sample.Silent, "c1")
		w.after(time.Minute, "[c] []")
		w.taint(sample.Ready, "karpenter.sh/disrupted", "a1", "b1")
		w.after(time.Minute, "[c] []")
		w.remove("a1", "b1", "c1")
		w.after(time.Minute, "[c] []")
		w.must(w.client.Tracker().Add(node("a2", sample.Ready)))
		w.after(time.Hour, "[c] []")
		w.wantFailures(1)

		// Where no node follows, the cluster has been stopped.
		w.remove("a2")
		w.after(zones.UnusableTimeout+moment, "[] []")
		w.wantFailures(0)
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
		unhealthy, healthy time.Duration
		most               int32
	}{{9 * time.Second, time.Second, 0}, {15 * time.Second, 5 * time.Second, 1}, {15 * time.Second, 15 * time.Second, 3}, {40 * time.Second, time.Minute, 7}} {
		inWorld(t, "a1 c1", func(w *world) {
			for range 100 {
				w.set(sample.NotReady, "c1")
				time.Sleep(tc.unhealthy)
				w.set(sample.Ready, "c1")
				time.Sleep(tc.healthy)
			}
			if got := w.changes.Load(); got > tc.most {
				t.Errorf("unwell for %s and well for %s, 100 times: the zone changed %d times", tc.unhealthy, tc.healthy, got)
			}
			w.after(longestRecovery, "[] []")

			// Its past is forgotten once it has stayed well.
			w.after(flapWindow, "[] []")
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
		unreadable.Annotations[leases.FormatAnnotation] = "2"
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
