package groups

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2/ktesting"
)

// history returns the lines logged about groups at one level, as "zone: message: cause".
func (w *world) history(level int) []string {
	var lines []string
	for _, line := range w.logger.GetSink().(ktesting.Underlier).GetBuffer().Data() {
		values := map[string]string{}
		for pair := range slices.Chunk(slices.Concat(line.WithKVList, line.ParameterKVList), 2) {
			values[fmt.Sprint(pair[0])] = fmt.Sprint(pair[1])
		}
		if line.Verbosity == level && values["group"] == "run=1" && values["namespace"] == "team" {
			lines = append(lines, values["zone"]+": "+line.Message+": "+values["cause"])
		}
	}
	return lines
}

func TestTheLogTellsAGroupsLife(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("nominee")
		w.nominate("nominee", "c")
		w.nominate("nominee", "c")
		w.nominate("nominee", "")
		w.fail(w.reserve("early", "c"))
		w.fail(w.claim("late", "b"))
		w.bind(w.claim("founder", "a"))
		w.fail(w.claim("second", "a"))
		w.crash()
		w.lead()
		w.relabel("a1", "b")
		w.remove("founder")
		w.pass(idleMark)
		w.bind(w.claim("third", "b"))
		w.reset()
		w.bind(w.claim("fourth", "b"))
		w.remove("third")
		w.remove("fourth")
		w.pass(ttl)
		if diff := cmp.Diff([]string{
			"c: Nominated a zone for the group: a member preempts there",
			"c: Withdrew the group's nomination: the nominee no longer preempts there",
			"c: Reserved a zone for the group: its founder has a node there",
			"c: Gave up the group's zone: its founder failed before the zone was recorded",
			"b: Reserved a zone for the group: its founder has a node there",
			"b: Recorded the group's zone: its founder is about to be bound",
			"b: Gave up the group's zone: its founder was not bound",
			"a: Reserved a zone for the group: its founder has a node there",
			"a: Recorded the group's zone: its founder is about to be bound",
			"a: Proved the group's record: a member is bound there",
			"a: Proved the group's record: a member is bound there", // By the new leader.
			"b: Moved the group: its members are there",
			"b: Marked the group idle: no member is there",
			"b: Cleared the group's idle mark: its members are there",
			"b: Reset the group: someone else deleted its record",
			"b: Recorded the group's zone: its members are there",
			"b: Marked the group idle: no member is there",
			"b: The group's record expired: it was idle for its TTL",
		}, w.history(2)); diff != "" {
			w.t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestStepsAreLoggedButLookUpsAreNot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("waiting")
		w.found("a")
		decisions, steps := w.history(2), w.history(4)
		for _, want := range []string{"a: Starting a keeper pass: ", "a: Waking the group's pending members: "} {
			if !slices.Contains(steps, want) {
				w.t.Errorf("%q is not among %q", want, steps)
			}
		}
		w.want(occupied("a"))
		if len(w.history(2)) != len(decisions) || len(w.history(4)) != len(steps) {
			w.t.Error("Find was logged")
		}
	})
}
