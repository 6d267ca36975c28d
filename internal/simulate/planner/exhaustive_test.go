package planner_test

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var clusters = flag.Int("clusters", 300, "how many random clusters each comparison with the exhaustive search takes")

// size is CPUs, GPUs and a host port. The model adds these up itself, so that it shares no fault with the planner.
type size [3]int

func (s size) plus(other size, sign int) size {
	return size{s[0] + sign*other[0], s[1] + sign*other[1], s[2] + sign*other[2]}
}

func (s size) holds(other size) bool { return s[0] >= other[0] && s[1] >= other[1] && s[2] >= other[2] }

func (s size) option() sample.Option {
	requests := asks(fmt.Sprint("cpu=", s[0]), fmt.Sprint("gpu=", s[1]))
	if s[2] > 0 {
		return sample.All(requests, hostPort)
	}
	return requests
}

type modelMember struct {
	size
	// zone, if set, is the only one that it may use.
	zone string
}

type modelNode struct {
	name string
	// free is its room now, and emptied that without the pods of lower priority.
	free, emptied size
}

// puzzle is a small cluster, and a gang that needs all of its members.
type puzzle struct {
	nodes   []modelNode
	lower   map[string]size
	members []modelMember
}

func newPuzzle(w *world, r sample.Random, gang sample.Option) *puzzle {
	p := &puzzle{lower: map[string]size{}}
	for i := range 3 + r.IntN(4) {
		all := size{2 + r.IntN(7), r.IntN(3), 1}
		node := modelNode{fmt.Sprint(r.Text("a", "b"), ".", r.Text("r1", "r2"), ".", i), all, all}
		w.node(node.name, fmt.Sprint("cpu=", all[0]), fmt.Sprint("gpu=", all[1]))
		for range r.IntN(3) {
			if taken, priority := (size{1 + r.IntN(3), r.IntN(2), r.IntN(6) / 5}), int32(r.IntN(3)*50); node.free.holds(taken) {
				pod := w.runs("", node.name, taken.option(), sample.Priority(priority))
				if node.free = node.free.plus(taken, -1); priority < 100 {
					p.lower[pod.Name] = taken
				} else {
					node.emptied = node.emptied.plus(taken, -1)
				}
			}
		}
		p.nodes = append(p.nodes, node)
	}
	for range 1 + r.IntN(3) {
		m := modelMember{size: size{1 + r.IntN(4), r.IntN(4) / 3, r.IntN(6) / 5}}
		options := sample.All(gang, m.option())
		if r.OneIn(6) {
			m.zone = r.Text("a", "b")
			options = sample.All(options, sample.RequireZones(m.zone))
		}
		count := 1 + r.IntN(3)
		w.gang(count, options)
		p.members = append(p.members, slices.Repeat([]modelMember{m}, count)...)
	}
	return p
}

func (m modelMember) fits(node modelNode) bool {
	return node.free.holds(m.size) && (m.zone == "" || m.zone == zoneOf(node.name))
}

// solver reports whether members fit on nodes, which it may change.
type solver func([]modelMember, []modelNode) bool

func exhaustively(members []modelMember, nodes []modelNode) bool {
	if len(members) == 0 {
		return true
	}
	for i, node := range nodes {
		if members[0].fits(node) {
			if nodes[i].free = node.free.plus(members[0].size, -1); exhaustively(members[1:], nodes) {
				return true
			}
			nodes[i] = node
		}
	}
	return false
}

// largestOnTightest measures a member, and what a node has left of that member's resources, in parts of the whole gang's requests.
func largestOnTightest(members []modelMember, nodes []modelNode) bool {
	var total size
	for _, m := range members {
		total = total.plus(m.size, 1)
	}
	measure := func(m modelMember, s size) (parts float64) {
		for i := range 2 {
			if m.size[i] > 0 {
				parts += float64(s[i]) / float64(total[i])
			}
		}
		return parts
	}
	for _, m := range slices.SortedFunc(slices.Values(members), func(a, b modelMember) int {
		return cmp.Or(cmp.Compare(measure(b, b.size), measure(a, a.size)), cmp.Compare(slices.Index(members, a), slices.Index(members, b)))
	}) {
		slices.SortFunc(nodes, func(a, b modelNode) int {
			return cmp.Or(cmp.Compare(measure(m, a.free), measure(m, b.free)), cmp.Compare(a.name, b.name))
		})
		at := slices.IndexFunc(nodes, m.fits)
		if at < 0 {
			return false
		}
		nodes[at].free = nodes[at].free.plus(m.size, -1)
	}
	return true
}

