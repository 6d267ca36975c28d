package gangs

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestTheEntry(t *testing.T) {
	ticks := func(r *rig) { r.tick() }
	comes := func(name string, option sample.Option) step {
		return func(r *rig) { r.observe(named("g"), podNamed(name, option), false) }
	}
	older := func(pod *v1.Pod) { pod.CreationTimestamp = metav1.NewTime(time.Time{}.Add(-time.Hour)) }
	for name, test := range map[string]struct {
		given step
		// activated is what the next tick activates, and admitted what PreEnqueue would let in as the entry.
		activated, admitted string
	}{
		"the oldest member":                       {all(isWaiting, comes("c", older)), "c", "c"},
		"of the lowest priority":                  {all(isWaiting, comes("c", sample.Priority(-1))), "c", "c"},
		"that other plugins let in":               {all(isWaiting, func(r *rig) { r.blocked = "a" }), "b", "b"},
		"is activated once":                       {all(isWaiting, ticks), "", "a"},
		"and again if it had a cycle":             {all(isWaiting, ticks, hasTurn("a")), "a", "a"},
		"or not at all if an event has queued it": {all(isWaiting, func(r *rig) { r.mayQueue(podNamed("a")) }), "", "a"},
		"is replaced if it goes":                  {all(seen("a b c"), ticks, gone("a")), "b", "b"},
		"or if another plugin keeps it out":       {all(isWaiting, ticks, func(r *rig) { r.blocked = "a" }, changed(otherChange)), "b", "b"},
		"none before the quorum":                  {seen("a"), "", ""},
		"none during a plan":                      {all(isWaiting, planBegins, changed(podWent)), "", ""},
		"none until a change":                     {lacksRoom, "", ""},
		"none in a back-off":                      {all(isWaiting, planFails), "", ""},
	} {
		r := newRig(t, test.given)
		r.tick()
		admitted := slices.DeleteFunc([]string{"a", "b", "c"}, func(name string) bool { return !r.isEntry(podNamed(name)) })
		if activated := namesOf(r.takeEffects().activate); activated != test.activated || strings.Join(admitted, " ") != test.admitted {
			t.Errorf("%s: %q is activated and %q admitted", name, activated, admitted)
		}
	}
}

func TestWhichGangsArePlannedBeforeAPod(t *testing.T) {
	r := newRig(t)
	for gang, priority := range map[string]int32{"low": 1, "high": 5} {
		r.observe(named(gang), podNamed(gang+"-runs", sample.OnNode("n1")), false)
		r.observe(named(gang), podNamed(gang+"-waits", sample.Priority(priority)), false)
	}
	r.do(isWaiting)
	for pod, want := range map[*v1.Pod]string{
		podNamed("plain", sample.Priority(6)):              "",
		podNamed("plain", sample.Priority(5)):              "high",
		podNamed("plain"):                                  "high low",
		podNamed("plain", sample.Priority(-1)):             "high low g",
		podNamed("plain", createdAt(epoch.Add(time.Hour))): "high low g",
		podNamed("a"): "high low g",
	} {
		var got []string
		for _, g := range r.toPlan(pod) {
			got = append(got, g.name.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("before %s of priority %v: got %q, want %q", pod.Name, pod.Spec.Priority, got, want)
		}
	}
}

func TestPlansInVainGetAShareOfTheTime(t *testing.T) {
	const plan, period = 100 * time.Millisecond, 10 * time.Minute
	r, planning := newRig(t, isWaiting), time.Duration(0)
	for r.time.Since(epoch) < period {
		if r.do(changed(podWent), after(10*time.Millisecond)); r.isReady(r.gang()) {
			r.do(planBegins, gapFound("lacks 1", plan))
			planning += plan
		}
	}
	if share := period / shareInVain; planning < share || planning > share+2*turnLimit {
		t.Errorf("they took %v of %v", planning, period)
	}
}

func TestAPodWithAClaimLetsTheMembersOfAHigherGangGoFirst(t *testing.T) {
	withClaim := func(pod *v1.Pod) { pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}} }
	for name, test := range map[string]struct {
		given step
		pod   *v1.Pod
		waits bool
	}{
		"the gang has a plan":  {isAssigning, podNamed("lower", withClaim), true},
		"it has none":          {lacksRoom, podNamed("lower", withClaim), false},
		"the pod has no claim": {isAssigning, podNamed("lower"), false},
		"it is the member":     {isAssigning, podNamed("a", withClaim), false},
	} {
		r := newRig(t, test.given)
		if now := r.endTurn(test.pod, []*gang{r.gang()}); now == test.waits || (len(r.takeEffects().activate) == 1) != test.waits {
			t.Errorf("%s: it gets its cycle now: %t", name, now)
		}
	}
}

