package groups

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// labelJudge lets a member use the zones in its label "can", or all.
type labelJudge struct {
	// cost is how long each Kind takes.
	cost              time.Duration
	kinds, objections int
}

func can(zones string) sample.Option { return sample.Label("can", zones) }

func (*labelJudge) Zones() []string { return []string{"a", "b", "c"} }

func (j *labelJudge) Kind(member *v1.Pod) string {
	j.kinds++
	time.Sleep(j.cost)
	return member.Labels["can"]
}

func (j *labelJudge) Objections(member *v1.Pod) map[string]string {
	j.objections++
	objections := map[string]string{}
	for _, zone := range j.Zones() {
		if zones := member.Labels["can"]; zones != "" && !strings.Contains(zones, zone) {
			objections[zone] = "not " + zone
		}
	}
	return objections
}

func (w *world) wantChoice(judge Judge, founder *v1.Pod, want string) {
	w.t.Helper()
	if got := strings.Join(w.store.Choose(group, policy.Labels, founder, judge).Zones, ""); got != want {
		w.t.Errorf("%s is left the zones %q, want %q", founder.Name, got, want)
	}
	synctest.Wait()
}

func TestWhatTheWaitingMembersLeaveToAFounder(t *testing.T) {
	terminating := func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }
	for name, c := range map[string]struct {
		founder string
		others  []sample.Option
		want    string
	}{
		"alone":                     {"ab", nil, "{[] []}"},
		"alike":                     {"ab", []sample.Option{can("ab")}, "{[] []}"},
		"one is limited":            {"", []sample.Option{can(""), can("c")}, "{[c] [{m1 not a} {m1 not b}]}"},
		"two overlap":               {"", []sample.Option{can("ab"), can("bc")}, "{[b] [{m1 not a} {m0 not c}]}"},
		"with the founder's limit":  {"ab", []sample.Option{can("bc")}, "{[b] [{m0 not a}]}"},
		"the founder is the limit":  {"a", []sample.Option{can("ab")}, "{[] []}"},
		"nothing in common":         {"", []sample.Option{can("a"), can("b")}, "{[] []}"},
		"nothing for the founder":   {"a", []sample.Option{can("b")}, "{[] []}"},
		"one can use no zone":       {"", []sample.Option{can("x"), can("c")}, "{[c] [{m1 not a} {m1 not b}]}"},
		"one is being deleted":      {"", []sample.Option{sample.All(can("c"), terminating)}, "{[] []}"},
		"one is of another group":   {"", []sample.Option{sample.All(can("c"), sample.Group("2"))}, "{[] []}"},
		"one has opted out":         {"", []sample.Option{sample.All(can("c"), sample.Set("group-by", ""))}, "{[] []}"},
		"one has a node, and ended": {"", []sample.Option{sample.All(can("c"), sample.OnNode("c1"), terminating)}, "{[] []}"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				founder := member("z", can(c.founder))
				w.add("z", can(c.founder))
				for i, option := range c.others {
					w.add(fmt.Sprint("m", i), option)
				}
				if got := fmt.Sprint(w.store.PeekChoice(group, founder, &labelJudge{})); got != c.want {
					w.t.Errorf("a simulation gets %s, want %s", got, c.want)
				}
				w.wantNoEntry()
				if got := fmt.Sprint(w.store.Choose(group, policy.Labels, founder, &labelJudge{})); got != c.want {
					w.t.Errorf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestMembersThatFailAgainAndAgainCostLinearWork(t *testing.T) {
	const members = 200
	inWorld(t, func(w *world) {
		for i := range members {
			w.add(fmt.Sprint("m", i))
		}
		judge := &labelJudge{cost: time.Microsecond}
		for i := range members {
			w.edit(fmt.Sprint("m", i), sample.Annotation("tried", "once"))
			w.wantChoice(judge, member(fmt.Sprint("m", i)), "")
		}
		if judge.kinds > 2*members || judge.objections > 0 {
			t.Errorf("%d members were read and %d judged, for %d that are alike", judge.kinds, judge.objections, members)
		}

		w.add("late", can("c"))
		w.wantChoice(judge, member("m0"), "c")
		w.wantChoice(judge, member("m1"), "c")
		if judge.kinds > 2*members+3 || judge.objections != 2 {
			t.Errorf("after a newcomer, %d members were read and %d judged", judge.kinds, judge.objections)
		}
	})
}

// heldBack has the founders f1 and f2 kept to zone c by the member called limited.
func heldBack(w *world) Judge {
	judge := &labelJudge{cost: time.Millisecond}
	w.add("f1")
	w.add("f2")
	w.add("limited", can("c"))
	w.wantChoice(judge, member("f1"), "c")
	w.pass(time.Second)
	w.wantChoice(judge, member("f2"), "c")
	return judge
}

func TestFoundersAreRequeuedWhenTheMemberThatLimitsThemGoes(t *testing.T) {
	for want, goes := range map[string]func(*world){
		"f1 f2": func(w *world) { w.remove("limited") },
		"f1 f2 limited": func(w *world) {
			w.edit("limited", can("c"), func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		},
	} {
		inWorld(t, func(w *world) {
			judge := heldBack(w)
			goes(w)
			w.pass(time.Second)
			w.wantRequeued("f2")
			w.wantChoice(judge, member("f2"), "")
			w.wantRequeued(want)
			w.pass(time.Hour)
			w.wantRequeued("")
		})
	}
}

func TestOneFounderLooksAgainForAllThatAreHeldBack(t *testing.T) {
	inWorld(t, func(w *world) {
		judge := heldBack(w)
		for _, passed := range []time.Duration{time.Second, 0} { // The first interval began with f1's attempt.
			w.pass(retryInterval - passed - time.Second)
			w.wantRequeued("")
			w.pass(time.Second)
			w.wantRequeued("f2")
			w.wantChoice(judge, member("f2"), "c")
		}

		w.edit("limited", can("bc"))
		w.wantChoice(judge, member("f1"), "c") // The veto cache is reused, so f1 is requeued again once it is stale.
		w.pass(time.Second)
		w.wantRequeued("f1")
		w.wantChoice(judge, member("f1"), "bc")
		w.wantRequeued("f1 f2 limited")

		w.wantChoice(judge, member("f1"), "bc")
		w.remove("f1")
		w.pass(time.Second)
		w.wantRequeued("f2 limited")
		w.remove("f2")
		w.remove("limited")
		w.wantNoEntry()
	})
}
