package placement_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func groupMember(name string, options ...sample.Option) *v1.Pod {
	return plugintest.Admitted(sample.Pod(name, sample.Group("1"), sample.All(options...)))
}

func claimBoundIn(name, zone string) []runtime.Object {
	return []runtime.Object{
		&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: name}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: name}},
		&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: sample.Map(sample.Zone + "=" + zone)}},
	}
}

func TestAFounderHeedsTheOtherMembers(t *testing.T) {
	type options = []sample.Option
	inC, none := sample.Claim("in-c"), sample.All()
	prefers := func(zones, fallback string) sample.Option {
		return sample.All(sample.Set(settings.PreferZones, zones), sample.Set(settings.FallbackAfter, fallback))
	}
	for name, c := range map[string]struct {
		founder sample.Option
		others  options
		// want is the plan: home, order, open zones, and whether it widens by itself.
		want, reason string
	}{
		"no limit":           {none, options{none}, " [] * false", ""},
		"a volume":           {none, options{none, inC}, " [] c false", `group "run=1" needs a zone that all its members can use, and "m1" is limited by its volume`},
		"two volumes":        {none, options{sample.Claim("in-a"), inC}, " [] * false", ""},
		"a claim to come":    {none, options{sample.Claim("missing")}, " [] * false", ""},
		"zones":              {none, options{sample.Set(settings.Zones, "b,c")}, " [] b,c false", `"m0" is limited by its setting zone-scheduler.io/zones`},
		"invalid settings":   {none, options{sample.All(inC, sample.Set(settings.FallbackAfter, "soon"))}, " [] * false", ""},
		"spec.nodeSelector":  {none, options{sample.NodeSelector("disk=ssd")}, " [] b,c false", "the nodes that it selects"},
		"node-selector":      {none, options{sample.Set(settings.NodeSelector, "!disk")}, " [] a false", ""},
		"node affinity":      {none, options{sample.RequireZones("a", "b"), sample.NodeSelector("disk=ssd")}, " [] b false", `"m1" is limited by the nodes that it selects, tolerates and fits on, and "m0"`},
		"too large for all":  {none, options{sample.CPU("5"), inC}, " [] c false", `"m1"`},
		"no room for now":    {none, options{sample.CPU("4")}, " [] * false", ""},
		"pod affinity":       {none, options{sample.Joins(sample.Zone, "app=db")}, " [] b false", "its affinity to other pods"},
		"pod anti-affinity":  {none, options{sample.Shuns(sample.Zone, "app=db")}, " [] a,c false", ""},
		"affinity to nobody": {none, options{sample.All(inC, sample.Joins(sample.Zone, "app=later"))}, " [] c false", "its volume"},
		"affinity to us too": {sample.Label("app", "db"), options{sample.Joins(sample.Zone, "app=db")}, " [] * false", ""},
		"another scheduler":  {none, options{sample.All(inC, sample.Scheduler("other"))}, " [] c false", ""},
		"preferences":        {prefers("a,c,b", "never"), options{sample.NodeSelector("disk=ssd")}, " [c b] b,c false", ""},
		"may fall back":      {prefers("a", "0s"), options{inC}, " [c a] * false", ""},
		"holds out in vain":  {prefers("a", "1h"), options{inC}, " [] c true", ""},
		"holds out with all": {prefers("b", "1h"), options{sample.NodeSelector("disk=ssd")}, "b [] b true", ""},
	} {
		t.Run(name, func(t *testing.T) {
			founder := groupMember("founder", c.founder)
			objects := slices.Concat(claimBoundIn("in-a", "a"), claimBoundIn("in-c", "c"), []runtime.Object{
				sample.Node("a1", "a"), sample.Node("b1", "b", "disk=ssd"), sample.Node("c1", "c", "disk=ssd"), founder,
				plugintest.Admitted(sample.Pod("db", sample.OnNode("b1"), sample.Label("app", "db"), sample.CPU("1"))),
			})
			for i, option := range c.others {
				objects = append(objects, groupMember(fmt.Sprint("m", i), option))
			}
			_, state := plugintest.New(t, "", objects...).Reasons(founder.DeepCopy())
			plan := placement.DecisionIn(state).Plan
			if got := fmt.Sprintf("%s %v %s %t", plan.Home, plan.Order, plan.Open, !plan.HoldOutEnds.IsZero()); got != c.want || !strings.Contains(plan.Open.Reason, c.reason) {
				t.Errorf("got %q because %s; want %q because of %s", got, plan.Open.Reason, c.want, c.reason)
			}
		})
	}
}

// BenchmarkFoundersThatFail is one failed search by one of 2,000 members, on 5,000 nodes. Its clock
// stands still, so nothing is reused: this is the cost of checking every member, which a scheduler pays now and then.
func BenchmarkFoundersThatFail(b *testing.B) {
	objects := claimBoundIn("in-c", "c")
	for i := range 5000 {
		objects = append(objects, sample.Node(fmt.Sprint("n", i), string(rune('a'+i%3))))
	}
	for i := range 2000 {
		objects = append(objects, groupMember(fmt.Sprint("m", i), sample.CPU("5")))
	}
	s, founder := plugintest.New(b, "", append(objects, groupMember("limited", sample.Claim("in-c")))...), groupMember("m0", sample.CPU("5"))
	for b.Loop() {
		if _, err := s.Find(framework.NewCycleState(), founder); err == nil {
			b.Fatal("it fits")
		}
	}
}