func TestWhoPaysForOtherGangsPlans(t *testing.T) {
	quick := all(planBegins, gapFound("lacks 1", time.Millisecond))
	for name, test := range map[string]struct {
		priority int32
		plan     step
		pays     bool
	}{
		"a gang of their priority": {0, quick, true},
		"one of another":           {1, quick, false},
		"one that evicts":          {0, all(plans("a@n1 b@n2", victims("v")), changed(podWent), plans("a@n1 b@n2", victims("v"), same)), false},
	} {
		r := newRig(t)
		for _, gang := range []string{"x", "y", "z"} {
			r.observe(named(gang), podNamed(gang+"0"), false)
			r.observe(named(gang), podNamed(gang+"1"), false)
			r.job = r.begin(r.gangs[named(gang)])
			r.do(gapFound("lacks 1", turnLimit), changed(podWent))
		}
		r.observe(named("g"), podNamed("a", sample.Priority(test.priority)), false)
		r.observe(named("g"), podNamed("b", sample.Priority(test.priority)), false)
		if r.do(test.plan, changed(podWent)); r.isReady(r.gang()) == test.pays {
			t.Errorf("%s: it is ready: %t", name, test.pays)
		}
	}
}

func TestAGangWhoseMembersAreAllKeptOutIsLookedAtOncePerChange(t *testing.T) {
	r, asked := newRig(t, isWaiting), 0
	r.enqueues = func(*v1.Pod) bool { asked++; return false }
	for range 10 {
		r.isEntry(podNamed("a"))
		r.tick()
	}
	r.enqueues = func(*v1.Pod) bool { return true }
	if r.do(changed(otherChange)); asked != 2 || !r.isEntry(podNamed("a")) {
		t.Errorf("the plugins were asked %d times, and it is ready: %t", asked, r.isReady(r.gang()))
	}
}

func TestOneChangeHasOnlyABurstOfGangsPlannedAtOnce(t *testing.T) {
	const gangs, inBurst = 100, 10
	r := newRig(t, func(r *rig) { r.facts.spec.MinMember = 1 })
	for i := range gangs {
		name := named(fmt.Sprint("g", i))
		r.observe(name, podNamed(name.Name), false)
		r.job = r.begin(r.gangs[name])
		r.do(gapFound("lacks 1", turnLimit/inBurst))
	}
	lower := podNamed("lower", sample.Priority(-1))
	if r.do(after(time.Hour), changed(podWent)); len(r.toPlan(lower)) != inBurst {
		t.Errorf("%d are planned at once", len(r.toPlan(lower)))
	}
	if r.do(after(gangs / inBurst * shareInVain * turnLimit)); len(r.toPlan(lower)) != gangs {
		t.Errorf("only %d get their turn", len(r.toPlan(lower)))
	}
}

func TestOnlyAHigherGangOvertakesTheLongPlanOfAPartialOne(t *testing.T) {
	for name, test := range map[string]struct {
		planned  string
		priority int32
		ready    bool
	}{
		"an equal one waits":       {"a@n1 b", 0, false},
		"a higher one does not":    {"a@n1 b", 1, true},
		"nor any if none is bound": {"a b", 0, true},
	} {
		r := newRig(t, seen(test.planned), planBegins)
		for _, member := range []string{"x", "y"} {
			r.observe(named("other"), podNamed(member, sample.Priority(test.priority)), false)
		}
		if other := r.gangs[named("other")]; r.isReady(other) != test.ready {
			t.Errorf("%s: it is ready: %t", name, !test.ready)
		} else if r.do(gapFound("lacks 1", 0)); !r.isReady(other) {
			t.Errorf("%s: it is not ready afterwards", name)
		}
	}
}
