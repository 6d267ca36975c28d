package shares

import (
	"cmp"
	"maps"
	"slices"
)

// path is the beginning of a correct order. Some pods keep their costs in it, and the openings between them are for patched pods.
type path struct {
	counts       row
	length, kept int
	last         *step
}

// step is a pod that keeps its cost, and the openings before it. Every path begins with an empty step.
type step struct {
	previous *step
	openings []*gridDomain
	kept     indexed
}

const (
	// searchEffort bounds paths times pods times domains, and so the time, to a second or so.
	searchEffort = 1 << 19
	// openingEffort bounds the openings before one kept pod, times domains.
	openingEffort = 512
)

// bestPath looks for the correct order in which the most pods keep their costs, as a diff looks for common
// lines. It has to search, because ties allow many correct orders.
func (m *mender) bestPath() *path {
	const narrow, widest = 4, 256
	best := m.search(narrow, len(m.movable)+1)
	patches, width := len(m.movable)-best.kept, min(searchEffort/(len(m.movable)*len(m.gridDomains)), widest)
	if patches > 1 && width > narrow {
		return cmp.Or(m.search(width, patches), best)
	}
	return best
}

// search is a beam search that follows the width most promising paths. It returns nil unless a path needs fewer patches than limit.
func (m *mender) search(width, limit int) *path {
	paths := []*path{{counts: slices.Clone(m.start), last: &step{}}}
	for i, pod := range m.movable {
		if !pod.keepable {
			continue
		}
		for _, p := range paths {
			if longer := m.keep(p, pod); longer != nil {
				paths = append(paths, longer)
			}
		}
		// Each pod that was passed over needs a patch, and so does each opening.
		leastPatches := func(p *path) int { return max(i+1, p.length) - p.kept }
		slices.SortStableFunc(paths, func(a, b *path) int {
			return cmp.Or(cmp.Compare(leastPatches(a), leastPatches(b)), cmp.Compare(a.length, b.length))
		})
		seen := make(map[uint64]bool, len(paths))
		paths = slices.DeleteFunc(paths, func(p *path) bool {
			key := p.counts.hash()
			drop := seen[key] || len(seen) == width || leastPatches(p) >= limit
			if !drop {
				seen[key] = true
			}
			return drop
		})
	}
	if paths = slices.DeleteFunc(paths, func(p *path) bool { return len(m.movable)-p.kept >= limit }); len(paths) == 0 {
		return nil
	}
	return slices.MaxFunc(paths, func(a, b *path) int { return cmp.Compare(a.kept, b.kept) })
}

// keep extends a path with openings until pod can come next and keep its cost. It returns nil if that cannot be done.
func (m *mender) keep(p *path, pod indexed) *path {
	if p.counts[pod.slot] == m.end[pod.slot] {
		return nil
	}
	longer := &path{counts: slices.Clone(p.counts), length: p.length, kept: p.kept + 1, last: &step{previous: p.last, kept: pod}}
	for {
		next := m.next(longer.counts, pod.gridDomain)
		longer.counts.add(next, 1)
		if longer.length++; next == pod.gridDomain {
			break
		}
		if longer.last.openings = append(longer.last.openings, next); len(longer.last.openings) > max(openingEffort/len(m.gridDomains), 8) {
			return nil
		}
	}
	if !hasRoom(p.last.kept.ranked, longer.last.openings, pod.ranked) {
		return nil
	}
	return longer
}

// When both zones and values divide a workload, always taking the shortest domain can reach a dead end: the next
// pod must be of one value, but that value's remaining pods are all in the wrong zones. So CostPatches looks ahead.

const (
	// maxDomains and maxLooks bound the look-ahead. Beyond them, the order may keep the values' shares at the expense of the zones'.
	maxDomains = 128
	maxLooks   = 1 << 18
)

// addEmptyDomains adds every pair of a zone and a value to the grid. It reports false, and adds none, if they are too many.
func (m *mender) addEmptyDomains() bool {
	if len(m.zoneSlots)*len(m.valueSlots) > maxDomains {
		return false
	}
	for _, zone := range slices.Sorted(maps.Keys(m.zoneSlots)) {
		for _, value := range slices.Sorted(maps.Keys(m.valueSlots)) {
			m.gridDomain(Domain{zone, value})
		}
	}
	return true
}

// canFinishAfter reports whether a correct order can still be completed if the next pod is in p.
func (m *mender) canFinishAfter(before row, p *gridDomain) bool {
	before.add(p, 1)
	defer before.add(p, -1)
	return !m.strict || m.canFinish(before)
}

func (m *mender) canFinish(before row) bool {
	key := before.hash()
	finishes, known := m.finishes[key]
	if !known && len(m.finishes) < maxLooks {
		finishes = slices.Equal(before, m.end) || m.next(before, nil) != nil
		m.finishes[key] = finishes
	}
	return finishes
}
