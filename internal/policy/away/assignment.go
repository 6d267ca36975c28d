package away

import (
	"cmp"
	"math"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// assignment finds the most pods that can stay. Each pod must fit in its zone's share and in its value's share. Counting
// the two separately is not enough: a zone and a value can each have a pod too many, and no pod in common.
// So this is a maximum flow, from the zones' shares through the pods to the values' shares.
type assignment struct {
	source, sink *vertex
	zone, value  func(name string) *vertex
	domains      map[shares.Domain]*edge
	assigned     int64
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

// side builds one half of the graph: the edges between end, the source or sink, and the share of each zone or value.
// join adds one edge; outer is the vertex nearer to end. It returns a function that gives a name's vertex.
func side(weights shares.Weights, pods int64, end *vertex, join func(outer, inner *vertex, capacity int64) *edge) func(name string) *vertex {
	if len(weights.Names()) == 0 {
		return func(string) *vertex { return end }
	}
	byName, quota, spare := map[string]*vertex{}, weights.Quota(pods), &vertex{}
	for _, name := range weights.Names() {
		byName[name] = &vertex{}
		join(end, byName[name], quota.Sure[name])
	}
	join(end, spare, quota.Spare)
	for _, name := range quota.Tied {
		join(spare, byName[name], 1)
	}
	// Nothing leads to a name that has no share.
	return func(name string) *vertex { return cmp.Or(byName[name], &vertex{}) }
}

func newAssignment(s shares.Shares, pods int64) *assignment {
	a := &assignment{source: &vertex{}, sink: &vertex{}, domains: map[shares.Domain]*edge{}}
	a.zone = side(s.Zones, pods, a.source, connect)
	a.value = side(s.Values, pods, a.sink, func(outer, inner *vertex, capacity int64) *edge { return connect(inner, outer, capacity) })
	return a
}

// add adds a domain's pods, and assigns as many as it can. An assigned pod is displaced only if that lets two others be assigned.
func (s *assignment) add(domain shares.Domain, pods int64) {
	if s.domains[domain] == nil {
		s.domains[domain] = connect(s.zone(domain.Zone), s.value(domain.Value), 0)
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
