package gangs

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

func foundShort(r *rig) {
	r.planned(r.job, planner.Outcome{Gap: &planner.Gap{}, Shortage: &planner.Shortage{}, Changes: epoch.Add(time.Hour)}, 0)
}

var isShort = all(isWaiting, planBegins, foundShort)

// screens has every Shortage that is due give one answer.
func screens(lasts bool, fitsOn ...string) step {
	return func(r *rig) {
		for _, s := range r.toScreen() {
			r.screened(s, lasts, fitsOn)
		}
	}
}

func TestWhenAGangIsRuledOut(t *testing.T) {
	freesMany := func(r *rig) {
		for i := range mostScreened + 1 {
			r.roomFreed(fmt.Sprint("n", i))
		}
	}
	reroutes := func(r *rig) { r.reroute(r.gang()) }
	for name, test := range map[string]struct {
		given step
		want  bool
	}{
		"by its last plan":                {isShort, true},
		"its plan had no counts":          {lacksRoom, false},
		"room has come free":              {all(isShort, frees("n1")), false},
		"which is too little":             {all(isShort, frees("n1"), screens(true)), true},
		"which may do":                    {all(isShort, frees("n1"), screens(false), frees("n2"), screens(true)), false},
		"too much has to be screened":     {all(isShort, freesMany, screens(true)), false},
		"a member has come":               {all(isShort, seen("c")), false},
		"one came during the plan":        {all(isWaiting, planBegins, seen("c"), foundShort), false},
		"one is edited":                   {all(isShort, seenEdited("a")), false},
		"one has succeeded":               {all(isShort, succeeded(1)), false},
		"the PodGroup is edited":          {all(isShort, minMember(1)), false},
		"the members may go elsewhere":    {all(isShort, reroutes), false},
		"they came to during the plan":    {all(isWaiting, planBegins, reroutes, foundShort), false},
		"their settings have widened":     {all(isShort, after(time.Hour)), false},
		"a plan has found room after all": {all(isShort, changed(podWent), planBegins, contested, planEnds("a@n1 b@n1")), false},
	} {
		if r := newRig(t, test.given); r.isRuledOut(r.gang()) != test.want {
			t.Errorf("%s: want %t", name, test.want)
		}
	}
}

func TestRoomThatCameDuringAPlanIsScreenedAgain(t *testing.T) {
	r := newRig(t, isShort, frees("n1"), planBegins, frees("n2"), screens(true), frees("n3"))
	late := r.toScreen()[0]
	r.do(foundShort)
	r.screened(late, true, nil)
	r.supplyFreed("n3")
	r.supplyFreed("only-a-volume")
	if due := r.toScreen(); len(due) != 1 || !slices.Equal(slices.Sorted(slices.Values(due[0].gained)), []string{"n2", "n3"}) {
		t.Errorf("got %+v", due)
	}
}

func TestAGangThatIsRuledOutHoldsNobodyUp(t *testing.T) {
	r := newRig(t, isShort, after(time.Millisecond), seenElsewhere("x y"), frees("n1"), setsAside)
	if got, want := r.do(screens(true)), "wake low -> waiting"; got != want || r.isNewTo(r.gang(), "n1") {
		t.Errorf("got %q, want %q and no offer", got, want)
	}
	if r.job = r.beginNow(r.first()); r.job.Name.Name != "other" {
		t.Fatal("it is planned before a later gang")
	}
	if got, want := r.do(planEnds("x@n1 y@n1")), "wake x -> waiting, due, holds x@n1 y@n1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRoomIsKeptForAGangThatFitsByItsCounts(t *testing.T) {
	beyondItsShare := func(r *rig) { r.charge(r.gang(), time.Minute) }
	fits := all(isShort, beyondItsShare, frees("n1"), screens(false, "n0", "n1"))
	for name, test := range map[string]struct {
		event step
		want  bool
	}{
		"also the room that was free": {after(longestOffer - 1), true},
		"not for ever":                {after(longestOffer), false},
		"until its plan":              {all(setsAside, after(0), misses("lacks 1")), false},
		"or until it starts over":     {all(gone("a"), seen("a")), false},
	} {
		if r := newRig(t, fits, test.event); r.isNewTo(r.gang(), "n0") != test.want || r.isNewTo(r.gang(), "n2") {
			t.Errorf("%s: want %t", name, test.want)
		}
	}
	r := newRig(t, seenElsewhere("x y"), func(r *rig) { r.beginNow(r.first()) }, after(time.Millisecond), fits, setsAside, after(0))
	if r.first() == r.gang() {
		t.Error("it is planned before an older gang")
	}
	if r.do(after(moment)); r.first() != r.gang() {
		t.Error("its room stays idle while the planner is behind")
	}
}

func TestPodsAreCalledWhenAGangThatKeptRoomDefers(t *testing.T) {
	r := newRig(t, isShort, frees("n1"), screens(false, "n0", "n1"), setsAside)
	if got, want := r.do(planBegins, contested, planEnds("a@n1 b@n1")), "wake low -> waiting, holds a@n1 b@n1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestGangsThatAreRuledOutDoNotProlongARound(t *testing.T) {
	r := newRig(t, isShort, seenElsewhere("x y"))
	other := r.gangs[named("other")]
	r.planned(r.beginNow(other), planner.Outcome{Gap: &planner.Gap{}}, time.Minute)
	r.do(frees("n1"), screens(true))
	r.await(other)
	if r.do(after(0)); r.first() != other {
		t.Error("the awaited gang is not excused from its share")
	}
}

func TestAPodThatHasWaitedEnoughEndsTheOfferForAll(t *testing.T) {
	r := newRig(t, lacksRoom, frees("n1"), setsAside)
	if got := r.do(func(r *rig) { r.endForPods("n1") }); got != "wake low -> waiting, due" || r.freedForPods("n1") != 0 || r.endForPods("n1") {
		t.Errorf("got %q, want the pod called, and the offer ended once", got)
	}
	if r.do(frees("n1")); r.freedForPods("n1") == 0 {
		t.Error("new room is not on offer")
	}
}

func TestAnOfferLapsesForPodsAfterAMoment(t *testing.T) {
	cycleBegins := func(r *rig) { r.lapseOffers() }
	r := newRig(t, lacksRoom, frees("n1"), cycleBegins, setsAside)
	if got := r.do(after(moment-1), cycleBegins, after(1)); got != "-> waiting, due" || r.freedForPods("n1") == 0 {
		t.Errorf("it lapses under a cycle: %q", got)
	}
	if got := r.do(cycleBegins); got != "wake low -> waiting, due" || r.freedForPods("n1") != 0 || !r.isNewTo(r.gang(), "n1") {
		t.Errorf("got %q, want the pod called, and the offer left for gangs only", got)
	}
	r = newRig(t, isShort, frees("n1"), screens(false, "n1"), after(moment), cycleBegins, setsAside)
	if early, late := r.do(after(moment), cycleBegins), r.do(after(longestOffer), cycleBegins); early != "-> waiting, due" || late != "wake low -> waiting, due" {
		t.Errorf("with room that is kept, got %q and then %q", early, late)
	}
}
