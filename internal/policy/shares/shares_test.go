package shares

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

func mustShares(t testing.TB, spread, split, floors string) Shares {
	t.Helper()
	zones, err1 := ParseSpread(settings.Value{Text: spread})
	values, err2 := ParseSplit(settings.Value{Text: split})
	least, err3 := ParseFloors(settings.Value{Text: floors})
	values, unlisted := values.WithFloors(least)
	if err := cmp.Or(err1, err2, err3); err != nil || unlisted != "" {
		t.Fatal(err, unlisted)
	}
	return Shares{Zones: zones, Values: values}
}

// randomList has weights from 0 to most, of which the first is never 0.
func randomList(r *rand.Rand, names string, most int) string {
	var entries []string
	for i, name := range strings.Split(names, "") {
		entries = append(entries, fmt.Sprintf("%s=%d", name, max(r.IntN(most+1), 1-i)))
	}
	return strings.Join(entries, ",")
}

// randomShares are divided by zone, by value, or, if both is set, by both.
func randomShares(t *testing.T, r *rand.Rand, both bool) Shares {
	t.Helper()
	most := []int{1, 3, 7, 100}[r.IntN(4)]
	spread, split := randomList(r, "abcde"[:2+r.IntN(4)], most), randomList(r, "xyz"[:2+r.IntN(2)], most)
	floors := []string{"", fmt.Sprint("x=", r.IntN(6)), fmt.Sprint("x=", r.IntN(4), ",y=", r.IntN(4))}[r.IntN(3)]
	switch {
	case both:
		return mustShares(t, spread, split, floors)
	case r.IntN(2) == 0:
		return mustShares(t, spread, "", "")
	}
	return mustShares(t, "", split, floors)
}

// workload stands in for the scheduler and the ReplicaSet.
type workload struct {
	Shares
	seed  string
	pods  []Pod
	tally Counts
	order *Order
}

func newWorkload(s Shares, seed string) *workload {
	return &workload{Shares: s, seed: seed, order: NewOrder(s)}
}

func (w *workload) addAt(domain Domain) {
	w.tally.Add(domain, 1)
	w.pods = append(w.pods, Pod{domain, Cost{w.order.Insert(domain), Scheduler}})
}

func (w *workload) remove(i int) {
	w.tally.Add(w.pods[i].Domain, -1)
	w.order.Remove(w.pods[i].Domain, w.pods[i].Cost.Value)
	w.pods = slices.Delete(w.pods, i, i+1)
}

func (w *workload) sort() {
	slices.SortStableFunc(w.pods, func(a, b Pod) int { return cmp.Compare(b.Cost.Value, a.Cost.Value) })
}

func (w *workload) scaleTo(size int, revisions ...Revision) {
	for len(w.pods) < size {
		w.addAt(w.Home(&w.tally, w.VacatedDomains(&w.tally, w.order, size), nil, TieBreak{w.seed, revisions}))
	}
	for w.sort(); len(w.pods) > size; {
		w.remove(len(w.pods) - 1)
	}
}

// mend applies at most so many patches, and returns how many there were.
func (w *workload) mend(atMost int) int {
	patches := CostPatches(w.Shares, w.seed, w.pods)
	for _, patch := range patches[:min(atMost, len(patches))] {
		pod := &w.pods[patch.Index]
		w.order.Remove(pod.Domain, pod.Cost.Value)
		w.order.Add(pod.Domain, patch.Cost)
		pod.Cost = Cost{patch.Cost, Scheduler}
	}
	return len(patches)
}

func (w *workload) anyDomain(r *rand.Rand) Domain {
	pick := func(of Weights) string { return append(slices.Clone(of.names), "other")[r.IntN(len(of.names)+1)] }
	return w.Domain(pick(w.Zones), pick(w.Values))
}

// distance is what Sainte-Laguë keeps least, worked out without any of the package's arithmetic: in turn, the pods
// missing from floors, those on unlisted names, those on weight 0, and the sum of pods² ÷ weight.
func distance(of Weights, pods map[string]int64) (d [4]float64) {
	for _, name := range of.names {
		d[0] += float64(max(of.byName[name].floor-pods[name], 0))
	}
	for name, n := range pods {
		switch s := of.byName[name]; {
		case !s.listed:
			d[1] += float64(n)
		case s.weight == 0:
			d[2] += float64(max(n-s.floor, 0))
		default:
			n = max(n, s.floor)
			d[3] += float64(n*n-s.floor*s.floor) / float64(s.weight)
		}
	}
	return d
}

