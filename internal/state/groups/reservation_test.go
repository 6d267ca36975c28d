package groups

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestFoundingTakesOneWrite(t *testing.T) {
	inWorld(t, func(w *world) {
		w.want(Answer{})
		r := w.reserve("founder", "a")
		w.want(founding("a"))
		w.wantWrites()

		w.must(r.Claim(w.t.Context()))
		w.must(r.Claim(w.t.Context()))
		w.wantRecord("a by founder")
		w.want(founding("a"))

		r.Bound()
		w.want(occupied("a")) // The informer still shows the pod pending.
		w.fail(r)             // Too late to count.
		w.want(occupied("a"))

		w.edit("founder", sample.OnNode("a1"))
		w.bind(w.claim("second", "a"))
		w.pass(2 * ttl)
		w.want(occupied("a"))
		w.wantWrites("create")
	})
}

func TestMembersWaitForTheFoundersBinding(t *testing.T) {
	for name, c := range map[string]struct {
		outcome func(*world, *Reservation)
		err     error
		record  string
		writes  []string
	}{
		"it is bound":                  {(*world).bind, nil, "a by founder", []string{"create"}},
		"it fails, so the next founds": {(*world).fail, nil, "a by second", []string{"create", "update"}},
		"it hangs":                     {func(w *world, _ *Reservation) { w.pass(time.Second) }, context.DeadlineExceeded, "a by founder", []string{"create"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				founder, second := w.claim("founder", "a"), w.reserve("second", "a")
				claimed := make(chan error, 1)
				go func() { claimed <- second.Claim(w.t.Context()) }()
				if w.pass(14 * time.Second); len(claimed) > 0 {
					w.t.Fatal("the second member did not wait")
				}
				if c.outcome(w, founder); len(claimed) == 0 {
					w.t.Fatal("the second member still waits")
				}
				if err := <-claimed; !errors.Is(err, c.err) {
					w.t.Errorf("got %v, want %v", err, c.err)
				}
				w.wantRecord(c.record)
				w.wantWrites(c.writes...)
			})
		})
	}
}

func TestMembersOfAProvenGroupDoNotWaitForEachOther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.claim("second", "a")
		w.fail(w.claim("third", "a"))
		w.want(occupied("a"))
		w.wantWrites()
	})
}

func TestAFailedFounderLeavesNoZone(t *testing.T) {
	for name, c := range map[string]struct {
		claims, deleted bool
		fault           fault
		writes          []string
	}{
		"before the record":          {},
		"its Binding is refused":     {claims: true, writes: []string{"create", "delete"}},
		"it is deleted":              {claims: true, deleted: true, writes: []string{"create", "delete"}},
		"the record is refused":      {claims: true, fault: refused, writes: []string{"create"}},
		"the record's reply is lost": {claims: true, fault: replyLost, writes: []string{"create", "delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.restartWithoutLeaseEvents()
				r := w.reserve("founder", "a")
				if w.leases.set(c.fault); c.claims {
					if err := r.Claim(w.t.Context()); (err != nil) != (c.fault != healthy) {
						w.t.Errorf("Claim returned %v", err)
					}
				}
				if w.leases.set(healthy); c.deleted {
					w.remove("founder")
				}
				w.fail(r)
				w.want(Answer{})
				w.wantRecord("")
				w.wantWrites(c.writes...)
			})
		})
	}
}

func TestABindingWhoseReplyIsLostKeepsTheZone(t *testing.T) {
	inWorld(t, func(w *world) {
		r := w.claim("founder", "a")
		w.client.PrependReactor("get", "pods", liveFounder(nil))
		w.fail(r)
		w.want(idle("a"))
		w.edit("founder", sample.OnNode("a1"))
		w.want(occupied("a"))
		w.wantWrites("create")
	})
}

func TestAFounderYieldsToAnotherLeader(t *testing.T) {
	for name, c := range map[string]struct {
		unseen bool
		err    string
		writes []string
	}{
		"whose record it has seen":     {false, `another writer has just recorded zone "b"`, []string{"create"}},
		"whose record it has not seen": {true, "already exists", []string{"create", "create"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				if c.unseen {
					w.restartWithoutLeaseEvents()
				}
				r := w.reserve("founder", "a")
				_, err := w.client.CoordinationV1().Leases(recordNamespace).Create(w.t.Context(), newRecord(group, policy, "b").Lease(recordNamespace), metav1.CreateOptions{})
				w.must(err)
				if err := r.Claim(w.t.Context()); err == nil || !strings.Contains(err.Error(), c.err) {
					w.t.Errorf("got %v, want %q", err, c.err)
				}
				w.fail(r)
				w.want(idle("b"))
				w.wantWrites(c.writes...)
			})
		})
	}
}

func TestAFounderMovesAnIdleGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.remove("founder")
		r := w.claim("mover", "b")
		w.want(founding("b"))
		w.wantRecord("b by mover")
		w.bind(r)
		w.want(occupied("b"))
		w.wantWrites("update")
	})
}

func TestAMemberStoresAChangedTTL(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.add("second")
		r := w.store.Reserve(group, &zones.Policy{Labels: policy.Labels, GroupTTL: time.Minute}, member("second"), "a")
		synctest.Wait()
		w.must(r.Claim(w.t.Context()))
		if got := *w.lease().Spec.LeaseDurationSeconds; got != 60 {
			w.t.Errorf("the record lasts %d seconds, want 60", got)
		}
		w.wantWrites("update")
	})
}

// The move overwrote the only copy of the old zone.
func TestAFailedMoveLeavesNoZone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("a")
		w.remove("founder")
		w.fail(w.claim("mover", "b"))
		w.want(Answer{})
		w.wantWrites("update", "delete")
	})
}
