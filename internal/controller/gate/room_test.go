package gate

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// enlist puts gated pods on the waitlist. Those whose names share a first letter have one controller.
func (h *holding) enlist(names ...string) {
	for _, name := range names {
		pod := sample.Pod(name, sample.Gate(settings.ResolveGate), sample.OwnedBy("batch/v1", "Job"))
		pod.Namespace, pod.UID, pod.OwnerReferences[0].UID = "ns", types.UID(name), types.UID(name[:1])
		if err := h.factory.Core().V1().Pods().Informer().GetStore().Add(pod); err != nil {
			h.t.Fatal(err)
		}
		h.waitlist[pod.UID] = &waiter{pod: pod}
	}
}

func TestRoundsThatAreCutShortReachEveryWaiter(t *testing.T) {
	h := newHolding(t)
	h.enlist("a1", "a2", "b1", "c1", "c2")
	for i, want := range []string{"a1 b1", "c1 a2", "b1 c2", "new a1"} {
		if strings.HasPrefix(want, "new") {
			h.enlist("new")
		}
		var tried []string
		_, waiting := h.waiters()
		complete := h.tryInTurn(waiting, func(w waiter) error {
			tried = append(tried, w.pod.Name)
			h.clock.Step(longestRound / 2)
			return errors.New("no room")
		})
		if got := strings.Join(tried, " "); got != want || complete {
			t.Errorf("round %d tried %s, want %s; complete: %v", i, got, want, complete)
		}
	}
}

func TestAPlaceIsKeptUntilThePodIsBoundOrForAMinute(t *testing.T) {
	h := newHolding(t)
	h.enlist("bound", "left")
	_, waiting := h.waiters()
	h.tryInTurn(waiting, func(waiter) error { return nil })
	want := func(counts string) {
		t.Helper()
		if admitted, waiting := h.waiters(); fmt.Sprint(len(admitted), len(waiting)) != counts {
			t.Errorf("%d are admitted and %d wait, want %s", len(admitted), len(waiting), counts)
		}
	}
	want("2 0")
	h.waitlist["bound"].pod.Spec = v1.PodSpec{NodeName: "a1"}
	h.clock.Step(time.Minute - time.Second)
	want("1 0")
	h.clock.Step(time.Second)
	want("0 0")
}
