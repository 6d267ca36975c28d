package rebalance

import (
	"encoding/json"
	"slices"
	"testing"
	"time"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// The sights of a workload that had three pods away.
var (
	untouched  = sight{victimStays: true, whole: true, ready: true, away: 3, movable: true}
	podMissing = sight{ready: true, away: 2, movable: true}
	starting   = sight{whole: true, away: 2, atHome: map[string]int{"c": 1}, movable: true}
	oneIsHome  = sight{whole: true, ready: true, away: 2, atHome: map[string]int{"c": 1}, movable: true}
	// One is at home in zone c, and another zone that has returned lacks its share too.
	twoAreBack = sight{whole: true, ready: true, away: 4, atHome: map[string]int{"c": 1}, movable: true}
	otherShare = sight{whole: true, ready: true, away: 2, atHome: map[string]int{"b": 1}, movable: true}
	noBetter   = sight{whole: true, ready: true, away: 3, movable: true}
	inAnOutage = sight{whole: true, ready: true, away: 3}
)

func settle(j *journey, now time.Time, s sight) (outcomes []outcome) {
	for result := j.observe(now, s); result != nothing; result = j.observe(now, s) {
		outcomes = append(outcomes, result)
	}
	return outcomes
}

func TestJourney(t *testing.T) {
	type step struct {
		after time.Duration
		sees  sight
		want  []outcome
		phase phase
	}
	for name, c := range map[string]struct {
		answered bool
		steps    []step
	}{
		"the replacement lands at home": {true, []step{
			{0, untouched, nil, moving}, {time.Second, podMissing, nil, moving}, {time.Minute, starting, nil, moving},
			{time.Minute, oneIsHome, []outcome{arrived}, free}, {time.Minute, oneIsHome, nil, free},
		}},
		"it lands elsewhere": {true, []step{
			{time.Second, noBetter, []outcome{strayed}, resting}, {firstRest - 1, noBetter, nil, resting}, {1, noBetter, nil, free},
		}},
		"it is never ready": {true, []step{
			{arrivalTime + 29*time.Second, starting, nil, moving}, {time.Second, starting, []outcome{notReady}, resting},
		}},
		"it never has a node": {true, []step{{time.Hour, podMissing, []outcome{notReady}, resting}}},
		"a pod is away again within the hour, and its home is back": {true, []step{
			{0, oneIsHome, []outcome{arrived}, free}, {time.Minute, inAnOutage, nil, free},
			{58 * time.Minute, noBetter, []outcome{awayAgain}, resting}, {firstRest, noBetter, nil, free},
		}},
		"also from a share other than the proven one": {true, []step{{0, otherShare, []outcome{arrived}, free}, {time.Minute, noBetter, []outcome{awayAgain}, resting}}},
		"others are away, but not the replacement":    {true, []step{{0, oneIsHome, []outcome{arrived}, free}, {time.Minute, twoAreBack, nil, free}}},
		"even before it is ready":                     {true, []step{{0, twoAreBack, []outcome{arrived}, free}}},
		"a pod is away again after the hour":          {true, []step{{0, oneIsHome, []outcome{arrived}, free}, {probation, noBetter, nil, free}}},
		"with no answer, the pod goes": {false, []step{
			{time.Minute, untouched, nil, inDoubt}, {0, oneIsHome, []outcome{went, arrived}, free},
		}},
		"or stays": {false, []step{{doubtTime - 1, untouched, nil, inDoubt}, {1, untouched, []outcome{stayed}, free}}},
	} {
		t.Run(name, func(t *testing.T) {
			var j journey
			now := epoch
			if j.begin(now, trip{UID: "victim", Home: "c", Away: 3, GraceSeconds: 30}); c.answered {
				j.evicted()
			}
			for i, step := range c.steps {
				now = now.Add(step.after)
				if got := settle(&j, now, step.sees); !slices.Equal(got, step.want) || j.phase(now) != step.phase {
					t.Fatalf("step %d: got %v and %s, want %v and %s", i, got, j.phase(now), step.want, step.phase)
				}
				if j.mayEvict(now, "other") != (step.phase == free) || j.mayEvict(now, "victim") != (step.phase == free || step.phase == inDoubt) {
					t.Fatalf("step %d: in phase %s, the wrong pods may be evicted", i, step.phase)
				}
			}
		})
	}
}

func TestATripThatUndoesAnEarlierOneIsNoProgress(t *testing.T) {
	var j journey
	j.begin(epoch, trip{Home: "c", Away: 3})
	settle(&j, epoch, oneIsHome)
	j.begin(epoch, trip{Home: "b", Away: 2})
	if got, want := settle(&j, epoch, otherShare), []outcome{went, strayed}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAScaleDownThatTakesTheReplacementCausesNoPause(t *testing.T) {
	for replicas, want := range map[int]outcome{7: strayed, 6: overtaken} {
		var j journey
		j.begin(epoch, trip{Home: "c", Away: 3, replicas: 7})
		j.evicted()
		s := noBetter
		s.replicas = replicas
		if got := settle(&j, epoch, s); !slices.Equal(got, []outcome{want}) || j.mayEvict(epoch, "next") != (want == overtaken) {
			t.Errorf("at %d replicas: got %v and %s, want %s", replicas, got, j.phase(epoch), want)
		}
	}
}

func TestRestsDoubleAndAreForgotten(t *testing.T) {
	var j journey
	now := epoch
	fail := func(returnAfter time.Duration) time.Duration {
		j.begin(now, trip{Away: 3})
		s := noBetter
		s.returnAfter = returnAfter
		settle(&j, now, s)
		rest := j.RestsUntil.Sub(now)
		now = j.RestsUntil
		return rest
	}
	for _, minutes := range []float64{5, 10, 20, 40, 80, 160, 320, 640, 1280, 1440, 1440} {
		if got := fail(time.Second); got.Minutes() != minutes {
			t.Fatalf("a rest of %s, want %v minutes", got, minutes)
		}
	}
	if j.isPast(now.Add(longestRest-1)) || !j.isPast(now.Add(longestRest)) {
		t.Error("rests are not remembered for just a day")
	}
	now = now.Add(longestRest)
	if got := fail(time.Hour); got != time.Hour {
		t.Errorf("a day later, a rest of %s, want the pod's return-after", got)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"namespace":"a","name":"web","uid":"1","trip":{"pod":"web-0","uid":"2","away":3,"graceSeconds":30},"rests":2,"restsUntil":"2030-01-01T00:05:00Z"}`)
	f.Add(`{"rests":9223372036854775807,"trip":{"graceSeconds":-1}}`)
	f.Add(`{"arrived":"2030-01-01T00:00:00Z","homes":{"c//":-1},"trip":{"home":"c//","atHome":-1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		key, j, err := decodeRecord(text)
		if err != nil {
			return
		}
		if settle(&j, epoch, noBetter); j.Trip != nil {
			t.Errorf("the trip %+v does not end", j.Trip)
		}
		encoded, err := json.Marshal(record{key.Namespace, key.Name, key.UID, j})
		if again, same, decodeErr := decodeRecord(string(encoded)); err == nil && (decodeErr != nil || again != key || same.Rests != j.Rests || !same.RestsUntil.Equal(j.RestsUntil)) {
			t.Errorf("%s is read as %v and %+v: %v", encoded, again, same, decodeErr)
		}
	})
}
