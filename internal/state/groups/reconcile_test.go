package groups

import (
	"errors"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// liveFounder has the API server show the founder bound, or fail with err, whatever the informer shows.
func liveFounder(err error) clienttesting.ReactionFunc {
	return func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, member("founder", sample.OnNode("a1")), err
	}
}

func TestARestartChecksTheFounder(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*world)
		want      Answer
		writes    []string
	}{
		"not bound": {func(*world) {}, Answer{}, []string{"create", "delete"}},
		"bound":     {func(w *world) { w.edit("founder", sample.OnNode("a1")) }, occupied("a"), []string{"create"}},
		"gone":      {func(w *world) { w.remove("founder") }, idle("a"), []string{"create"}},
		"replaced by a pod of the same name": {func(w *world) {
			w.remove("founder")
			namesake := member("founder")
			namesake.UID = "other"
			w.must(w.client.Tracker().Add(namesake))
		}, idle("a"), []string{"create"}},
		"bound, but not yet in the cache":  {func(w *world) { w.client.PrependReactor("get", "pods", liveFounder(nil)) }, idle("a"), []string{"create"}},
		"unreadable":                       {func(w *world) { w.client.PrependReactor("get", "pods", liveFounder(errors.New("down"))) }, Answer{Zone: "a"}, []string{"create"}},
		"not bound, but another member is": {func(w *world) { w.add("second", sample.OnNode("a1")) }, occupied("a"), []string{"create"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.claim("founder", "a")
				w.crash()
				c.meanwhile(w)
				w.lead()
				w.want(c.want)
				w.wantWrites(c.writes...)
			})
		})
	}
}

func TestAStandbyWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.claim("founder", "a")
		w.crash()
		w.standBy()
		w.pass(2 * ttl)
		w.want(Answer{Zone: "a"})
		w.wantWrites("create")
	})
}

func TestAnIdleGroupIsMarkedAndExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.remove("founder")
		w.pass(idleMark - time.Second)
		w.wantWrites()
		w.pass(time.Second)
		w.wantRecord("a idle")
		w.pass(ttl - idleMark - time.Second)
		w.want(idle("a"))
		w.wantWrites("update")
		w.pass(time.Second)
		w.wantWrites("delete")
		w.wantNoEntry()
		w.want(Answer{})
	})
}

func TestANewMemberRestartsTheIdleClock(t *testing.T) {
	scheduled := func(w *world) { w.bind(w.claim("next", "a")) }
	foreign := func(w *world) { w.add("next", sample.OnNode("a1")) }
	for name, c := range map[string]struct {
		gap    time.Duration
		join   func(*world)
		writes []string
	}{
		"before the mark":                      {idleMark / 2, scheduled, nil},
		"after the mark":                       {ttl / 2, scheduled, []string{"update", "update"}},
		"another scheduler's, before the mark": {idleMark / 2, foreign, nil},
		"another scheduler's, after the mark":  {ttl / 2, foreign, []string{"update", "update"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.found("a")
				w.remove("founder")
				w.pass(c.gap)
				c.join(w)
				w.wantWrites(c.writes...)
				w.remove("next")
				w.pass(ttl - time.Second)
				w.want(idle("a"))
				w.pass(time.Second)
				w.wantWrites("update", "delete")
			})
		})
	}
}

func TestARestartKeepsOnlyAMarkedIdleTime(t *testing.T) {
	for name, c := range map[string]struct{ idle, left time.Duration }{
		"marked":   {ttl / 2, ttl / 2},
		"unmarked": {idleMark / 2, ttl},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.found("a")
				w.remove("founder")
				w.pass(c.idle)
				w.crash()
				w.lead()
				w.pass(c.left - time.Second)
				w.wantRecord("a idle")
				w.pass(time.Second)
				w.wantRecord("")
			})
		})
	}
}

func TestARefusedWriteBacksOff(t *testing.T) {
	for name, c := range map[string]struct {
		after        time.Duration
		verb, record string
		meanwhile    Answer
	}{
		"the idle mark": {idleMark, "update", "a idle", idle("a")},
		"the expiry":    {ttl, "delete", "", Answer{}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.found("a")
				w.remove("founder")
				w.pass(c.after - time.Second)
				w.leases.takeWrites()
				w.leases.set(refused)
				w.pass(time.Minute)
				// The first try, and ten after 50ms, 100ms and so on. A reconcile for another reason may add one.
				if got := w.leases.takeWrites(); len(got) < 10 || len(got) > 12 || slices.ContainsFunc(got, func(verb string) bool { return verb != c.verb }) {
					w.t.Errorf("the writes were %v, want about 11 times %s", got, c.verb)
				}
				w.want(c.meanwhile)
				w.leases.set(healthy)
				w.pass(30 * time.Second)
				w.wantWrites(c.verb)
				w.wantRecord(c.record)
			})
		})
	}
}

func TestAWriteWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restartWithoutLeaseEvents()
		w.found("a")
		w.leases.set(replyLost)
		w.remove("founder")
		w.pass(2 * ttl)
		w.wantWrites("update", "delete")
		w.wantNoEntry()
	})
}

func TestExpirySparesARecordThatChangedUnseen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restartWithoutLeaseEvents()
		w.found("a")
		w.remove("founder")
		w.pass(ttl - time.Second)
		renewed := w.lease()
		renewed.Spec.RenewTime = nil
		_, err := w.client.CoordinationV1().Leases(recordNamespace).Update(w.t.Context(), renewed, metav1.UpdateOptions{})
		w.must(err)
		w.pass(time.Minute)
		w.wantRecord("a")
		w.want(idle("a"))
	})
}

func TestAGroupFollowsItsNodes(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   Answer
		record string
	}{
		"relabelled":   {func(w *world) { w.relabel("a1", "b") }, occupied("b"), "b"},
		"unlabelled":   {func(w *world) { w.relabel("a1", "") }, idle("a"), "a idle"},
		"another node": {func(w *world) { w.relabel("b1", "c") }, occupied("a"), "a by founder"},
		"deleted": {func(w *world) {
			w.must(w.client.CoreV1().Nodes().Delete(w.t.Context(), "a1", metav1.DeleteOptions{}))
		}, idle("a"), "a idle"},
		"deleted, and back in another zone": {func(w *world) {
			w.must(w.client.CoreV1().Nodes().Delete(w.t.Context(), "a1", metav1.DeleteOptions{}))
			w.must(w.client.Tracker().Add(sample.Node("a1", "c")))
		}, occupied("c"), "c"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.found("a")
				w.pass(time.Hour) // Past the reconcile that every new entry gets.
				c.change(w)
				w.pass(idleMark)
				w.wantRecord(c.record)
				w.want(c.want)
			})
		})
	}
}

func TestAResetGroupStaysWithItsRunningMembers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.reset()
		w.pass(ttl)
		w.want(occupied("a"))
		w.wantWrites()
		w.bind(w.claim("second", "a"))
		w.wantRecord("a")
	})
}
