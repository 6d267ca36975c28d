package groups

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2/ktesting"
)

// state names what is set in a line about a group's state.
func state(values map[string]string) string {
	set := slices.DeleteFunc([]string{"occupied", "settled", "anchored"}, func(key string) bool { return values[key] != "true" })
	return strings.Join(set, ", ") + values["nominee"] + values["fallbackZone"]
}

// history returns the lines logged about groups at one level, as "zone: message: cause".
func (w *world) history(level int) []string {
	var lines []string
	for _, line := range w.logger.GetSink().(ktesting.Underlier).GetBuffer().Data() {
		values := map[string]string{}
		for pair := range slices.Chunk(slices.Concat(line.WithKVList, line.ParameterKVList), 2) {
			values[fmt.Sprint(pair[0])] = fmt.Sprint(pair[1])
		}
		if line.Verbosity == level && values["group"] == "run=1" && values["namespace"] == "team" {
			lines = append(lines, values["zone"]+": "+line.Message+": "+values["cause"]+values["founder"]+state(values))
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
		untilCrash := w.history(2)
		w.lead()
		// What else a new leader logs depends on whether it lists the pods or the records first.
		loaded := w.history(2)
		if !slices.Contains(loaded[len(untilCrash):], "a: The group has a new record: founder") {
			w.t.Errorf("the new leader logged %q", loaded[len(untilCrash):])
		}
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
			"c: The group's state has changed: nominee",
			": The group's state has changed: ",
			"c: The group's state has changed: occupied",
			": The group's state has changed: ",
			"b: The group's state has changed: occupied",
			"b: The group has a new record: late",
			"b: The group's state has changed: ",
			"b: Deleting the group's record: its founder was not bound",
			"b: The group's record is gone: ",
			": The group's state has changed: ",
			"a: The group's state has changed: occupied",
			"a: The group has a new record: founder",
			"a: The group's state has changed: occupied, settled",
			"b: The group's state has changed: occupied, settled",
			"b: The group has a new record: ", // Moved.
			"b: The group's state has changed: settled",
			"b: The group has a new record: ", // Idle.
			"b: The group's state has changed: occupied, settled",
			"b: The group has a new record: ", // No longer idle.
			"b: The group's record is gone: ", // Reset.
			"b: The group has a new record: ",
			"b: The group's state has changed: settled",
			"b: The group has a new record: ", // Idle.
			": The group's state has changed: ",
			"b: Deleting the group's record: it was idle for its TTL",
			"b: The group's record is gone: ",
		}, slices.Concat(untilCrash, w.history(2)[len(loaded):])); diff != "" {
			w.t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestStepsAreLoggedButLookUpsAreNot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.add("waiting")
		w.found("a")
		decisions, steps := w.history(2), w.history(4)
		for _, want := range []string{"a: Reconciling the group: occupied, settled", "a: Requeueing the group's pending members: "} {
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
