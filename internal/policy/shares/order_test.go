package shares

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScalingAndReplacingCostNoPatch(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		w := newWorkload(randomShares(t, r, seed%2 == 0), fmt.Sprint(seed))
		for range 12 {
			w.scaleTo(1 + r.IntN(40))
			lost := make([]Domain, r.IntN(min(len(w.pods), 4)))
			for i := range lost {
				// With the last pod gone too it would be a scale-down.
				at := r.IntN(len(w.pods) - 1)
				lost[i] = w.pods[at].Domain
				w.remove(at)
			}
			for _, domain := range lost {
				w.addAt(domain)
			}
			if patches := w.mend(0); patches > 0 {
				t.Fatalf("seed %d: %d patches for %v", seed, patches, w.pods)
			}
		}
		w.checkOrder(t, fmt.Sprint("seed ", seed))
	}
}

func TestLostPodsLeaveZonesAndValuesExactAtEverySize(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 5))
		// A new leader does not know which pods were lost. With a floor, the pods that it then makes may allow no exact order.
		w, newLeader := newWorkload(mustShares(t, "a,b,c", "x=1,y=3", "x=3"), fmt.Sprint(seed)), seed%2 == 0
		if newLeader {
			w = newWorkload(mustShares(t, "a,b,c", "x,y", ""), w.seed)
		}
		for range 5 {
			size := 6 + r.IntN(25)
			w.scaleTo(size)
			for range 1 + r.IntN(5) {
				w.remove(r.IntN(len(w.pods)))
			}
			if newLeader {
				clear(w.order.vacancies)
			}
			w.scaleTo(size)
			if patches := w.mend(math.MaxInt); patches > 0 && !newLeader {
				t.Fatalf("seed %d: %d patches", seed, patches)
			}
			var kept Counts
			for w.sort(); int(kept.pods) < size; {
				if kept.Add(w.pods[kept.pods].Domain, 1); w.Excess(&kept) > 0 {
					t.Fatalf("seed %d: size %d leaves %v of %v", seed, kept.pods, kept.domains, w.tally.domains)
				}
			}
		}
	}
}

func TestAFallbackGetsItsPlaceOnItsBinding(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 2))
		w := newWorkload(randomShares(t, r, false), "web")
		for range 12 {
			w.addAt(w.anyDomain(r))
		}
		// The one exception is a gap that has been halved too often.
		if w.sort(); len(slices.CompactFunc(slices.Clone(w.pods), func(a, b Pod) bool { return a.Cost == b.Cost && a.Domain != b.Domain })) == len(w.pods) {
			w.checkOrder(t, fmt.Sprint("seed ", seed))
		}
	}
}

func TestAnyHistoryIsMended(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 3))
		both := seed%3 == 0
		w := newWorkload(randomShares(t, r, both), fmt.Sprint(seed))
		for step := range 40 {
			switch roll := r.IntN(10); {
			case roll < 2:
				w.scaleTo(r.IntN(30))
			case roll < 5:
				w.addAt(w.anyDomain(r))
			case roll < 8 && len(w.pods) > 0:
				w.remove(r.IntN(len(w.pods)))
			case roll == 8:
				next := newWorkload(randomShares(t, r, both), w.seed)
				for _, pod := range w.pods {
					pod.Domain = next.Domain(pod.Domain.Zone, pod.Domain.Value)
					next.tally.Add(pod.Domain, 1)
					next.order.Add(pod.Domain, pod.Cost.Value)
					next.pods = append(next.pods, pod)
				}
				w = next
			}
			if r.IntN(3) == 0 {
				w.mend(math.MaxInt)
				w.checkOrder(t, fmt.Sprint("seed ", seed, ", step ", step))
				if again := w.mend(0); again > 0 {
					t.Fatalf("seed %d, step %d: %d more patches for a mended order", seed, step, again)
				}
			}
		}
	}
}

// fewestPatches tries every set of pods to keep, against every right order.
func fewestPatches(w *workload) int {
	w.sort()
	var extends func(before *Counts, kept []Domain) bool
	extends = func(before *Counts, kept []Domain) bool {
		var left []Domain
		for domain, pods := range w.tally.domains {
			if before.domains[domain] < pods {
				left = append(left, domain)
			}
		}
		if len(kept) == 0 || len(left) == 0 {
			return len(kept) == 0
		}
		w.Rank(left, before, TieBreak{})
		return slices.ContainsFunc(left, func(domain Domain) bool {
			if w.needOf(domain, before).compareShortfall(w.needOf(left[0], before)) > 0 {
				return false
			}
			rest := kept
			if kept[0] == domain {
				rest = kept[1:]
			}
			before.Add(domain, 1)
			defer before.Add(domain, -1)
			return extends(before, rest)
		})
	}
	fewest := len(w.pods)
	for patched := range uint(1) << len(w.pods) {
		var kept []Domain
		for i, pod := range w.pods {
			if patched>>i&1 == 0 {
				kept = append(kept, pod.Domain)
			}
		}
		if bits.OnesCount(patched) < fewest && extends(&Counts{}, kept) {
			fewest = bits.OnesCount(patched)
		}
	}
	return fewest
}