// closest reports whether no subset of all is closer to the weights than chosen. The distance is convex, so it is enough to try each exchange of one pod.
func closest(of Weights, chosen, all map[string]int64) bool {
	here := distance(of, chosen)
	for from := range chosen {
		for to := range all {
			other := maps.Clone(chosen)
			other[from]--
			other[to]++
			there := distance(of, other)
			if there[3] += 1e-9; other[to] <= all[to] && slices.Compare(there[:], here[:]) < 0 {
				return false
			}
		}
	}
	return true
}

// checkOrder fails unless each scale-down leaves the closest subset. Where both parts divide, that is for the
// values; and no pod comes before one of its own value whose zone is shorter, both overall and within that value.
func (w *workload) checkOrder(t *testing.T, history string) {
	t.Helper()
	w.sort()
	var kept Counts
	for i, pod := range w.pods {
		for _, later := range w.pods[i+1:] {
			zone, other := w.Zones.byName[pod.Domain.Zone].weight, w.Zones.byName[later.Domain.Zone].weight
			shorter := func(ofLater, ofPod int64) bool { return (2*ofLater+1)*zone < (2*ofPod+1)*other }
			if later.Domain.Value == pod.Domain.Value && shorter(kept.zones[later.Domain.Zone], kept.zones[pod.Domain.Zone]) &&
				shorter(kept.domains[later.Domain], kept.domains[pod.Domain]) && (!w.Values.Divides() || zone == other) {
				t.Fatalf("%s: %v comes before %v at size %d of %v", history, pod.Domain, later.Domain, i+1, w.pods)
			}
			if later.Cost.Value == pod.Cost.Value && later.Domain != pod.Domain {
				t.Fatalf("%s: %v and %v have the same cost", history, pod, later)
			}
		}
		kept.Add(pod.Domain, 1)
		of, chosen, all := w.Zones, kept.zones, w.tally.zones
		if w.Values.Divides() {
			of, chosen, all = w.Values, kept.values, w.tally.values
		}
		if !closest(of, chosen, all) {
			t.Fatalf("%s: with weights %v, size %d leaves %v of %v", history, of, i+1, chosen, all)
		}
	}
}

func TestApportioning(t *testing.T) {
	for _, test := range []struct {
		spread, split, floors string
		pods                  int
		want                  map[string]int64
	}{
		{"a=3,b=2", "", "", 5, map[string]int64{"a": 3, "b": 2}},
		{"a=60%,b=40%", "", "", 20, map[string]int64{"a": 12, "b": 8}},
		{"a,b,c=0", "", "", 8, map[string]int64{"a": 4, "b": 4}},
		{"", "x=1,y=3", "x=3", 24, map[string]int64{"x": 6, "y": 18}},
		{"", "x=1,y=3", "x=3", 6, map[string]int64{"x": 3, "y": 3}},
		{"", "x=1,y=3", "x=3", 2, map[string]int64{"x": 2}},
		{"", "x=0,y=1", "x=2", 9, map[string]int64{"x": 2, "y": 7}},
	} {
		w := newWorkload(mustShares(t, test.spread, test.split, test.floors), "web")
		w.scaleTo(40)
		w.scaleTo(test.pods)
		got := w.tally.zones
		if test.spread == "" {
			got = w.tally.values
		}
		if !maps.Equal(got, test.want) || w.Excess(&w.tally) != 0 {
			t.Errorf("%+v: got %v, with %d beyond their share", test, got, w.Excess(&w.tally))
		}
	}
}

func TestBeyondCountsThePodsThatWouldMove(t *testing.T) {
	for want, pods := range map[int64]string{0: "abcb", 1: "abcd", 2: "aabbab", 3: "aaaaabbbb"} {
		var tally Counts
		for _, zone := range pods {
			tally.Add(Domain{Zone: string(zone)}, 1)
		}
		if got := mustShares(t, "a,b,c", "", "").Excess(&tally); got != want {
			t.Errorf("%s: got %d, want %d", pods, got, want)
		}
	}
}

