package shares

import (
	"cmp"
	"slices"
)

// Pod is what CostPatches needs to know about a pod.
type Pod struct {
	Domain Domain
	Cost   Cost
}

// Patch gives the pod at Index a new cost.
type Patch struct {
	Index int
	Cost  int32
}

// CostPatches returns the fewest cost patches that make the pods' Order correct. It may return a few more where
// hundreds are needed, or where both zones and values divide the workload. seed is TieBreak.Seed.
//
// A cost that the pod's author set is never patched. If it is not negative, that pod is removed after ours, and so counts in its domain.
func CostPatches(s Shares, seed string, pods []Pod) []Patch {
	m := newMender(s, seed, pods)
	if m.isCorrect() {
		return nil
	}
	if m.strict && !m.canFinish(slices.Clone(m.start)) {
		if m.strict = false; m.isCorrect() {
			return nil
		}
	}
	return m.patches(m.bestPath())
}

type mender struct {
	*grid
	// movable are the pods that may be patched, by falling cost.
	movable []indexed
	// start counts the pods that are removed only after all movable ones. end counts those and the movable ones.
	start, end row
	// strict is set while the aim is an order that keeps the shares of both zones and values at every size.
	strict bool
	// finishes holds the answers of canFinish.
	finishes map[uint64]bool
}

type indexed struct {
	ranked
	index int
	// keepable is false for a pod that has to be patched in any case.
	keepable bool
}

func newMender(s Shares, seed string, pods []Pod) *mender {
	m := &mender{grid: newGrid(s), finishes: map[uint64]bool{}}
	var lasting []*gridDomain
	// Costs fall as pods are replaced. Once one reaches lowestCost, every pod gets a new cost.
	exhausted := slices.ContainsFunc(pods, func(pod Pod) bool { return pod.Cost.By == Scheduler && pod.Cost.Value <= lowestCost })
	for i, pod := range pods {
		if pod.Cost.By != Author {
			keepable := pod.Cost.Value < 0 && pod.Cost.Value-int32(len(pods)) > lowestCost && !exhausted
			m.movable = append(m.movable, indexed{ranked{m.gridDomain(pod.Domain), pod.Cost.Value}, i, keepable})
		} else if pod.Cost.Value >= 0 {
			lasting = append(lasting, m.gridDomain(pod.Domain))
		}
	}
	slices.SortStableFunc(m.movable, func(a, b indexed) int { return cmp.Compare(b.cost, a.cost) })
	slices.SortFunc(m.gridDomains, func(a, b *gridDomain) int {
		return cmp.Compare(tieBreakHash(seed, a.Domain), tieBreakHash(seed, b.Domain))
	})
	m.strict = s.Zones.Divides() && s.Values.Divides() && m.addEmptyDomains()
	m.start = make(row, m.slots)
	for _, p := range lasting {
		m.start.add(p, 1)
	}
	m.end = slices.Clone(m.start)
	for _, pod := range m.movable {
		m.end.add(pod.gridDomain, 1)
	}
	return m
}

// shortest lists the domains that the next pod of the order may be in, the best first. It may reuse the array of spare.
func (m *mender) shortest(before row, spare []*gridDomain) []*gridDomain {
	tied := spare[:0]
	var least, best need
	found := false
	for _, p := range m.gridDomains {
		left := before[p.slot] < m.end[p.slot]
		if !left && (!m.strict || before[p.zoneSlot] == m.end[p.zoneSlot] || before[p.valueSlot] == m.end[p.valueSlot]) {
			continue
		}
		n := m.needOf(p, before)
		if order := n.compareShortfall(least); !found || order < 0 {
			found, least, tied = true, n, tied[:0]
		} else if order > 0 {
			continue
		}
		if !left {
			continue
		}
		if tied = append(tied, p); len(tied) == 1 || n.compare(best) < 0 {
			best, tied[0], tied[len(tied)-1] = n, p, tied[0]
		}
	}
	return tied
}

// next returns a domain for the next pod of the order, or nil. favourite, which may be nil, wins a tie.
func (m *mender) next(before row, favourite *gridDomain) *gridDomain {
	var spare [8]*gridDomain
	tied := m.shortest(before, spare[:])
	if slices.Contains(tied, favourite) && m.canFinishAfter(before, favourite) {
		return favourite
	}
	for _, p := range tied {
		if m.canFinishAfter(before, p) {
			return p
		}
	}
	return nil
}

func (m *mender) isCorrect() bool {
	before, last := slices.Clone(m.start), ranked{}
	var tied []*gridDomain
	for _, pod := range m.movable {
		if tied = m.shortest(before, tied); !pod.keepable || !slices.Contains(tied, pod.gridDomain) || !hasRoom(last, nil, pod.ranked) {
			return false
		}
		before.add(pod.gridDomain, 1)
		last = pod.ranked
	}
	return true
}

// hasRoom reports whether the pods of between can get costs between those of first and last. Neighbours in one domain may share a cost.
func hasRoom(first ranked, between []*gridDomain, last ranked) bool {
	return len(between) == 0 && first.gridDomain == last.gridDomain || countRuns(between) < first.cost-last.cost
}

// countRuns counts neighbours in one domain as one.
func countRuns(order []*gridDomain) int32 { return int32(len(slices.Compact(slices.Clone(order)))) }

// patches gives the pods that best does not keep new costs, which put them in its openings or after its end.
func (m *mender) patches(best *path) (patches []Patch) {
	var steps []*step
	kept := map[int]bool{}
	for s := best.last; s.previous != nil; s = s.previous {
		steps, kept[s.kept.index] = append(steps, s), true
	}
	free := map[*gridDomain][]indexed{}
	for _, pod := range m.movable {
		if !kept[pod.index] {
			free[pod.gridDomain] = append(free[pod.gridDomain], pod)
		}
	}
	fill := func(openings []*gridDomain, cost, gap int32) {
		for i, p := range openings {
			if i == 0 || p != openings[i-1] {
				cost -= gap
			}
			if pod := free[p][0]; pod.cost != cost {
				patches = append(patches, Patch{pod.index, cost})
			}
			free[p] = free[p][1:]
		}
	}
	var cost int32
	for _, s := range slices.Backward(steps) {
		fill(s.openings, cost, (cost-s.kept.cost)/(countRuns(s.openings)+1))
		cost = s.kept.cost
	}
	var rest []*gridDomain
	for p := m.next(best.counts, nil); p != nil; p = m.next(best.counts, nil) {
		rest = append(rest, p)
		best.counts.add(p, 1)
	}
	fill(rest, cost, min(stride, (cost-lowestCost)/(countRuns(rest)+1)))
	return patches
}
