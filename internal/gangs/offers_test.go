package gangs

import (
	"slices"
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var lowPod = podNamed("low", sample.Priority(-1))

func frees(node string) step { return func(r *rig) { r.roomFreed(node); r.clusterChanged(podWent) } }

// usesUpItsShare has the gang rest for as long as a dear plan in vain makes it.
var usesUpItsShare = all(isWaiting, planBegins, gapFound("lacks 1", time.Minute))

func setsAside(r *rig) { r.setAside(lowPod, []*gang{r.gang()}) }

func contested(r *rig) { r.job.contested = true }

func TestWhileANodeIsOnOffer(t *testing.T) {
	for name, test := range map[string]struct {
		given step
		want  bool
	}{
		"nothing has come free":               {lacksRoom, false},
		"room has":                            {all(lacksRoom, frees("n1")), true},
		"that was long ago":                   {all(usesUpItsShare, frees("n1"), after(longestOffer)), false},
		"room on another node has":            {all(lacksRoom, frees("n2")), false},
		"the gang has yet to be planned":      {all(isWaiting, frees("n1")), true},
		"it came free before the gang waited": {all(seenElsewhere("x y"), seen("a"), frees("n1"), seen("b")), false},
		"the gang is being planned":           {all(lacksRoom, frees("n1"), planBegins), true},
		"it was planned in vain":              {all(lacksRoom, frees("n1"), misses("lacks 1")), false},
		"room came free during that plan":     {all(isWaiting, planBegins, frees("n1"), gapFound("lacks 1", 0)), true},
		"it has used up its share":            {all(usesUpItsShare, frees("n1")), true},
		"it rests after a failure":            {all(isWaiting, planFails, frees("n1")), false},
		"it waits for victims":                {all(isEvicting, frees("n1")), true},
		"it has its seats":                    {all(isSeating, frees("n1")), false},
		"it has seats for only some":          {all(minMember(3), seen("a@n0 b c"), plans("b@n2"), frees("n1")), true},
		"it defers, and may lose its seats":   {all(lacksRoom, frees("n1"), planBegins, contested, planEnds("a@n2 b@n2")), true},
		"its plan is void":                    {all(lacksRoom, frees("n1"), planBegins, seenEdited("a"), gapFound("lacks 1", 0)), true},
		"it has dropped a hold":               {all(isEvicting, changed(podWent), misses("lacks 1")), true},
		"a hold replaces a nomination":        {all(seenNominated("a@n1 b@n1"), plans("a@n2 b@n2", victims("v"))), true},
		"the scheduler stops":                 {all(lacksRoom, frees("n1"), stops), false},
	} {
		r := newRig(t, test.given)
		if got := slices.Contains(r.offeredBefore(rankOf(lowPod, time.Time{})), r.gang()) && r.isNewTo(r.gang(), "n1"); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
		if got := r.offeredBefore(rank{priority: 1}); len(got) > 0 {
			t.Errorf("%s: a higher pod has to give way", name)
		}
	}
}

func TestAPodThatWasSetAsideIsCalledAgain(t *testing.T) {
	waits := all(usesUpItsShare, frees("n1"), setsAside)
	for name, test := range map[string]struct {
		given, event step
		want         string
	}{
		"the gang is planned at once":     {all(usesUpItsShare, frees("n1")), all(setsAside, after(0)), "-> waiting, due"},
		"after a plan in vain":            {all(waits, after(0)), misses("lacks 1"), "wake low -> waiting"},
		"after which its share holds":     {all(waits, after(0), misses("lacks 1")), all(frees("n1"), after(0)), "-> waiting"},
		"once the gang holds its room":    {all(waits, after(0)), plans("a@n1 b@n1"), "wake a low -> seating, holds a@n1 b@n1"},
		"not while the gang defers":       {all(waits, after(0)), all(planBegins, contested, planEnds("a@n1 b@n1"), after(0)), "-> waiting, holds a@n1 b@n1"},
		"when the gang has gone":          {waits, all(gone("a b"), after(0)), "wake low -> gone"},
		"when it has lost its quorum":     {waits, all(gone("a"), after(0)), "wake low -> gathering"},
		"when it rests after a failure":   {all(waits, after(0)), all(planFails, after(0)), "wake low -> waiting"},
		"when the scheduler stops":        {waits, all(stops, after(0)), "wake low -> waiting"},
		"at once, if no gang is in front": {lacksRoom, func(r *rig) { r.setAside(lowPod, nil) }, "wake low -> waiting"},
	} {
		if got := newRig(t, test.given).do(test.event); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// laterGangFindsRoom has the gang "other" plan for n1, while the older "g" has used up its share.
func laterGangFindsRoom(t *testing.T) (r *rig, other *gang) {
	r = newRig(t, usesUpItsShare, after(time.Millisecond), seenElsewhere("x y"), frees("n1"))
	other = r.gangs[named("other")]
	r.job = r.beginNow(r.first())
	if r.do(planEnds("x@n1 y@n1")); other.phase != waiting || len(other.held) != 2 || !r.awaitsGangs(other) {
		t.Fatalf("the later gang is %s, holds %v, and awaits %v", other.phase, other.held, other.ahead)
	}
	if r.do(after(0), planBegins); !r.job.deferring.HasAll("x", "y") {
		t.Fatalf("only the holds of %v give way", r.job.deferring)
	}
	return r, other
}

func TestALaterGangDefersToOneThatHasUsedUpItsShare(t *testing.T) {
	t.Run("which cannot use the room", func(t *testing.T) {
		r, other := laterGangFindsRoom(t)
		if r.do(gapFound("lacks 1", time.Minute), frees("n1")); r.awaitsGangs(other) {
			t.Fatal("it still waits, for room that came after its plan")
		}
		r.resume(other)
		r.job = r.beginNow(r.first())
		if r.do(planEnds("x@n1 y@n1", same)); other.phase != seating {
			t.Errorf("it is %s", other.phase)
		}
	})
	t.Run("which takes it", func(t *testing.T) {
		r, other := laterGangFindsRoom(t)
		if got, want := r.do(planEnds("a@n1 b@n1")), "free x@n1 y@n1, wake a -> seating, holds a@n1 b@n1"; got != want || r.first() != other {
			t.Errorf("got %q, want %q and the later gang due", got, want)
		}
	})
}

func TestVolumesAndDevicesAreLeftToAGangThatIsBeingSeated(t *testing.T) {
	usesSupply := func(plan *planner.Plan) { plan.UsesClaims = true }
	r := newRig(t, isWaiting, after(time.Millisecond), seenElsewhere("x y"), plans("a@n1 b@n1", usesSupply))
	other := r.gangs[named("other")]
	if len(r.takingSupplyBefore(other.rank())) != 1 || len(r.takingSupplyBefore(rank{priority: 1})) > 0 {
		t.Error("only those who come later have to wait")
	}
	r.job = r.beginNow(other)
	if got := r.do(planEnds("x@n2 y@n2", usesSupply), setsAside, takes("a@n1"), after(0)); got != "wait, wake b -> seating, holds b@n1 x@n2 y@n2" || !r.awaitsGangs(other) {
		t.Errorf("got %q, want the pod and the later gang to wait", got)
	}
	if got := r.do(takes("b@n1"), after(0)); got != "pass, allow a b, wake low -> running, holds x@n2 y@n2" || r.awaitsGangs(other) {
		t.Errorf("got %q, want both to go on", got)
	}
	if r = newRig(t, isSeating); len(r.takingSupplyBefore(rankOf(lowPod, time.Time{}))) > 0 {
		t.Error("a gang that uses none holds pods up")
	}
}

func TestAGangThatHasEvictedKeepsItsRoomWhileItDefers(t *testing.T) {
	r := newRig(t, usesUpItsShare, after(time.Millisecond), seenElsewhere("x y"))
	other := r.gangs[named("other")]
	plansOther := func(seats string, options ...planOption) step {
		return all(func(r *rig) { r.job = r.beginNow(other) }, planEnds(seats, options...))
	}
	r.do(plansOther("x@n2 y@n2", victims("v")), frees("n1"))
	if got, want := r.do(plansOther("x@n1 y@n1")), "-> waiting, holds x@n2 y@n2"; got != want || !r.awaitsGangs(other) {
		t.Fatalf("got %q, want %q and that it waits", got, want)
	}
	if r.do(after(0), planBegins); len(r.job.deferring) > 0 {
		t.Error("the room of its victims is given away")
	}
	r.do(gapFound("lacks 1", time.Minute), frees("n1"))
	r.resume(other)
	if r.do(plansOther("x@n1 y@n1")); other.phase != seating {
		t.Errorf("at its second try it is %s", other.phase)
	}
}

func TestAGangThatDefersIsPlannedAgainWhenAPodComesToItsNode(t *testing.T) {
	defers := all(isWaiting, planBegins, contested, planEnds("a@n1 b@n1"))
	taken := func(node string) step { return func(r *rig) { r.nodeTaken(node) } }
	for name, test := range map[string]struct {
		event step
		want  string
	}{
		"another node":      {taken("n2"), "-> waiting, holds a@n1 b@n1"},
		"its own":           {taken("n1"), "-> waiting, due, holds a@n1 b@n1"},
		"its plan holds":    {all(taken("n1"), plans("a@n1 b@n1", same)), "-> waiting, holds a@n1 b@n1"},
		"it has other room": {all(taken("n1"), planBegins, contested, planEnds("a@n1 b@n2")), "free b@n1 -> waiting, holds a@n1 b@n2"},
		"and no more rival": {all(taken("n1"), plans("a@n1 b@n2")), "free b@n1, wake a -> seating, holds a@n1 b@n2"},
	} {
		r := newRig(t, defers)
		if got, g := r.do(test.event), r.gang(); got != test.want || g.deferred.IsZero() != (g.phase == seating) {
			t.Errorf("%s: got %q, deferring since %v; want %q", name, got, g.deferred, test.want)
		}
	}
}

func TestAGangAwaitsAnotherForALimitedTime(t *testing.T) {
	r, other := laterGangFindsRoom(t)
	if r.do(seenEdited("a"), gapFound("lacks 1", 0), after(longestOffer-1)); !r.awaitsGangs(other) {
		t.Error("a void plan ends its wait")
	}
	if r.do(after(1)); r.awaitsGangs(other) {
		t.Error("it still waits")
	}
}

func TestAnEditedGangIsWeighedAnew(t *testing.T) {
	r := newRig(t, lacksRoom)
	before := r.gang().needs
	if r.podGroupChanged(named("g")); r.gang().needs == before {
		t.Error("it keeps needs that its Namespace may have changed")
	}
}

func TestAwaitedGangsArePlannedInRounds(t *testing.T) {
	// The first is within the gangs' share, and the second far beyond.
	for _, took := range []time.Duration{0, time.Minute} {
		r, planned := newRig(t, isWaiting, after(time.Millisecond), seenElsewhere("x y")), map[string]int{}
		for range 10 {
			r.do(frees("n1"), setsAside, func(r *rig) { r.await(r.gangs[named("other")]) }, after(0))
			j := r.beginNow(r.first())
			r.do(after(moment))
			r.planned(j, planner.Outcome{Gap: &planner.Gap{}}, took)
			planned[j.Name.Name]++
		}
		if planned["g"] != 5 || planned["other"] != 5 {
			t.Errorf("with plans of %v, got %v", took, planned)
		}
	}
}

func TestRankCountsUntilThePlannerIsBehind(t *testing.T) {
	r := newRig(t, lacksRoom, after(time.Millisecond), seenElsewhere("x y"), frees("n1"))
	if r.await(r.gangs[named("other")]); r.first() != r.gang() {
		t.Error("the later gang is planned first")
	}
}

func TestRoomThatAllHaveSeenIsForgotten(t *testing.T) {
	if r := newRig(t, lacksRoom, frees("n1"), planBegins, frees("n2"), gapFound("lacks 1", 0)); len(r.freed.lastOn) != 1 {
		t.Errorf("got %v", r.freed.lastOn)
	}
	if r := newRig(t, seen("a"), frees("n1")); len(r.freed.lastOn) > 0 {
		t.Errorf("with no gang to be planned, got %v", r.freed.lastOn)
	}
}
