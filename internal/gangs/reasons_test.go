package gangs

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestMembersHearAChangedReasonOneAtATime(t *testing.T) {
	says := func(reason string) step { return all(changed(podWent), misses(reason)) }
	r := newRig(t, seen("a b c"))
	if got := r.do(says("lacks 2")); got != "activate a b c -> waiting" {
		t.Fatalf("an autoscaler needs the first reason at once, got %q", got)
	}
	r.do(hasTurn("a b c"), after(time.Hour), says("lacks 1"))
	var told []*v1.Pod
	for range 4 {
		after(retellEvery / 2)(r)
		after(retellEvery / 2)(r)
		activated := r.takeEffects().activate
		if told = append(told, activated...); len(activated) > 1 {
			t.Fatalf("%s at once", namesOf(activated))
		}
		for _, name := range []string{"a", "b", "c"} {
			if got := r.needsCycle(podNamed(name), false); got != strings.Contains(namesOf(told), name) {
				t.Fatalf("after %s were activated, PreEnqueue says %t for %s", namesOf(told), got, name)
			}
		}
	}
	if len(told) != 3 || namesOf(told) != "a b c" {
		t.Errorf("%d activations, of %s", len(told), namesOf(told))
	}
}

func TestAReasonWhoseWriteWasSkippedIsToldAgain(t *testing.T) {
	shows := func(message string) step {
		return func(r *rig) {
			r.observe(named("g"), podNamed("a", func(pod *v1.Pod) {
				pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Reason: v1.PodReasonUnschedulable, Message: message}}
			}), false)
		}
	}
	r := newRig(t, lacksRoom, hasTurn("a"))
	if got := r.do(shows("0/1 nodes are available: " + r.gang().reason.Error() + ".")); got != "-> waiting" {
		t.Errorf("with the right reason, got %q", got)
	}
	if got := r.do(shows("its node was taken")); got != "activate a -> waiting" || !r.needsCycle(r.gang().members["a"].pod, false) {
		t.Errorf("with an older one, got %q", got)
	}
	if got := r.do(hasTurn("a"), shows("a reason of its own")); got != "-> waiting" {
		t.Errorf("a second time, got %q", got)
	}
}