func TestMendNeedsTheFewestPatches(t *testing.T) {
	extra := map[bool]int{}
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 4))
		both := seed%2 == 0
		w := newWorkload(randomShares(t, r, both), "web")
		for i := range int32(2 + r.IntN(8)) {
			pod := Pod{w.anyDomain(r), Cost{-stride * (i + 1), Scheduler}}
			w.tally.Add(pod.Domain, 1)
			w.pods = append(w.pods, pod)
		}
		got, want := w.mend(0), fewestPatches(w)
		if extra[both] += got - want; got < want || got > want && !both || got > want+1 {
			t.Errorf("seed %d: %d patches, want %d, for %v", seed, got, want, w.pods)
		}
	}
	t.Logf("patches beyond the fewest in 200 orders divided by both parts: %d", extra[true])
}

func TestMendAtSize(t *testing.T) {
	for _, test := range []struct {
		name    string
		spoil   func(w *workload)
		patches int
	}{
		{"a zone loses its two most durable pods", func(w *workload) {
			for range 2 {
				w.remove(slices.IndexFunc(w.pods, func(pod Pod) bool { return pod.Domain.Zone == "a" }))
			}
		}, 2},
		{"one weight doubles", func(w *workload) { w.Shares = mustShares(t, "a=2,b,c", "", "") }, 300},
		{"no pod has a cost", func(w *workload) {
			w.order = NewOrder(w.Shares)
			for i := range w.pods {
				w.pods[i].Cost = Cost{}
				w.order.Add(w.pods[i].Domain, 0)
			}
		}, 1500},
	} {
		w := newWorkload(mustShares(t, "a,b,c", "", ""), "web")
		w.scaleTo(1500)
		test.spoil(w)
		// The controller sends a hundred, and then plans again.
		sent := 0
		for left := 1; left > 0 && sent < 2*len(w.pods); sent += min(left, 100) {
			left = w.mend(100)
		}
		if sent > test.patches || sent == 0 {
			t.Errorf("%s: %d patches, want at most %d", test.name, sent, test.patches)
		}
		t.Logf("%s: %d patches", test.name, sent)
	}
}

func TestAnAuthorsCostIsLeftAndCounted(t *testing.T) {
	s, a, b := mustShares(t, "a,b", "", ""), Domain{Zone: "a"}, Domain{Zone: "b"}
	pods := []Pod{{a, Cost{100, Author}}, {a, Cost{-64, Scheduler}}, {b, Cost{-128, Scheduler}}, {b, Cost{-5000, Author}}}
	patches := CostPatches(s, "web", pods)
	if len(patches) != 1 || pods[patches[0].Index].Cost.By != Scheduler {
		t.Fatalf("patches: %v", patches)
	}
	if pods[patches[0].Index].Cost.Value = patches[0].Cost; pods[2].Cost.Value <= pods[1].Cost.Value {
		t.Errorf("both pods of a outlast those of b: %v", pods)
	}
}

func TestCostsStaySmall(t *testing.T) {
	w := newWorkload(mustShares(t, "a,b", "", ""), "web")
	w.tally.Add(Domain{Zone: "a"}, 1)
	w.order.Add(Domain{Zone: "a"}, lowestCost+1)
	w.pods = []Pod{{Domain{Zone: "a"}, Cost{lowestCost + 1, Scheduler}}}
	w.scaleTo(6)
	if last := w.pods[5].Cost.Value; last < lowestCost {
		t.Errorf("the last cost is %d", last)
	}
	w.mend(math.MaxInt)
	if w.checkOrder(t, "mended"); w.pods[5].Cost.Value < -6*stride {
		t.Errorf("the costs were not given afresh: %v", w.pods)
	}
}

func BenchmarkNewPod(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				newWorkload(mustShares(b, "a,b,c", "x=1,y=3", "x=3"), "web").scaleTo(size)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/pod")
		})
	}
}

func BenchmarkMendAfterNewWeights(b *testing.B) {
	w := newWorkload(mustShares(b, "a,b,c", "x=1,y=3", ""), "web")
	w.scaleTo(10000)
	w.Shares = mustShares(b, "a=2,b,c", "x=1,y=1", "")
	for b.Loop() {
		b.ReportMetric(float64(w.mend(0)), "patches")
	}
}
