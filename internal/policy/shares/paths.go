package shares

import (
	"cmp"
	"slices"
)

// path is the beginning of a correct order. Some pods keep their costs in it, and the openings between them are for patched pods.
type path struct {
	counts row
	// sum is the hash of counts.
	sum          uint64
	length, kept int
	last         *step
}

// step is a pod that keeps its cost, and the openings before it.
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
	paths := []*path{{counts: slices.Clone(m.start)}}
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
			drop := seen[p.sum] || len(seen) == width || leastPatches(p) >= limit
			if !drop {
				seen[p.sum] = true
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
	longer.sum = longer.counts.hash()
	var previous ranked
	if p.last != nil {
		previous = p.last.kept.ranked
	}
	if !hasRoom(previous, longer.last.openings, pod.ranked) {
		return nil
	}
	return longer
}
