package planner

import (
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// maxTracked bounds the nodes that a Shortage tracks, beyond one for each member.
const maxTracked = 1024

// Shortage holds the counts that rule a gang out in every domain. Updating them costs a look at each node that gains room,
// while a new plan costs passes over the cluster. Reserved room counts as free, so a Shortage never rules out a gang that fits.
type Shortage struct {
	kinds []trackedKind
	// goal is how many members must fit, less those of the kinds that are not counted.
	goal     int
	on       basis
	priority int32
	// conclusive is set if enough room by these counts means a plan, unless that room is reserved, or other pods' rules or an extender refuse.
	conclusive bool

	// A domain is the nodes that have the same values of labels[:widest].
	labels []scope.Label
	widest int
	// required is how many of the labels, from the first, a node must have.
	required int
	// joined is set if the gang must stay with its bound members. rooms then gets no further domains.
	joined bool
	rooms  map[string]*domainRoom
	// spare is how many more nodes may be tracked.
	spare int
}

type trackedKind struct {
	counter
	members int
	open    scope.Scope
}

// roomByKind is how many members of each kind fit.
type roomByKind [countedKinds]int

// domainRoom is one domain's room. It may be too high, since it is not told when pods take room.
type domainRoom struct {
	nodes map[string]roomByKind
	sum   roomByKind
	// plenty marks the kinds that also have room on nodes which are not tracked.
	plenty [countedKinds]bool
}

// shortage returns nil unless the counts rule the gang out.
func (r *run) shortage(ctx context.Context) *Shortage {
	g := r.loosest
	s := &Shortage{
		goal: r.need, priority: r.priority, labels: g.labels, widest: g.widest, required: g.required, rooms: map[string]*domainRoom{}, spare: maxTracked + len(r.members),
		conclusive: r.isUniform() && len(r.Spec.MinResources) == 0 && (!r.preempts || !r.Spares && r.need == r.evictFor),
	}
	if r.preempts {
		s.on = emptied
	}
	for i, k := range r.kinds {
		if i >= countedKinds {
			s.goal -= k.count
			continue
		}
		s.kinds = append(s.kinds, trackedKind{*r.counterOf(ctx, k), k.count, k.route.Open})
		s.kinds[i].remembered = nil // The cache belongs to the Planner, which may use it on another goroutine.
	}
	if widest, joins := g.widestLevel(); joins && widest.depth == g.widest && len(r.hierarchies) == 1 {
		for _, d := range widest.domains() {
			s.roomOf(d.nodes[0])
		}
		s.joined = true
	}
	for index, node := range r.sim.Nodes() {
		var has roomByKind
		for i := range s.kinds {
			has[i] = r.roomIgnoringNominees(ctx, r.kinds[i], index, s.on)
		}
		if s.goal <= 0 || s.mayFit(s.note(node.Node(), has)) || s.spare < 0 || index%nodesBetweenChecks == 0 && r.sim.Yield(ctx) != nil {
			return nil
		}
	}
	return s
}

// roomOf returns the entry of the node's domain, or nil if the node is in no domain that the gang may use.
func (s *Shortage) roomOf(node *v1.Node) *domainRoom {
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
	if s.rooms[key] == nil && !s.joined {
		s.rooms[key] = &domainRoom{nodes: map[string]roomByKind{}}
	}
	return s.rooms[key]
}

// note records a node's room, and returns its domain's entry. It returns nil if the node has no room, or no such entry.
func (s *Shortage) note(node *v1.Node, has roomByKind) *domainRoom {
	if has == (roomByKind{}) {
		return nil
	}
	room := s.roomOf(node)
	if room == nil {
		return nil
	}
	_, needed := room.nodes[node.Name]
	for i, k := range s.kinds {
		needed = needed || has[i] > 0 && room.sum[i] < k.members && !room.plenty[i]
	}
	if needed {
		s.set(room, node.Name, has)
		return room
	}
	for i := range s.kinds {
		room.plenty[i] = room.plenty[i] || has[i] > 0
	}
	return room
}

func (s *Shortage) set(room *domainRoom, node string, has roomByKind) {
	for i, had := range room.nodes[node] {
		room.sum[i] += has[i] - had
	}
	s.spare += len(room.nodes)
	if room.nodes[node] = has; has == (roomByKind{}) {
		delete(room.nodes, node)
	}
	s.spare -= len(room.nodes)
}

func (s *Shortage) mayFit(room *domainRoom) bool {
	if room == nil {
		return false
	}
	members := 0
	for i, k := range s.kinds {
		if room.plenty[i] {
			members += k.members
		} else {
			members += min(room.sum[i], k.members)
		}
	}
	return members >= s.goal
}

// Lasts reports whether the gang is still ruled out after the nodes in gained have gained room. If not, the Shortage must be dropped,
// and fitsOn may name nodes on which a plan will nearly always succeed. Only one goroutine may call it at a time.
func (s *Shortage) Lasts(ctx context.Context, now *Census, gained []string) (lasts bool, fitsOn []string) {
	for _, name := range gained {
		room := s.note(s.count(ctx, now, name))
		if !s.mayFit(room) {
			continue
		}
		for other := range room.nodes {
			node, has := s.count(ctx, now, other)
			if node != nil && s.roomOf(node) != room {
				has = roomByKind{}
			}
			s.set(room, other, has)
		}
		if !s.mayFit(room) {
			continue
		}
		if s.conclusive {
			fitsOn = slices.Sorted(maps.Keys(room.nodes))
		}
		return false, fitsOn
	}
	return s.spare >= 0, nil
}

// count returns a node and its room, or nil if the node was deleted.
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