func TestFirstPodsGoToEveryZoneAlike(t *testing.T) {
	first := map[string]int{}
	for i := range 900 {
		first[mustShares(t, "zone-a,zone-b,zone-c", "", "").Home(&Counts{}, nil, nil, TieBreak{Seed: fmt.Sprint("team/web-", i)}).Zone]++
	}
	if counts := slices.Collect(maps.Values(first)); len(counts) != 3 || slices.Min(counts) < 250 {
		t.Errorf("first pods: %v", first)
	}
}

// offBy is how many pods the furthest row is from its share.
func offBy(rows []Status) (most int64) {
	for _, row := range rows {
		most = max(most, row.Pods-row.Share, row.Share-row.Pods)
	}
	return most
}

func TestSpreadAndSplitHoldAtOnce(t *testing.T) {
	for seed := range uint64(600) {
		r := rand.New(rand.NewPCG(seed, 0))
		s, equal := randomShares(t, r, true), seed%2 == 0
		if equal {
			s.Zones = Weights{Even: true}.WithZones(s.Zones.names)
		}
		w := newWorkload(s, fmt.Sprint(seed))
		for size := range 200 {
			w.addAt(w.Home(&w.tally, nil, nil, TieBreak{Seed: w.seed}))
			zones, values := w.Statuses(&w.tally)
			// Unequal weights, or a third value, can leave no way to keep both exact.
			if offBy(values) > 0 || offBy(zones) > 2 || equal && offBy(zones) > int64(len(values)-2) {
				t.Fatalf("seed %d, %d pods: %+v and %+v", seed, size+1, zones, values)
			}
			for _, value := range values {
				inValue := map[string]int64{}
				for _, zone := range w.Zones.names {
					inValue[zone] = w.tally.domains[Domain{zone, value.Name}]
				}
				if rows := w.Zones.standings(inValue, value.Pods); offBy(rows) > 2 {
					t.Fatalf("seed %d, %d pods: the pods of %s are %+v", seed, size+1, value.Name, rows)
				}
			}
		}
	}
}

func TestAFloorIsSpreadOverZones(t *testing.T) {
	w := newWorkload(mustShares(t, "a,b,c", "x=1,y=3", "x=3"), "web")
	w.scaleTo(24)
	w.scaleTo(3)
	if want := map[Domain]int64{{"a", "x"}: 1, {"b", "x"}: 1, {"c", "x"}: 1}; !maps.Equal(w.tally.domains, want) {
		t.Errorf("got %v", w.tally.domains)
	}
}

func TestAPodKeepsItsHomeUntilAnotherIsShorter(t *testing.T) {
	s, tally := mustShares(t, "a,b,c", "", ""), &Counts{}
	tally.Add(Domain{Zone: "a"}, 1)
	for current, want := range map[string]string{"b": "b", "c": "c", "a": "bc", "gone": "bc"} {
		if got := s.Home(tally, nil, &Domain{Zone: current}, TieBreak{}); !strings.Contains(want, got.Zone) {
			t.Errorf("from %s: got %v", current, got)
		}
	}
	if got := s.Home(tally, []Domain{{Zone: "a"}}, &Domain{Zone: "b"}, TieBreak{}); got.Zone != "a" {
		t.Errorf("with a volume in a: got %v", got)
	}
}

func TestARolloutKeepsAllRevisionsTogetherEven(t *testing.T) {
	s := mustShares(t, "a,b,c", "", "")
	for size := 1; size <= 10; size++ {
		for surge := 1; surge <= size; surge++ {
			old, next := newWorkload(s, "old"), newWorkload(s, fmt.Sprint(size, surge))
			old.scaleTo(size)
			for len(old.pods) > 0 {
				next.scaleTo(min(size, size+surge-len(old.pods)), Revision{&old.tally, old.order})
				old.scaleTo(len(old.pods) - 1)
				for _, zone := range s.Zones.names {
					if size >= 3 && old.tally.InZone(zone)+next.tally.InZone(zone) == 0 {
						t.Fatalf("%d pods, surge %d: %s is empty, with %v and %v", size, surge, zone, old.tally.zones, next.tally.zones)
					}
				}
			}
			if next.Excess(&next.tally) > 0 || next.mend(0) > 0 {
				t.Errorf("%d pods, surge %d: ended with %v", size, surge, next.pods)
			}
		}
	}
}
