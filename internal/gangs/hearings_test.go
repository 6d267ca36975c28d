package gangs

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestMembersHearANewReasonAFewAtATime(t *testing.T) {
	const members, first = "a b c d e f g h i j k l", "a b c d e"
	says := func(reason string) step { return all(changed(podWent), misses(reason)) }
	r := newRig(t, seen(members))
	for _, next := range []struct {
		what  string
		event step
		want  string
	}{
		{"a first reason is for an autoscaler too", says("lacks 2"), "wake " + members + " -> waiting"},
		{"a new one", all(hasTurn(members), after(time.Hour), says("lacks 1")), "wake " + first + " -> waiting"},
		{"a pause follows their cycles", all(after(time.Second/4), hasTurn(first), after(time.Second/4-1)), "-> waiting"},
		{"as long as they took", after(1), "wake f g h i j -> waiting"},
		{"those that get no cycle hold up no others", all(gone("k"), after(longestPause)), "wake l -> waiting, due"},
	} {
		if got := r.do(next.event); got != next.want {
			t.Fatalf("%s: got %q, want %q", next.what, got, next.want)
		}
		if last := podNamed("l", func(pod *v1.Pod) {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Reason: v1.PodReasonUnschedulable}}
		}); r.mayQueue(last) != strings.Contains(next.want, " l ") {
			t.Fatalf("%s: an event of the queue's may wake the last member: %t", next.what, r.mayQueue(last))
		}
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
	if got := r.do(shows("its seat was taken")); got != "wake a -> waiting" || !r.mayQueue(r.gang().members["a"].pod) {
		t.Errorf("with an older one, got %q", got)
	}
	if got := r.do(hasTurn("a"), shows("a reason of its own")); got != "-> waiting" {
		t.Errorf("a second time, got %q", got)
	}
}
