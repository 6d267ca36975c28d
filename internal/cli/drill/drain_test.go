package drill_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// drainC closes and drains the zone.
func (b *builder) drainC(t *testing.T) *drill.Drained {
	t.Helper()
	labels := zones.Labels{sample.Zone}
	snapshot, config := b.add((&outages.Closing{Zone: "c", ZoneLabels: labels}).Lease("records")).read(t)
	drained, err := drill.Drain(t.Context(), snapshot, config, "c", labels, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return drained
}

func TestWhoWaitsAfterADrain(t *testing.T) {
	web := func(nodes string, options ...sample.Option) func(*builder) {
		return func(b *builder) { b.deployment("web", nodes, options...) }
	}
	db := func(nodes string, options ...sample.Option) func(*builder) {
		return func(b *builder) {
			_, pods := b.statefulSet("db", nodes, stock(), sample.All(options...))
			b.volume(pods[len(pods)-1], "c")
		}
	}
	gang := func(nodes string, options ...sample.Option) func(*builder) {
		return func(b *builder) {
			b.podGroup("train", 2)
			b.job("train", nodes, sample.Gang("train"), sample.All(options...))
		}
	}
	spread := sample.SpreadOver(sample.Zone, "app=web")
	together := func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{
			{TopologyKey: sample.Zone, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map("app=web")}},
		}}}
	}
	terminating := func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }
	for name, c := range map[string]struct {
		add func(*builder)
		// want has the pods, with "?" after those that are unsure.
		want, reason string
	}{
		"free to go":                    {add: web("a1 b1 c1", stock())},
		"a volume":                      {db("a1 b1 c1"), "db-2", `only from zone "c"`},
		"already Pending for it":        {db("a1 b1 -"), "db-2", `only from zone "c"`},
		"Pending for another scheduler": {db("-", sample.Scheduler("other")), "db-0", `only from zone "c"`},
		"stuck on its node":             {db("c1", terminating), "db-0", `only from zone "c"`},
		"its node is gone":              {db("a1 c9"), "db-1", `only from zone "c"`},
		"replaced already":              {add: web("c1", stock(), sample.RequireZones("c"), terminating)},
		"node affinity":                 {web("c1", stock(), sample.RequireZones("c")), "web-0", "it is pinned"},
		"a bare pod":                    {func(b *builder) { b.pods("bare", nil, "c1", stock(), sample.RequireZones("c")) }, "bare-0", "it is pinned"},
		"a bare pod that may go":        {add: func(b *builder) { b.pods("bare", nil, "c1", stock()) }},
		"a hard spread":                 {web("a1 b1 c1", stock(), spread), "web-2", "keeps counting the drained nodes"},
		"Pending for its spread":        {web("a1 b1 -", stock(), spread), "web-2", "keeps counting"},
		"ours counts no closed":         {add: web("a1 b1 c1", spread)},
		"a closing ends a pin":          {add: func(b *builder) { b.statefulSet("db", "a1 b1 c1", sample.Set(settings.ZoneByOrdinal, "a,b,c")) }},
		"one in each zone":              {web("a1 b1 c1", stock(), sample.Shuns(sample.Zone, "app=web")), "web-2", "anti-affinity"},
		"affinity to its own kind":      {web("c1 c1", stock(), together), "web-0 web-1", "have left too"},
		"no room":                       {web("a1 b1 c1", sample.CPU("3")), "web-2", "lack room"},
		"Pending for room alone":        {add: web("-", sample.CPU("5"))},
		"room for one of two": {func(b *builder) {
			web("a1", sample.CPU("4"))(b)
			b.deployment("x", "c1", sample.CPU("3"))
			b.deployment("y", "c1", sample.CPU("3"))
		}, "x-0? y-0", "lack room"},
		"a gang":        {add: gang("c1 c1")},
		"a packed gang": {gang("c1 c1", sample.PackBy(sample.Zone)), "train-0 train-1", "have left too"},
		"too large":     {gang("c1 c1", sample.PackBy(sample.Zone), sample.CPU("3")), "train-0 train-1", "train"},
		"a later ordinal": {func(b *builder) {
			_, pods := b.statefulSet("db", "c1 a1 c1", stock())
			b.volume(pods[0], "c")
		}, "db-0 db-2", ""},
	} {
		for _, more := range []int{0, search.SampledAbove} {
			for _, state := range []sample.NodeState{sample.Ready, sample.Silent} {
				b := threeZones().addReserved(more)
				state.Apply(b.objects[2].(*v1.Node))
				c.add(b)
				drained := b.drainC(t)
				var got []string
				for pod, wait := range drained.Waits {
					if got = append(got, pod.Name); wait.Unsure {
						got[len(got)-1] += "?"
					}
					if !strings.Contains(wait.Reason, c.reason) {
						t.Errorf("%s: the reason is %q", name, wait.Reason)
					}
				}
				if slices.Sort(got); strings.Join(got, " ") != c.want || drained.Incomplete {
					t.Errorf("%s, %d more nodes, state %d: got %q, want %q: %v %q", name, more, state, got, c.want, slices.Collect(maps.Values(drained.Waits)), drained.Notes)
				}
			}
		}
	}
}

func TestADrainSaysWhatItCannotJudge(t *testing.T) {
	b := threeZones()
	b.deployment("web", "c1", sample.Scheduler("other"))
	if drained := b.drainC(t); !drained.Incomplete || len(drained.Notes) != 1 {
		t.Errorf("with an unknown scheduler: %+v", drained)
	}
	b = threeZones()
	_, pods := b.statefulSet("db", "c1")
	b.volume(pods[0], "c")
	b.objects, b.edit = b.objects[:len(b.objects)-1], withGap("persistentvolumes")
	drained := b.drainC(t)
	if waits := slices.Collect(maps.Values(drained.Waits)); !drained.Incomplete || len(waits) != 1 || !waits[0].Unsure {
		t.Errorf("with hidden volumes: %+v", drained)
	}
}
