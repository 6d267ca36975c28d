package workloads

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestTheShareOfAZoneOutOfService(t *testing.T) {
	labels := zones.Labels{sample.Zone}
	down := zones.NewStates(labels, []string{"a", "b"}, []string{"c"}, nil)
	closed := zones.NewStates(labels, []string{"a", "b", "c"}, nil, []zones.Closings{{Labels: labels, Zones: scope.NewSet("c")}})
	for name, tc := range map[string]struct {
		states           zones.States
		spread, fallback string
		homes            string
		holdOut          time.Duration
	}{
		"down":                        {down, "even", "", "map[a:3 b:3]", 0},
		"weights":                     {down, "a=2,b=1,c=3", "", "map[a:4 b:2]", 0},
		"down, holding out":           {down, "even", "1h", "map[a:3 b:3]", 0},
		"down, with outage":           {down, "even", "outage", "map[a:3 b:3]", 0},
		"closed, holding out":         {closed, "even", "1h", "map[a:3 b:3]", 0},
		"never":                       {closed, "even", "never", "map[a:2 b:2 c:2]", zones.Never},
		"only a fallback is left":     {down, "c=1,a=0", "", "map[a:6]", 0},
		"no other zone is listed":     {closed, "c", "1h", "map[c:6]", 0},
		"a zone that it does not use": {down, "a,b", "outage", "map[a:3 b:3]", 0},
		"its only zone is down":       {down, "c", "1h", "map[c:6]", time.Hour},
		"a zone with no node":         {zones.States{}, "d", "outage", "map[d:6]", zones.UnusableTimeout},
	} {
		w := newWorld(t)
		w.states = tc.states
		homes, last := map[string]int{}, Answer{}
		for i := range 6 {
			pod := w.set(replica(fmt.Sprint(i), sample.Set(settings.Spread, tc.spread), sample.Set(settings.FallbackAfter, tc.fallback)))
			last = w.Home(t.Context(), w.request(pod))
			homes[last.Home.Zone]++
		}
		if fmt.Sprint(homes) != tc.homes || last.HoldOut != tc.holdOut {
			t.Errorf("%s: the homes are %v, and the last pod holds out for %s", name, homes, last.HoldOut)
		}
	}
}

func TestAWaitingPodsHomeFollowsItsZonesState(t *testing.T) {
	w := newWorld(t)
	w.run("a", "a")
	w.run("a2", "a")
	w.run("b", "b")
	pod := w.set(replica("next"))
	w.want("in service", w.home(pod), "c")
	w.states = zones.NewStates(zones.Labels{sample.Zone}, []string{"a", "b"}, []string{"c"}, nil)
	w.want("down", w.home(pod), "b")
	w.states = zones.States{}
	w.want("back", w.home(pod), "c")
}

func TestATieIsAHome(t *testing.T) {
	for _, tc := range []struct {
		spread  string
		running []string
		homes   string
	}{
		{"even", nil, "[a b c]"},
		{"even", []string{"a"}, "[b c]"},
		{"even", []string{"a", "c"}, "[b]"},
		{"a=2,b=1,c=1", nil, "[a]"},
		{"a=2,b=1,c=1", []string{"a"}, "[b c]"},
		{"a=1,b=0", []string{"a"}, "[a]"},
	} {
		w := newWorld(t)
		for i, zone := range tc.running {
			w.run(fmt.Sprint(i), zone)
		}
		answer := w.Home(t.Context(), w.request(w.set(replica("next", sample.Set(settings.Spread, tc.spread)))))
		homes := []string{answer.Home.Zone}
		for _, tie := range answer.TiedDomains {
			homes = append(homes, tie.Zone)
		}
		slices.Sort(homes)
		w.want(fmt.Sprint(tc.spread, " beside ", tc.running), fmt.Sprint(homes), tc.homes)
	}
}
