package groups

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhichBoundPodsGiveAGroupItsZone(t *testing.T) {
	inherits := func(pod *v1.Pod) { pod.Annotations = nil }
	daemon := sample.OwnedBy("apps/v1", "DaemonSet")
	for name, c := range map[string]struct {
		option sample.Option
		want   Answer
	}{
		"another scheduler's":     {sample.Scheduler("other"), occupied("b")},
		"with only the label":     {inherits, occupied("b")},
		"a DaemonSet's that asks": {daemon, occupied("b")},
		"a DaemonSet's":           {sample.All(inherits, daemon), Answer{}},
		"of another value":        {sample.Group("2"), Answer{}},
		"grouped by another key":  {sample.Set(settings.GroupBy, "app"), Answer{}},
		"pinned by ordinal":       {sample.Set(settings.ZoneByOrdinal, "b"), Answer{}},
		"that fell back":          {sample.Annotation(settings.FellBackFrom, "a"), Answer{}},
		"that has ended":          {func(pod *v1.Pod) { pod.Status.Phase = v1.PodFailed }, Answer{}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.add("waiting")
				w.add("p", sample.OnNode("b1"), c.option)
				w.want(c.want) // Read from the cache.
				w.edit("p", sample.OnNode("b1"))
				w.want(occupied("b"))
				w.edit("p", sample.OnNode("b1"), c.option)
				w.want(c.want) // Followed through events.
				w.wantWrites()
			})
		})
	}
}

func TestASimulationTakesTheMembersFromItsOwnNodes(t *testing.T) {
	inWorld(t, func(w *world) {
		peek := func(want Answer, members ...*v1.Pod) {
			t.Helper()
			node := framework.NewNodeInfo(members...)
			node.SetNode(sample.Node("b1", "b"))
			if got := w.store.Peek(group, policy.Labels, []fwk.NodeInfo{node}, time.Now()); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		peek(occupied("b"), member("simulated", sample.OnNode("b1")))
		w.wantNoEntry()
		w.add("p")
		w.nominate("p", "c")
		peek(Answer{Zone: "c", Nominee: "p"})
		w.found("a")
		peek(idle("a"))
		peek(occupied("b"), member("p", sample.OnNode("b1")))
		w.want(occupied("a"))
		w.wantWrites()
	})
}

func TestGroupsAreSeparate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.claim("founder", "a")
		for name, got := range map[string]Answer{
			"namespace":  w.store.Find(zones.Group{Namespace: "other", Key: group.Key, Value: group.Value}, policy.Labels),
			"value":      w.store.Find(zones.Group{Namespace: group.Namespace, Key: group.Key, Value: "2"}, policy.Labels),
			"zone label": w.store.Find(group, zones.Labels{sample.Rack}),
		} {
			if got != (Answer{}) {
				w.t.Errorf("another %s has %+v", name, got)
			}
		}
		w.pass(time.Minute) // Drops those entries, and must leave this one.
		w.want(founding("a"))
	})
}

func TestMembersFollowOneNominee(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("first")
		w.add("second")
		w.nominate("first", "a")
		w.want(Answer{Zone: "a", Nominee: "first"})
		w.wantRequeued("first second")

		w.nominate("first", "a")
		w.nominate("second", "b")
		w.nominate("second", "")
		w.want(Answer{Zone: "a", Nominee: "first"})
		w.wantRequeued("")

		w.nominate("first", "c")
		w.want(Answer{Zone: "c", Nominee: "first"})
		w.wantRequeued("first second")

		w.remove("first")
		w.wantRequeued("second")
		w.nominate("second", "b")
		w.want(Answer{Zone: "b", Nominee: "second"})
		w.nominate("second", "")
		w.want(Answer{})
		w.wantWrites()

		w.nominate("second", "b")
		w.found("a")
		w.want(occupied("a"))
	})
}

func TestAdoptRecordsWhatAnotherSchedulerBinds(t *testing.T) {
	for name, boundFirst := range map[string]bool{"bound before": true, "bound after": false} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				if w.add("p"); boundFirst {
					w.edit("p", sample.OnNode("b1"))
				}
				w.store.Adopt(group, policy)
				if w.pass(time.Second); !boundFirst {
					w.pass(time.Hour)
					w.wantWrites()
					w.edit("p", sample.OnNode("b1"))
				}
				w.wantRecord("b")
				w.remove("p")
				w.want(idle("b"))
				w.wantWrites("create")
			})
		})
	}
}

