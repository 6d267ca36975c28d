package away

import (
	"math"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// assignment finds the most pods that can stay. Each pod must fit in its zone's share and in its value's share. Counting
// the two separately is not enough: a zone and a value can each have a pod too many, and no pod in common.
// So this is a maximum flow, from the zones' shares through the pods to the values' shares.
type assignment struct {
	source, sink  *vertex
	zones, values side
	domains       map[shares.Domain]*edge
	assigned      int64
	// searches numbers the searches for a path, so that no vertex has to be unmarked.
	searches int
}

type vertex struct {
	edges    []*edge
	searched int
}

type edge struct {
	to       *vertex
	residual int64
	back     *edge
}

func connect(from, to *vertex, residual int64) *edge {
	forth := &edge{to: to, residual: residual}
	forth.back = &edge{to: from, back: forth}
	from.edges, to.edges = append(from.edges, forth), append(to.edges, forth.back)
	return forth
}

// side is one half of the graph: the zones or the values.
type side struct {
	// all is the one vertex for every name, if the workload is not divided by this side.
	all    *vertex
	byName map[string]*vertex
}

// newSide builds the edges between end, the source or sink, and each share. join adds one edge; outer is the vertex nearer to end.
func newSide(weights shares.Weights, pods int64, end *vertex, join func(outer, inner *vertex, capacity int64)) side {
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

func newAssignment(s shares.Shares, pods int64) *assignment {
	source, sink := &vertex{}, &vertex{}
	return &assignment{
		source: source, sink: sink, domains: map[shares.Domain]*edge{},
		zones:  newSide(s.Zones, pods, source, func(outer, inner *vertex, capacity int64) { connect(outer, inner, capacity) }),
		values: newSide(s.Values, pods, sink, func(outer, inner *vertex, capacity int64) { connect(inner, outer, capacity) }),
	}
}

// add adds a domain's pods, and assigns as many as it can. An assigned pod is displaced only if that lets two others be assigned.
func (s *assignment) add(domain shares.Domain, pods int64) {
	if s.domains[domain] == nil {
		s.domains[domain] = connect(s.zones.of(domain.Zone), s.values.of(domain.Value), 0)
	}
	full := s.domains[domain].residual > 0 // If the domain's last pod did not fit, these will not either.
	for s.domains[domain].residual += pods; !full; {
		s.searches++
		found := s.push(s.source, math.MaxInt64)
		s.assigned += found
		full = found == 0
	}
}

func (s *assignment) push(from *vertex, most int64) int64 {
	if from == s.sink {
		return most
	}
	from.searched = s.searches
	for _, e := range from.edges {
		if e.residual == 0 || e.to.searched == s.searches {
			continue
		}
		if found := s.push(e.to, min(most, e.residual)); found > 0 {
			e.residual, e.back.residual = e.residual-found, e.back.residual+found
			return found
		}
	}
	return 0
}

func (s *assignment) unassigned(domain shares.Domain) int64 { return s.domains[domain].residual }
