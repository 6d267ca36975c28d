package zones

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var owned = sample.OwnedBy("apps/v1", "ReplicaSet")

func rulesOf(labels sample.Option, pod, namespace string) (*Rules, error) {
	policy, _ := NewPolicy(Args{}, field.NewPath("args"))
	return policy.Rules(podWith(labels, strings.Fields(pod)...), sample.Namespace(strings.Fields(namespace)...))
}

func TestWhichSettingWins(t *testing.T) {
	member, first := sample.All(owned, sample.Label("run", "1")), sample.All(owned, sample.Label(appsv1.PodIndexLabel, "0"))
	const split = "split-by=pool split=od,spot"
	for name, tc := range map[string]struct {
		labels         sample.Option
		pod, namespace string
		// want is the shares' zones and values, and the setting behind any other home; or else part of the error.
		want string
	}{
		"spread":                      {owned, "spread=a,b", "", "[a b] [] "},
		"outside zones":               {owned, "spread=a,b,c", "zones=a,b", "[a b] [] "},
		"all outside zones":           {owned, "spread=a=0,c", "zones=a,b", "they contradict"},
		"no controller, own":          {sample.All(), "spread=even", "", "no controller"},
		"no controller, own split":    {sample.All(), split, "", "no controller"},
		"no controller, inherited":    {sample.All(), "prefer-zones=c", "spread=a " + split, "[] [] prefer-zones"},
		"over a preference":           {owned, "spread=a", "prefer-zones=b", "[a] [] "},
		"under a preference":          {owned, "prefer-zones=b", "spread=a", "[] [] prefer-zones"},
		"over a group":                {member, "spread=a", "group-by=run", "[a] [] "},
		"under a group":               {member, "group-by=run", "spread=a", "[] [] group-by"},
		"in no group":                 {owned, "group-by=run", "spread=a", "[a] [] "},
		"over an ordinal":             {first, "spread=a", "zone-by-ordinal=b", "[a] [] "},
		"under an ordinal":            {first, "zone-by-ordinal=b", "spread=a", "[] [] zone-by-ordinal"},
		"beside a preference":         {owned, "spread=a prefer-zones=b", "", "contradicts zone-scheduler.io/prefer-zones on the pod"},
		"beside a group":              {owned, "", "spread=a group-by=run", "contradicts zone-scheduler.io/group-by on the Namespace"},
		"beside an ordinal":           {first, "spread=a zone-by-ordinal=b", "", "contradicts"},
		"beside one switched off":     {owned, "spread=a group-by=", "group-by=run", "[a] [] "},
		"switched off":                {owned, "spread=", "spread=a", "[] [] "},
		"split beside a pin":          {first, "zone-by-ordinal=b " + split, "", "[] [od spot] zone-by-ordinal"},
		"split-by inherited":          {owned, "split=spot", "split-by=pool", "[] [spot] "},
		"split-by alone":              {owned, "split-by=pool", "", "[] [] "},
		"split alone":                 {owned, "split=spot", "", "it needs zone-scheduler.io/split-by"},
		"floor alone":                 {owned, "split-min=od=1", "", `"od" has a floor`},
		"split switched off":          {owned, "split=", split + " split-min=od=1", "[] [] "},
		"split-by switched off":       {owned, "split-by=", split + " split-min=od=1", "[] [] "},
		"an inherited floor unlisted": {owned, "split=spot", split + " split-min=od=1", "split-min on the Namespace"},
		"split-by is no key":          {owned, "split-by=a,b split=x", "", "not one label key"},
	} {
		rules, err := rulesOf(tc.labels, tc.pod, tc.namespace)
		if err != nil {
			if tc.want[0] == '[' || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("%s: got %v, want %s", name, err, tc.want)
			}
			continue
		}
		plan, _ := rules.Plan(Situation{Now: created, Group: GroupPlace{Zone: "g"}})
		sharing := cmp.Or(rules.Sharing, &Sharing{})
		if got := fmt.Sprint(sharing.Zones.Names(), sharing.Values.Names(), " ", plan.HomeFrom.Name); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestTheRouteOfAShare(t *testing.T) {
	const split = " split-by=p split=od,spot"
	for name, tc := range map[string]struct {
		pod, namespace string
		newVolume      bool
		age            time.Duration
		want           string
	}{
		"spread":                 {pod: "spread=a,b", want: "b | a | "},
		"even":                   {pod: "spread=even", want: "b | a | d | "},
		"both":                   {pod: "spread=a,b" + split, want: "b;p=spot | a;p=spot | b;p=od | ;p=spot | a | "},
		"split within zones":     {pod: "zones=a,b" + split, want: "a,b;p=spot | a,b;p=od | a,b"},
		"zone before value":      {pod: "prefer-zones=a" + split, want: "a;p=spot | a;p=od | a | ;p=spot | ;p=od | "},
		"a pin holds":            {pod: "zone-by-ordinal=a" + split, want: "a;p=spot | a;p=od | a"},
		"holding out":            {pod: "spread=a,b fallback-after=2m" + split, age: time.Minute, want: "b;p=spot"},
		"at the deadline":        {pod: "spread=a,b fallback-after=2m", age: 2 * time.Minute, want: "b | a | "},
		"a share is not a pin":   {pod: "spread=a,b", namespace: "fallback-after=never", age: time.Hour, want: "b"},
		"new volume":             {pod: "spread=a,b", namespace: "fallback-after=1s", newVolume: true, age: time.Hour, want: "b"},
		"new volume, own excuse": {pod: "spread=a,b fallback-after=0s", newVolume: true, want: "b | a | "},
	} {
		rules, err := rulesOf(sample.All(owned, sample.Label(appsv1.PodIndexLabel, "0")), tc.pod, tc.namespace)
		if err != nil {
			t.Fatal(name, err)
		}
		s := rules.Sharing
		share := &Share{Sharing: s, Home: s.Domain("b", "spot"), HoldOut: s.HoldOut(tc.newVolume),
			Fallbacks: []shares.Domain{s.Domain("b", "spot"), s.Domain("a", "spot"), s.Domain("d", "spot"), s.Domain("b", "od"), s.Domain("a", "other")}}
		plan, _ := rules.Plan(Situation{Now: created.Add(tc.age)})
		route, _ := rules.Route(plan, share, Situation{Now: created.Add(tc.age)})
		var scopes []string
		for before := range route.Before(sets.New("a", "b")) {
			scopes = append(scopes, before.String())
		}
		if got := strings.Join(append(scopes, route.Open.String()), " | "); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

// The metric of waiting pods has the cause hold_out for such a route.
func TestWhetherAPodWithABoundVolumeHoldsOut(t *testing.T) {
	for fallbackAfter, want := range map[string]bool{"2m": true, "0s": false, "never": false} {
		rules, err := rulesOf(owned, "spread=a,b fallback-after="+fallbackAfter, "")
		if err != nil {
			t.Fatal(err)
		}
		s, now := rules.Sharing, Situation{Now: created.Add(time.Minute)}
		plan, _ := rules.Plan(now)
		route, _ := rules.Route(plan, &Share{Sharing: s, Home: s.Domain("b", ""), HoldOut: s.HoldOut(false), Why: BoundVolume}, now)
		if route.HoldsOut != want {
			t.Errorf("with fallback-after %s: got %t", fallbackAfter, route.HoldsOut)
		}
	}
}

func FuzzShareSettings(f *testing.F) {
	f.Add("even", "pool", "od=1,spot=3", "od=2", "a,b")
	f.Add("a=0,c", "", "\x1b=1", "%s", "a")
	f.Fuzz(func(t *testing.T, spread, splitBy, split, floors, allowed string) {
		pod := podWith(owned, "spread="+spread, "split-by="+splitBy, "split="+split, "split-min="+floors, "zones="+allowed)
		rules, err := (&Policy{}).Rules(pod, sample.Namespace())
		if err != nil {
			if !strings.HasPrefix(err.Error(), settings.Prefix) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("got the error %q", err)
			}
			return
		}
		if s := rules.Sharing; s != nil {
			if home := s.Home(&shares.Counts{}, nil, nil, shares.TieBreak{}); home.Zone != "" && !rules.Allows(home.Zone) || (home.Value == "") != (s.SplitBy == "") {
				t.Errorf("the first pod's home is %+v", home)
			}
		}
	})
}
