package planner

import (
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// mostStocked bounds the nodes that a Shortage remembers, beyond one for each member.
const mostStocked = 1024

// Shortage is the counts that rule a gang out in every domain. Following them costs a look at each node that gains room,
// where a plan costs passes over the cluster. Held room counts as free, so it errs on the gang's side.
type Shortage struct {
	kinds []stockedKind
	// goal leaves out the members of the kinds that are not counted.
	goal     int
	on       basis
	priority int32
	// telling is set if enough room by these counts makes a plan, unless it is held, or other pods or an extender object.
	telling bool

	// A domain is the nodes that agree in the first widest labels.
	labels []scope.Label
	widest int
	// required is how many of those a node must have.
	required int
	// joined is set if the gang has to stay in the domains that stocks has from the start.
	joined bool
	stocks map[string]*stock
	// spare is how many more nodes it may remember.
	spare int
}

type stockedKind struct {
	counter
	members int
	open    scope.Scope
}

// roomByKind is in members.
type roomByKind [countedKinds]int

// stock is one domain's room. It may be too high, since nobody tells it of the pods that come.
type stock struct {
	nodes map[string]roomByKind
	sum   roomByKind
	// plenty marks the kinds for which there are more nodes than it remembers.
	plenty [countedKinds]bool
}

// shortage returns nil unless the counts rule the gang out.
func (r *run) shortage(ctx context.Context) *Shortage {
	g := r.loosest
	s := &Shortage{
		goal: r.need, priority: r.priority, labels: g.labels, widest: g.widest, required: g.required, stocks: map[string]*stock{}, spare: mostStocked + len(r.members),
		telling: r.isUniform() && len(r.Spec.MinResources) == 0 && (!r.preempts || !r.Spares && r.need == r.evictFor),
	}
	if r.preempts {
		s.on = emptied
	}
	for i, k := range r.kinds {
		if i >= countedKinds {
			s.goal -= k.count
			continue
		}
		s.kinds = append(s.kinds, stockedKind{*r.counterOf(ctx, k), k.count, k.route.Open})
		s.kinds[i].remembered = nil // That is the Planner's.
	}
	if widest, joins := g.widestLevel(); joins && widest.depth == g.widest && len(r.regions) == 1 {
		for _, d := range widest.domains() {
			s.stockOf(d.nodes[0])
		}
		s.joined = true
	}
	for place, node := range r.sim.Nodes() {
		var has roomByKind
		for i := range s.kinds {
			has[i] = r.roomUnheld(ctx, r.kinds[i], place, s.on)
		}
		if s.goal <= 0 || s.mayHold(s.note(node.Node(), has)) || s.spare < 0 || place%nodesBetweenChecks == 0 && r.sim.GiveWay(ctx) != nil {
			return nil
		}
	}
	return s
}

// stockOf returns nil for a node that is in no domain which the gang may take.
func (s *Shortage) stockOf(node *v1.Node) *stock {
	var values strings.Builder
	for depth, label := range s.labels[:s.widest] {
		value := label.Of(node)
		// Nodes that lack a wider label may still make up a narrower domain.
		if value == "" && (depth < s.required || depth == len(s.labels)-1) {
			return nil
		}
		values.WriteString(value + "\n")
	}
	key := values.String()
	if s.stocks[key] == nil && !s.joined {
		s.stocks[key] = &stock{nodes: map[string]roomByKind{}}
	}
	return s.stocks[key]
}

// note returns the stock of a node that has room, or else nil.
func (s *Shortage) note(node *v1.Node, has roomByKind) *stock {
	if has == (roomByKind{}) {
		return nil
	}
	st := s.stockOf(node)
	if st == nil {
		return nil
	}
	_, needed := st.nodes[node.Name]
	for i, k := range s.kinds {
		needed = needed || has[i] > 0 && st.sum[i] < k.members && !st.plenty[i]
	}
	if needed {
		s.set(st, node.Name, has)
		return st
	}
	for i := range s.kinds {
		st.plenty[i] = st.plenty[i] || has[i] > 0
	}
	return st
}

func (s *Shortage) set(st *stock, node string, has roomByKind) {
	for i, had := range st.nodes[node] {
		st.sum[i] += has[i] - had
	}
	s.spare += len(st.nodes)
	if st.nodes[node] = has; has == (roomByKind{}) {
		delete(st.nodes, node)
	}
	s.spare -= len(st.nodes)
}

func (s *Shortage) mayHold(st *stock) bool {
	if st == nil {
		return false
	}
	members := 0
	for i, k := range s.kinds {
		if st.plenty[i] {
			members += k.members
		} else {
			members += min(st.sum[i], k.members)
		}
	}
	return members >= s.goal
}

// Lasts reports whether the gang is still ruled out, now that some nodes have gained room. If not, the Shortage is used up,
// and fitsOn may name the nodes on which a plan will nearly always seat it. It serves one goroutine at a time.
func (s *Shortage) Lasts(ctx context.Context, now *Census, gained []string) (lasts bool, fitsOn []string) {
	for _, name := range gained {
		st := s.note(s.count(ctx, now, name))
		if !s.mayHold(st) {
			continue
		}
		for other := range st.nodes {
			node, has := s.count(ctx, now, other)
			if node != nil && s.stockOf(node) != st {
				has = roomByKind{}
			}
			s.set(st, other, has)
		}
		if !s.mayHold(st) {
			continue
		}
		if s.telling {
			fitsOn = slices.Sorted(maps.Keys(st.nodes))
		}
		return false, fitsOn
	}
	return s.spare >= 0, nil
}

// count returns nil for a node that has gone.
func (s *Shortage) count(ctx context.Context, now *Census, name string) (_ *v1.Node, has roomByKind) {
	node := now.node(name)
	if node == nil {
		return nil, has
	}
	for i := range s.kinds {
		if k := &s.kinds[i]; k.open.Contains(node.Node()) {
			has[i] = now.count(k.key, name, s.on, func() int { return k.count(ctx, node, podsBelow(s.priority, node, s.on), nil) })
		}
	}
	return node.Node(), has
}