func TestAdoptSaysWhenARecordIsUnproven(t *testing.T) {
	for name, c := range map[string]struct {
		arrange  func(*world)
		want     Answer
		checking bool
	}{
		"no zone":   {func(*world) {}, Answer{}, false},
		"nominated": {func(w *world) { w.add("p"); w.nominate("p", "a") }, Answer{Zone: "a", Nominee: "p"}, false},
		"reserved":  {func(w *world) { w.reserve("p", "a") }, founding("a"), false},
		"recorded":  {func(w *world) { w.claim("p", "a") }, founding("a"), true},
		"proven":    {func(w *world) { w.found("a") }, occupied("a"), false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				c.arrange(w)
				if got, checking := w.store.Adopt(group, policy); got != c.want || checking != c.checking {
					w.t.Errorf("got %+v and %t, want %+v and %t", got, checking, c.want, c.checking)
				}
			})
		})
	}
}

func TestWhoIsRequeuedAndWhen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("waiting")
		w.add("stranger", sample.Group("2"))
		w.want(Answer{})
		w.wantRequeued("")

		failing := w.claim("failing", "b")
		w.wantRequeued("waiting") // The group has a zone. Its founder needs no requeue.
		w.remove("failing")
		w.wantRequeued("waiting") // The zone emptied.
		w.fail(failing)
		w.wantRequeued("waiting") // It was given up.

		founder := w.claim("founder", "a")
		w.wantRequeued("waiting")
		w.bind(founder)
		w.bind(w.claim("second", "a"))
		w.remove("second")
		w.wantRequeued("") // Still occupied.

		w.relabel("a1", "c")
		w.wantRequeued("waiting") // Moved.
		w.remove("founder")
		w.wantRequeued("waiting") // Emptied.
		w.pass(ttl - time.Second)
		w.wantRequeued("")
		w.pass(time.Second)
		w.wantRequeued("waiting") // Expired.
	})
}

func TestNoEntryIsLeftBehind(t *testing.T) {
	for name, life := range map[string]func(*world){
		"only looked up":      func(w *world) { w.want(Answer{}); w.pass(time.Minute) },
		"only adopted":        func(w *world) { w.store.Adopt(group, policy); w.pass(time.Minute) },
		"adopted, then gone":  func(w *world) { w.add("p"); w.store.Adopt(group, policy); w.remove("p") },
		"a deleted nominee":   func(w *world) { w.add("p"); w.nominate("p", "a"); w.remove("p") },
		"a relabelled member": func(w *world) { w.add("p"); w.want(Answer{}); w.edit("p", sample.Group("2")) },
		"a failed founder":    func(w *world) { w.fail(w.claim("p", "a")); w.remove("p") },
		"a deleted founder":   func(w *world) { r := w.reserve("p", "a"); w.remove("p"); w.fail(r) },
		"gone before Bound":   func(w *world) { r := w.claim("p", "a"); w.remove("p"); r.Bound(); w.pass(ttl) },
		"a reset":             func(w *world) { w.found("a"); w.reset() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				life(w)
				w.wantNoEntry()
				w.wantRecord("")
			})
		})
	}
}

func TestAnUnreadableRecordCountsAgainOnceMended(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.add("waiting")
		w.remove("founder")
		setFormat := func(value string) {
			lease := w.lease()
			lease.Annotations[leases.FormatAnnotation] = value
			_, err := w.client.CoordinationV1().Leases(recordNamespace).Update(w.t.Context(), lease, metav1.UpdateOptions{})
			w.must(err)
		}
		setFormat("2")
		w.want(Answer{})
		setFormat(leases.Format)
		w.want(idle("a"))
	})
}

func TestLateEventsDoNotUndoNewerKnowledge(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.add("waiting")
		old := w.lease()
		w.relabel("a1", "b")
		w.remove("founder")
		w.store.leaseChanged(nil, old)
		w.want(idle("b"))
		w.reset()
		w.store.leaseChanged(nil, old)
		w.want(Answer{})
	})
}
