package zones

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var (
	zoneLabel = Labels{sample.Zone}
	cDown     = NewStates(zoneLabel, []string{"a", "b"}, []string{"c"}, nil)
	cClosed   = NewStates(zoneLabel, []string{"a", "b", "c"}, nil, []Closings{{zoneLabel, scope.NewSet("c")}})
)

// zonesIn writes a scope as the zones among a, b and c that it holds.
func zonesIn(within scope.Scope) (held string) {
	for _, zone := range []string{"a", "b", "c"} {
		if within.Contains(sample.Node("n", zone, "rack=r-"+zone)) {
			held += zone
		}
	}
	return held
}

func routeOf(options sample.Option, pod, namespace string, s Situation) (Plan, scope.Route, error) {
	s.Now = created
	options = sample.All(sample.Label("run", "1"), sample.Label(appsv1.PodIndexLabel, "2"), options)
	rules, err := (&Policy{Labels: zoneLabel}).Rules(podWith(options, strings.Fields(pod)...), sample.Namespace(strings.Fields(namespace)...))
	if err != nil {
		return Plan{}, scope.Route{}, err
	}
	plan, err := rules.Plan(s)
	if err != nil {
		return plan, scope.Route{}, err
	}
	route, err := rules.Route(plan, nil, s)
	return plan, route, err
}

func TestRoutesInAnOutage(t *testing.T) {
	const pin, group = "zone-by-ordinal=a,b,c", "group-by=run"
	empty, held, gathered := GroupPlace{Zone: "c"}, GroupPlace{Zone: "c", Held: true}, GroupPlace{Zone: "c", Held: true, FallbackZone: "b"}
	inC := []string{"c"}
	for name, tc := range map[string]struct {
		pod, namespace string
		Situation
		// want is the scopes that hold a node, in order, and what the pod does for its group. Or it is why the pod waits.
		want string
	}{
		"plain, down":                 {"", "", Situation{States: cDown}, "ab abc"},
		"plain, closed":               {"", "", Situation{States: cClosed}, "ab"},
		"closed by other labels":      {"", "", Situation{States: NewStates(zoneLabel, nil, nil, []Closings{{Labels{"rack"}, scope.NewSet("r-a", "b")}})}, "bc"},
		"a preference, down":          {"prefer-zones=c,b", "", Situation{States: cDown}, "b ab abc"},
		"holding out, down":           {"prefer-zones=c,b fallback-after=1h", "", Situation{States: cDown}, "c"},
		"holding out, closed":         {"prefer-zones=c,b fallback-after=1h", "", Situation{States: cClosed}, "b ab"},
		"whichever comes first":       {"prefer-zones=c fallback-after=1h,outage", "", Situation{States: cDown}, "ab abc"},
		"outage, in service":          {pin + " fallback-after=outage", "", Situation{}, "c"},
		"outage, down":                {pin + " fallback-after=outage", "", Situation{States: cDown}, "ab abc"},
		"a Namespace loosens no pin":  {pin, "fallback-after=outage", Situation{States: cDown}, "c"},
		"a pin, closed":               {pin, "", Situation{States: cClosed}, "ab"},
		"holding out for another":     {"prefer-zones=a fallback-after=1h", "", Situation{States: cDown}, "a ab abc"},
		"another's new volume":        {"prefer-zones=a fallback-after=outage", "", Situation{States: cClosed, NewVolume: true}, "a ab"},
		"never, for another":          {"prefer-zones=a fallback-after=never", "", Situation{States: cDown}, "a"},
		"a pin to another":            {"zone-by-ordinal=a fallback-after=outage", "", Situation{States: cDown}, "a"},
		"outage, vacant":              {pin + " fallback-after=outage", "", Situation{States: States{}.UnusableExcept([]string{"a", "b"})}, "c abc"},
		"a duration, vacant":          {pin + " fallback-after=1h", "", Situation{States: States{}.UnusableExcept([]string{"a", "b"})}, "c"},
		"never, closed":               {pin + " fallback-after=never", "", Situation{States: cClosed}, "waits: it is the pod's home"},
		"never does not count":        {pin, "fallback-after=never", Situation{States: cClosed}, "ab"},
		"never counts":                {"", pin + " fallback-after=never", Situation{States: cClosed}, "waits: it is the pod's home"},
		"its only zone, closed":       {"zones=c", "", Situation{States: cClosed}, "waits: zone-scheduler.io/zones"},
		"its only zone, down":         {"zones=c", "", Situation{States: cDown}, "c"},
		"its volume":                  {pin, "", Situation{States: cClosed, VolumeZones: inC}, "waits: the pod's volume"},
		"a regional volume":           {pin, "", Situation{States: cClosed, VolumeZones: []string{"a", "c"}}, "ab"},
		"a new volume":                {pin, "", Situation{States: cClosed, NewVolume: true}, "waits: it is the pod's home"},
		"a new volume, outage":        {pin + " fallback-after=outage", "", Situation{States: cDown, NewVolume: true}, "c"},
		"a new volume, own duration":  {pin + " fallback-after=1h", "", Situation{States: cClosed, NewVolume: true}, "ab"},
		"a group stays while down":    {group, "", Situation{States: cDown, Group: empty}, "c"},
		"a group moves":               {group, "", Situation{States: cClosed, Group: empty}, "ab founds"},
		"a group moves, with outage":  {group + " fallback-after=outage", "", Situation{States: cDown, Group: empty}, "ab abc founds"},
		"a group moves to its refuge": {group, "", Situation{States: cClosed, Group: GroupPlace{Zone: "c", FallbackZone: "b"}}, "b"},
		"the first refugee":           {group, "", Situation{States: cClosed, Group: held}, "ab flees"},
		"the next refugee":            {group, "", Situation{States: cClosed, Group: gathered}, "b flees"},
		"a refuge outside zones":      {group + " zones=a,c", "", Situation{States: cClosed, Group: gathered}, "a flees"},
		"a member's new volume":       {group, "", Situation{States: cClosed, Group: gathered, NewVolume: true}, "waits: it is the pod's home"},
		"a member's volume, down":     {group + " fallback-after=outage", "", Situation{States: cDown, Group: gathered, VolumeZones: inC}, "ab abc"},
		"a member's volume elsewhere": {group, "", Situation{Group: held, VolumeZones: []string{"a"}}, "c abc"},
	} {
		plan, route, err := routeOf(sample.All(), tc.pod, tc.namespace, tc.Situation)
		var words []string
		for before := range route.Before(sets.New("a", "b", "c")) {
			words = append(words, zonesIn(before))
		}
		words = append(words, zonesIn(route.Open))
		if plan.ChoosesGroupZone {
			words = append(words, "founds")
		} else if plan.FallsBack {
			words = append(words, "flees")
		}
		got := strings.Join(strings.Fields(strings.Join(words, " ")), " ")
		if closed, waits := errors.AsType[*ClosedError](err); waits && strings.HasPrefix("waits: "+closed.Cause, tc.want) && strings.Contains(err.Error(), `"c" is closed`) {
			continue
		}
		if err != nil || got != tc.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, tc.want)
		}
	}
}

