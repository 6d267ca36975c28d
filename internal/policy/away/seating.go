package away

import (
	"math"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// seating finds the most pods that can stay. Each needs a seat in its zone's share and one in its value's, and
// counting the two apart is not enough: a zone and a value can each have a pod too many, and no pod in common.
// So it is a maximum flow, from the zones' shares through the pods to the values' shares.
type seating struct {
	source, sink  *vertex
	zones, values side
	domains       map[shares.Domain]*edge
	seated        int64
	// searches numbers the searches for a path, so that no vertex has to be unmarked.
	searches int
}

type vertex struct {
	edges    []*edge
	searched int
}

type edge struct {
	to   *vertex
	room int64
	back *edge
}

func connect(from, to *vertex, room int64) *edge {
	forth := &edge{to: to, room: room}
	forth.back = &edge{to: from, back: forth}
	from.edges, to.edges = append(from.edges, forth), append(to.edges, forth.back)
	return forth
}

// side is the zones or the values.
type side struct {
	// all stands for every name if this side divides nothing.
	all    *vertex
	byName map[string]*vertex
}

// newSide calls join with each vertex, the one that is nearer to end, and the seats between them.
func newSide(weights shares.Weights, pods int64, end *vertex, join func(outer, inner *vertex, seats int64)) side {
	if len(weights.Names()) == 0 {
		return side{all: end}
	}
	s, quota, spare := side{byName: map[string]*vertex{}}, weights.Quota(pods), &vertex{}
	for _, name := range weights.Names() {
		s.byName[name] = &vertex{}
		join(end, s.byName[name], quota.Sure[name])
	}
	join(end, spare, quota.Spare)
	for _, name := range quota.Tied {
		join(spare, s.byName[name], 1)
	}
	return s
}

func (s side) of(name string) *vertex {
	switch {
	case s.all != nil:
		return s.all
	case s.byName[name] == nil:
		return &vertex{} // It has no share, so nothing leads there.
	}
	return s.byName[name]
}

func newSeating(s shares.Shares, pods int64) *seating {
	source, sink := &vertex{}, &vertex{}
	return &seating{
		source: source, sink: sink, domains: map[shares.Domain]*edge{},
		zones:  newSide(s.Zones, pods, source, func(outer, inner *vertex, seats int64) { connect(outer, inner, seats) }),
		values: newSide(s.Values, pods, sink, func(outer, inner *vertex, seats int64) { connect(inner, outer, seats) }),
	}
}

// offer adds pods, and seats as many as it can. One that has a seat gives it up only so that two others get one.
func (s *seating) offer(domain shares.Domain, pods int64) {
	if s.domains[domain] == nil {
		s.domains[domain] = connect(s.zones.of(domain.Zone), s.values.of(domain.Value), 0)
	}
	full := s.domains[domain].room > 0 // If there was no seat for the domain's last pod, there is none for these.
	for s.domains[domain].room += pods; !full; {
		s.searches++
		found := s.push(s.source, math.MaxInt64)
		s.seated += found
		full = found == 0
	}
}

func (s *seating) push(from *vertex, most int64) int64 {
	if from == s.sink {
		return most
	}
	from.searched = s.searches
	for _, e := range from.edges {
		if e.room == 0 || e.to.searched == s.searches {
			continue
		}
		if found := s.push(e.to, min(most, e.room)); found > 0 {
			e.room, e.back.room = e.room-found, e.back.room+found
			return found
		}
	}
	return 0
}

func (s *seating) unseated(domain shares.Domain) int64 { return s.domains[domain].room }
