package gangs

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhichVictimsAreEvicted(t *testing.T) {
	victim := podNamed("v", sample.OnNode("n1"))
	for name, test := range map[string]struct {
		now           *v1.Pod
		assumed, want bool
	}{
		"it runs there":               {victim, true, true},
		"it is being bound there":     {podNamed("v"), true, true},
		"it is back in the queue":     {podNamed("v"), false, false},
		"it has been bound elsewhere": {podNamed("v", sample.OnNode("n2")), false, false},
		"it is ending":                {podNamed("v", sample.OnNode("n1"), func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }), true, false},
		"it has a successor":          {podNamed("v", sample.OnNode("n1"), func(pod *v1.Pod) { pod.UID = "next" }), false, false},
	} {
		d, node := newDesk(t), ""
		if d.put(test.now); test.assumed {
			node = "n1"
		}
		if d.nodeOf = func(*v1.Pod) string { return node }; d.needsEvicting(victim) != test.want {
			t.Errorf("%s: want %t", name, test.want)
		}
	}
}

func TestAVictimAtPermitLeavesWithItsSiblings(t *testing.T) {
	r := newRig(t, minMember(3), seen("a b c"), plans("a@n1 b@n1 c@n2"), takes("a@n1 b@n1"), hasTurn("c"))
	if !r.preempted("a", "n1") || !r.preempted("b", "n1") {
		t.Error("one is deleted")
	}
	if got, want := r.do(permits("c@n2")), "refuse, reject a b -> waiting, reserves a@n1 b@n1 c@n2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if r = newRig(t, isAssigning, takes("a@n1 b@n2")); r.preempted("a", "n1") {
		t.Error("one that is being bound stays")
	}
}