func TestWhatAHardSpreadCounts(t *testing.T) {
	for name, tc := range map[string]struct {
		pod           string
		states        States
		counted, open string
		lapsed        int32
	}{
		"zones":               {"zones=a,b", States{}, "ab", "ab", 0},
		"one zone for all":    {"prefer-zones=a fallback-after=never", States{}, "a", "a", 0},
		"a preference":        {"zones=a,b prefer-zones=a fallback-after=1h", States{}, "ab", "a", 0},
		"a pin":               {"zone-by-ordinal=a,b,c", States{}, "c", "c", 2},
		"closed":              {"", cClosed, "ab", "ab", 1},
		"closed, not allowed": {"zones=a,b", cClosed, "ab", "ab", 0},
		"down":                {"", cDown, "abc", "abc", 1},
		"down, with outage":   {"fallback-after=outage", cDown, "ab", "ab", 1},
		"nowhere else":        {"fallback-after=outage zones=c", cDown, "c", "c", 1},
	} {
		_, route, err := routeOf(sample.SpreadOver(sample.Zone, "run=1"), tc.pod, "", Situation{States: tc.states})
		if err != nil {
			t.Fatal(name, err)
		}
		lapsed := route.Domains.CountUnavailable(sample.Zone, []*v1.Node{sample.Node("a1", "a"), sample.Node("b1", "b"), sample.Node("c1", "c")})
		if counted, open := zonesIn(route.Domains.Counted), zonesIn(route.Open); counted != tc.counted || open != tc.open || lapsed != tc.lapsed {
			t.Errorf("%s: it counts %q, may use %q and does without %d", name, counted, open, lapsed)
		}
	}
}

func TestOnlyAnOrdinalsPinLowersMinDomainsOverHosts(t *testing.T) {
	nodes := []*v1.Node{sample.Node("a1", "a"), sample.Node("a2", "a"), sample.Node("c1", "c")}
	for pod, want := range map[string]int32{"group-by=run": 0, "zone-by-ordinal=a,b,c": 2} {
		_, route, err := routeOf(sample.SpreadOver(v1.LabelHostname, "run=1"), pod, "", Situation{Group: GroupPlace{Zone: "c", Held: true}})
		if err != nil {
			t.Fatal(err)
		}
		if got := route.Domains.CountUnavailable(v1.LabelHostname, nodes); got != want {
			t.Errorf("%s: it does without %d hosts, want %d", pod, got, want)
		}
	}
}
