package shares

import (
	"maps"
	"slices"
)

// When both zones and values divide a workload, always taking the shortest domain can reach a dead end: the next
// pod must be of one value, but that value's remaining pods are all in the wrong zones. So Mend looks ahead.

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
	if !m.strict {
		return true
	}
	before.add(p, 1)
	defer before.add(p, -1)
	return m.canFinish(before)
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
