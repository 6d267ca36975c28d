package groups

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// zoneStates implements Outages. A claim is named after the zone of its volume, and a pod leaves if it has any fallback-after.
type zoneStates struct{ states atomic.Pointer[zones.States] }

func (z *zoneStates) States(zones.Labels) zones.States {
	if states := z.states.Load(); states != nil {
		return *states
	}
	return zones.States{}
}

func (*zoneStates) Confines(pod *v1.Pod, _ zones.Labels, zone string) bool {
	return pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName == zone
}

func (*zoneStates) Leaves(pod *v1.Pod, _ string) bool {
	return pod.Annotations[settings.FallbackAfter.Key()] != ""
}

func (w *world) down(names ...string) {
	w.zones.states.Store(new(zones.NewStates(policy.Labels, nil, names, nil)))
	w.store.StatesChanged()
	synctest.Wait()
}

func (w *world) setNode(zone string, state sample.NodeState) {
	node := sample.Node(zone+"1", zone)
	state.Apply(node)
	_, err := w.client.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{})
	w.must(err)
}

// move changes the record as kubectl zone does.
func (w *world) move(zone string) {
	record, err := Decode(w.lease())
	w.must(err)
	record.Zone, record.Moved, record.Founder = zone, true, Founder{}
	_, err = w.client.CoordinationV1().Leases(recordNamespace).Update(w.t.Context(), record.Lease(recordNamespace), metav1.UpdateOptions{})
	w.must(err)
	w.wantWrites("update")
}

func fellBackTo(zone string) sample.Option {
	return sample.All(sample.OnNode(zone+"1"), sample.Annotation(settings.FellBackFrom, "c"), sample.Set(settings.FallbackAfter, "outage"))
}

func terminating(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }

func TestAGroupFallsBackFromAVacantZone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.zones.states.Store(new(zones.States{}.UnusableExcept([]string{"a", "b"})))
		w.add("first", fellBackTo("b"))
		want := occupied("c")
		want.FallbackZone = "b"
		w.want(want)
	})
}

func TestWhoHoldsNoGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.add("waiting")
		w.setNode("c", sample.NotReady)
		w.want(occupied("c"))
		w.setNode("c", sample.Silent)
		w.want(idle("c"))
		w.setNode("c", sample.Ready)
		w.want(occupied("c"))
		w.edit("founder", sample.OnNode("c1"), terminating)
		w.want(idle("c"))
		w.wantWrites()
	})
}

func TestAGroupMovesToItsFallbackZoneOnceNoMemberRunsAtHome(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.down("c")
		w.add("first")
		failed := w.store.ReserveFallback(group, policy.Labels, "first", "b")
		w.want(Answer{Zone: "c", Occupied: true, Settled: true, FallbackZone: "b"})
		failed()
		w.want(occupied("c"))

		w.edit("first", fellBackTo("a"))
		w.crash()
		w.lead()
		w.want(Answer{Zone: "c", Occupied: true, Settled: true, FallbackZone: "a"})
		w.wantWrites()

		w.remove("founder")
		w.want(occupied("a"))
		w.wantRecord("a")
		w.down()
		w.pass(2 * ttl)
		w.want(occupied("a"))
		w.wantWrites("update")
	})
}

func TestAFallbackZoneThatGoesDownIsGivenUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.add("first", fellBackTo("a"))
		w.down("a", "c")
		w.want(occupied("c"))
	})
}

func TestAMemberThatMerelyFellBackMovesNoGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.add("stray", fellBackTo("a"), sample.Set(settings.FallbackAfter, ""))
		w.down("c")
		w.remove("founder")
		w.wantRecord("c by founder")
	})
}

func TestAVolumeHoldsItsGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		anchored := Answer{Zone: "c", Settled: true, Anchored: true, FallbackZone: "a"}
		w.found("c")
		w.add("db", sample.Claim("c"), sample.OnNode("c1"), terminating)
		w.add("first", fellBackTo("a"))
		w.add("another scheduler's", sample.OnNode("a1"))
		w.down("c")
		w.remove("founder")
		w.want(anchored)

		w.remove("db")
		w.pass(time.Second)
		w.want(anchored)
		w.add("db", sample.Claim("c"))
		w.pass(2 * ttl)
		w.want(anchored)
		w.wantWrites()

		w.remove("db")
		w.pass(successorLag)
		w.want(occupied("a"))
		w.wantWrites("update")
	})
}

func TestAnOperatorMovesARunningGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.move("a")
		w.pass(2 * ttl)
		w.crash()
		w.lead()
		w.want(idle("a"))
		w.wantWrites()

		w.bind(w.claim("second", "a"))
		w.remove("second")
		w.want(idle("a"))
		w.wantWrites()

		w.remove("founder")
		w.wantWrites("update")
		if record, err := Decode(w.lease()); err != nil || record.Moved || record.Zone != "a" {
			t.Errorf("once no member is left behind: %+v, %v", record, err)
		}
	})
}

func TestAMemberOnItsWayDoesNotUndoAMove(t *testing.T) {
	inWorld(t, func(w *world) {
		w.found("c")
		w.add("second")
		w.want(occupied("c"))
		w.move("a")
		r := w.store.Reserve(group, policy, member("second"), "c")
		if r.Claim(w.t.Context()) == nil {
			t.Error("it may be bound in the old zone")
		}
		w.fail(r)
		w.wantRecord("a")
	})
}
