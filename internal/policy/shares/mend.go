package shares

import (
	"cmp"
	"slices"
)

// Pod is what Mend needs to know of one.
type Pod struct {
	Domain Domain
	Cost   Cost
}

// Patch gives the pod at Index a new cost.
type Patch struct {
	Index int
	Cost  int32
}

// Mend returns the fewest patches that make the order of pods right. Where hundreds are needed,
// or two parts divide the workload, it may return a few more than the fewest. seed is that of Ties.
//
// A cost of the author's is never patched. If it is not negative that pod outlasts ours, and so counts for its domain.
func Mend(s Shares, seed string, pods []Pod) []Patch {
	m := newMender(s, seed, pods)
	if m.strict = m.Zones.Divides() && m.Values.Divides() && m.addEmptyDomains(); m.isRight() {
		return nil
	}
	if m.strict && !m.canFinish(slices.Clone(m.start)) {
		if m.strict = false; m.isRight() {
			return nil
		}
	}
	return m.patches(m.bestPath())
}

type mender struct {
	*grid
	// movable are the pods that may be patched, by falling cost.
	movable []indexed
	// start counts the pods that outlast those, and end counts both.
	start, end row
	// strict is set while the aim is an order in which neither zones nor values ever yield to the other.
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
	var lasting []*place
	// Costs sink as pods are replaced. Once they reach the bottom, all are given afresh.
	exhausted := slices.ContainsFunc(pods, func(pod Pod) bool { return pod.Cost.By == Scheduler && pod.Cost.Value <= lowestCost })
	for i, pod := range pods {
		if pod.Cost.By != Author {
			keepable := pod.Cost.Value < 0 && pod.Cost.Value-int32(len(pods)) > lowestCost && !exhausted
			m.movable = append(m.movable, indexed{ranked{m.place(pod.Domain), pod.Cost.Value}, i, keepable})
		} else if pod.Cost.Value >= 0 {
			lasting = append(lasting, m.place(pod.Domain))
		}
	}
	slices.SortStableFunc(m.movable, func(a, b indexed) int { return cmp.Compare(b.cost, a.cost) })
	slices.SortFunc(m.places, func(a, b *place) int { return cmp.Compare(draw(seed, a.Domain), draw(seed, b.Domain)) })
	m.start = make(row, m.slots)
	for _, p := range lasting {
		m.start.add(p, 1)
	}
	m.end = slices.Clone(m.start)
	for _, pod := range m.movable {
		m.end.add(pod.place, 1)
	}
	return m
}

// shortest lists the domains whose turn it can be, the best first. It may reuse the array of spare.
func (m *mender) shortest(before row, spare []*place) []*place {
	tied := spare[:0]
	var least, best need
	found := false
	for _, p := range m.places {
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

// next returns a domain whose turn it is, or nil. favourite, which may be nil, wins a tie.
func (m *mender) next(before row, favourite *place) *place {
	var spare [8]*place
	tied := m.shortest(before, spare[:])
	if slices.Contains(tied, favourite) && m.leadsOn(before, favourite) {
		return favourite
	}
	for _, p := range tied {
		if m.leadsOn(before, p) {
			return p
		}
	}
	return nil
}

func (m *mender) isRight() bool {
	before, last := slices.Clone(m.start), ranked{}
	var tied []*place
	for _, pod := range m.movable {
		if tied = m.shortest(before, tied); !pod.keepable || !slices.Contains(tied, pod.place) || !hasRoom(last, nil, pod.ranked) {
			return false
		}
		before.add(pod.place, 1)
		last = pod.ranked
	}
	return true
}

// hasRoom reports whether the pods between can get costs between those of first and last.
// Neighbours in one domain may have the same cost.
func hasRoom(first ranked, between []*place, last ranked) bool {
	if len(between) == 0 && first.place == last.place {
		return true
	}
	return countRuns(between) < first.cost-last.cost
}

func countRuns(places []*place) (runs int32) {
	for i, p := range places {
		if i == 0 || p != places[i-1] {
			runs++
		}
	}
	return runs
}

// patches fills the openings of a path with the pods that it does not keep.
func (m *mender) patches(best *path) (patches []Patch) {
	var steps []*step
	kept := map[int]bool{}
	for s := best.last; s != nil; s = s.previous {
		steps, kept[s.kept.index] = append(steps, s), true
	}
	free := map[*place][]indexed{}
	for _, pod := range m.movable {
		if !kept[pod.index] {
			free[pod.place] = append(free[pod.place], pod)
		}
	}
	fill := func(openings []*place, cost, gap int32) {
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
	var rest []*place
	for p := m.next(best.counts, nil); p != nil; p = m.next(best.counts, nil) {
		rest = append(rest, p)
		best.counts.add(p, 1)
	}
	fill(rest, cost, min(stride, (cost-lowestCost)/(countRuns(rest)+1)))
	return patches
}