// yields reports whether solve finds the gang a place within one domain.
func (p *puzzle) yields(solve solver, domainOf func(node string) string, evicting bool) bool {
	domains := map[string][]modelNode{}
	for _, node := range p.nodes {
		if evicting {
			node.free = node.emptied
		}
		domains[domainOf(node.name)] = append(domains[domainOf(node.name)], node)
	}
	for _, nodes := range domains {
		if solve(p.members, nodes) {
			return true
		}
	}
	return false
}

// admits reports whether every member fits on its assigned node once the victims have gone.
func (p *puzzle) admits(w *world, assignments []planner.Assignment, victims []*v1.Pod) bool {
	nodes := map[string]*modelNode{}
	for _, node := range p.nodes {
		nodes[node.name] = &node
	}
	for _, victim := range victims {
		nodes[victim.Spec.NodeName].free = nodes[victim.Spec.NodeName].free.plus(p.lower[victim.Name], 1)
	}
	for _, assignment := range assignments {
		m := p.members[slices.IndexFunc(w.members, func(pod *v1.Pod) bool { return pod.UID == assignment.Pod.UID })]
		if !m.fits(*nodes[assignment.Node]) {
			return false
		}
		nodes[assignment.Node].free = nodes[assignment.Node].free.plus(m.size, -1)
	}
	return len(assignments) == len(p.members)
}

func within(domainOf func(string) string, plan *planner.Plan) bool {
	return !slices.ContainsFunc(plan.Assignments, func(assignment planner.Assignment) bool {
		return domainOf(assignment.Node) != domainOf(plan.Assignments[0].Node)
	})
}

// tally counts the gangs that fit. The planner has missed some, and found a worse plan than there is for others.
type tally struct{ fit, hard, missed, wider, evictedNeedlessly, spareVictim int }

func (n *tally) compare(w *world, seed int, packs, preempts bool) {
	gang, domainOf := sample.All(), func(string) string { return "" }
	if packs {
		gang, domainOf = inRackOrInZone, zoneOf
	}
	if preempts {
		gang = sample.All(gang, urgent)
	}
	p := newPuzzle(w, sample.NewRandom(seed), gang)
	plan, easy := w.plan().Plan, p.yields(largestOnTightest, domainOf, false) || p.yields(largestOnTightest, domainOf, preempts)
	if p.yields(exhaustively, domainOf, preempts) {
		n.fit++
		count(&n.hard, !easy)
		count(&n.missed, plan == nil)
	}
	if plan == nil {
		if easy {
			w.Errorf("seed %d: no plan, though the largest fit on the tightest nodes: %+v", seed, p)
		}
		return
	}
	if !p.admits(w, plan.Assignments, plan.Victims) || !within(domainOf, plan) {
		w.Errorf("seed %d: the plan is invalid: %+v", seed, p)
	}
	evicts := len(plan.Victims) > 0
	widens := packs && !within(rackOf, plan)
	if evicts && p.yields(largestOnTightest, domainOf, false) || widens && p.yields(largestOnTightest, rackOf, evicts) {
		w.Errorf("seed %d: the plan evicts or widens, though the largest fit on the tightest nodes without that: %+v", seed, p)
	}
	count(&n.wider, widens && p.yields(exhaustively, rackOf, evicts))
	count(&n.evictedNeedlessly, evicts && p.yields(exhaustively, domainOf, false))
	count(&n.spareVictim, slices.ContainsFunc(plan.Victims, func(spared *v1.Pod) bool {
		return p.admits(w, plan.Assignments, slices.DeleteFunc(slices.Clone(plan.Victims), func(victim *v1.Pod) bool { return victim == spared }))
	}))
}

func count(counter *int, happened bool) {
	if happened {
		*counter++
	}
}

func TestAgainstAnExhaustiveSearch(t *testing.T) {
	t.Parallel()
	s := plugintest.New(t, "")
	for mode, name := range []string{"free room", "pack-by", "preemption", "pack-by and preemption"} {
		t.Run(name, func(t *testing.T) {
			var n tally
			for seed := range *clusters {
				w := newWorld(t, s)
				n.compare(w, 4*seed+mode, mode%2 == 1, mode >= 2)
				w.empty()
			}
			t.Logf("%d of %d gangs fit, %d of them not with the largest on the tightest nodes. Missed: %d. In a wider domain than need be: %d. Evicted though there was room: %d. With a victim too many: %d.",
				n.fit, *clusters, n.hard, n.missed, n.wider, n.evictedNeedlessly, n.spareVictim)
			if n.fit < *clusters/4 || n.missed+n.wider+n.evictedNeedlessly > n.fit/100 || n.spareVictim > 0 {
				t.Error("want a quarter to fit, at most 1% of those missed or planned worse, and no victim too many")
			}
		})
	}
}
