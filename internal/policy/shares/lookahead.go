package shares

import (
	"maps"
	"slices"
)

// Where both parts divide a workload, taking the shortest domain each time can end with a
// value whose turn it is, and whose remaining pods are all in the wrong zones. So Mend looks ahead.

const (
	// maxDomains and maxLooks bound that work. Beyond them, the zones may have to yield to the values.
	maxDomains = 128
	maxLooks   = 1 << 18
)

// addEmptyDomains enters every pair of a zone and a value, unless they are too many.
func (m *mender) addEmptyDomains() bool {
	if len(m.zoneSlots)*len(m.valueSlots) > maxDomains {
		return false
	}
	for _, zone := range slices.Sorted(maps.Keys(m.zoneSlots)) {
		for _, value := range slices.Sorted(maps.Keys(m.valueSlots)) {
			m.place(Domain{zone, value})
		}
	}
	more := make(row, m.slots-len(m.start))
	m.start, m.end = append(m.start, more...), append(m.end, more...)
	return true
}

// leadsOn reports whether an order can be finished after one more pod in p.
func (m *mender) leadsOn(before row, p *place) bool {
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
