package gangs

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

var seeds = flag.Int("seeds", 200, "how many random histories the model test plays")

// checkPlanIsComplete holds at each eviction: the plan's members are there, and are as many as the gang needs.
func (w *world) checkPlanIsComplete(e *evicter) {
	members, placed, lacking := w.census(e.gang.Name)
	seats, group := e.plan.outcome.Plan.Assignments, w.groups[e.gang.Name]
	if group.missing || group.minMember != e.plan.minMember || placed == 0 && len(seats) < lacking ||
		slices.ContainsFunc(seats, func(seat planner.Assignment) bool { return !slices.Contains(members, w.pod(seat.Pod.UID)) }) {
		w.fail("%s evicts for a plan that is no longer complete", e.gang)
	}
	for _, seat := range seats {
		if w.reserved[seat.Pod.UID] != seat.Node {
			w.fail("%s evicts for room that is not held for %s", e.gang, seat.Pod.Name)
		}
	}
}

func (w *world) checkNothingReserved(gang string) {
	for _, p := range w.pods {
		if p.gang == gang && (w.reserved[p.api.UID] != "" || p.stage == atPermit) {
			w.fail("%s keeps room for a gang that does not fit", p.api.Name)
		}
	}
}

// checkCounts holds after every event.
func (w *world) checkCounts() {
	m, held, members := w.machine, 0, 0
	for _, g := range m.gangs {
		var counts [bound + 1]int
		for _, mem := range g.members {
			counts[mem.status]++
		}
		held, members = held+len(g.reserved)+len(g.vacancies), members+len(g.members)
		switch {
		case counts != g.counts || m.active.Has(g) == (g.phase == running && len(g.vacancies) == 0):
			w.fail("the counts of %s are wrong", g.name)
		case len(g.reserved) > 0 && (g.phase == gathering || g.phase == running), g.counts[assigned] > 0 && g.phase != assigning:
			w.fail("%s keeps room while it is %s", g.name, g.phase)
		case len(g.vacancies) > 0 && (g.placed() == 0 || len(g.vacancies) > g.lacking()):
			w.fail("%s keeps the room of members that it does not need", g.name)
		case g.eviction != nil && g.phase != evicting, g.deadline.IsZero() == (g.phase == evicting || g.phase == assigning):
			w.fail("the eviction or the deadline of %s does not go with the phase %s", g.name, g.phase)
		case g.backoffUntil.Sub(w.clock.Now()) > upstream.DefaultBackoff.Max:
			w.fail("%s backs off for longer than a pod", g.name)
		}
	}
	if held != len(w.reserved) || members != len(m.gangOf) {
		w.fail("%d reservations and %d members belong to no gang", len(w.reserved)-held, len(m.gangOf)-members)
	}
}

// checkAtRest holds once nothing fails any more and all waits are over.
func (w *world) checkAtRest() {
	for _, name := range w.gangNames() {
		w.checkNothingReserved(name)
		members, placed, lacking := w.census(name)
		for _, p := range members {
			if len(p.api.Status.Conditions) == 0 || p.api.Status.NominatedNodeName != "" {
				w.fail("%s waits with no reason, or with a nomination", p.api.Name)
			}
		}
		if len(members) == 0 || w.groups[name].missing || placed == 0 && len(members) < lacking {
			continue
		}
		request := planner.Request{Bound: make([]*v1.Pod, placed), Finished: w.groups[name].succeeded}
		request.Spec.MinMember = w.groups[name].minMember
		// Members beyond minMember are plain pods, which do not preempt here.
		if plan := w.plan(request, members).Plan; plan != nil && (len(plan.Victims) == 0 || lacking > 0 || members[0].packs) {
			w.fail("%s has %d members bound and waits, although there is room: %s", name, placed, assignmentsOf(plan.Assignments))
		}
	}
	for _, p := range w.where(func(p *modelPod) bool { return p.gang == "" && p.node() == "" }) {
		if w.roomFor(p.priority, func(*modelPod) bool { return false }).pack([]*modelPod{p}, 1) != nil {
			w.fail("%s waits, although there is room", p.api.Name)
		}
	}
	before := w.tally
	if w.runFor(time.Hour); w.tally != before {
		w.fail("an hour in which nothing changed took the costs from %+v to %+v", before, w.tally)
	}
	w.machine.clusterChanged(otherChange)
	w.runFor(time.Hour) // A reason may be out of date: a pod that comes has no gang planned.
	before = w.tally
	for _, what := range []change{podCame, podWent, otherChange} {
		w.machine.clusterChanged(what)
		w.runFor(time.Minute)
	}
	if before.plans = w.plans; w.tally != before {
		w.fail("changes that made no room took the costs from %+v to %+v", before, w.tally)
	}
}

func (w *world) checkNothingIsLeft() {
	for len(w.pods) > 0 {
		w.remove(w.pods[w.random.IntN(len(w.pods))])
		w.carryOut()
	}
	w.runFor(time.Second)
	m := w.machine
	if left := len(m.gangs) + len(m.active) + len(m.gangOf) + len(m.planning) + len(m.binding) + len(m.dismissed) + len(w.reserved) + len(w.evicters); left > 0 || !m.tick().IsZero() {
		w.fail("with no pod left, there are holds %v, evictions %v and %+v", w.reserved, w.evicters, *m)
	}
}

func (w *world) randomShape(gang string) shape {
	r := w.random
	return shape{
		gang: gang, size: 1 + r.IntN(2), priority: r.Int32N(3), grace: []time.Duration{0, 2 * time.Second, 75 * time.Second}[r.IntN(3)],
		meek: r.OneIn(4), packs: r.OneIn(4), guarded: r.OneIn(10), stuck: r.OneIn(10),
	}
}

// disturb has something happen from outside.
func (w *world) disturb(gangs []shape) {
	r, of := w.random, gangs[w.random.IntN(len(gangs))]
	group := w.groups[of.gang]
	some := func(matches func(*modelPod) bool, action func(*modelPod)) {
		if pods := w.where(matches); len(pods) > 0 {
			action(pods[r.IntN(len(pods))])
		}
	}
	runs := func(p *modelPod) bool { return p.api.Spec.NodeName != "" && p.stage == inQueue && !p.ending() }
	switch n := r.IntN(20); {
	case n < 4 && len(w.pods) < 25:
		of.size, of.denied = 1+r.IntN(2), r.OneIn(15)
		w.create(1+r.IntN(group.minMember), of)
	case n < 6 && len(w.pods) < 25:
		w.create(1, w.randomShape(""))
	case n < 10:
		some(func(*modelPod) bool { return true }, w.remove)
	case n < 11:
		some(runs, w.terminate)
	case n < 12:
		some(func(p *modelPod) bool { return runs(p) && p.gang == of.gang }, func(p *modelPod) {
			w.remove(p)
			w.carryOut()
			group.succeeded++
			w.machine.recount(named(of.gang))
		})
	case n < 13:
		group.succeeded = 0
		w.note("%s has no succeeded pods", of.gang)
		w.machine.recount(named(of.gang))
	case n < 14:
		group.minMember, group.missing = 1+r.IntN(4), r.OneIn(4)
		w.note("%s is now %+v", of.gang, *group)
		w.machine.podGroupChanged(named(of.gang))
	case n < 15:
		some(func(p *modelPod) bool { return p.api.Spec.NodeName == "" }, func(p *modelPod) {
			w.note("%s is edited", p.api.Name)
			p.update(func(pod *v1.Pod) { pod.Generation++ })
			w.sync(p)
		})
	case n < 16:
		w.restart()
	case n < 17: // Everything stalls.
		w.clock.SetTime(w.clock.Now().Add(time.Duration(r.Int64N(int64(2 * timeout)))))
	default:
		w.runFor(time.Duration(r.Int64N(int64(20 * time.Second))))
	}
	w.carryOut()
}

func TestRandomHistories(t *testing.T) {
	var all tally
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, []int{2, 1 + seed%3, 3, 2}[:2+seed%5%3]...)
			w.create(w.random.IntN(10), shape{size: 1, priority: -1, grace: 5 * time.Second})
			w.runFor(time.Second)
			var gangs []shape
			for _, name := range []string{"a", "b", "c"} {
				gangs = append(gangs, w.randomShape(name))
				w.groups[name] = &modelGroup{minMember: 1 + w.random.IntN(4)}
			}
			w.flaky, w.slow = !w.random.OneIn(3), seed%2 == 1
			w.create(w.groups["a"].minMember+w.random.IntN(2), gangs[0])
			for range 10 + w.random.IntN(50) {
				w.disturb(gangs)
				for range w.random.IntN(16) {
					w.step()
				}
			}
			w.flaky = false
			for _, p := range w.pods {
				p.denied, p.guarded = false, false
			}
			w.runFor(time.Hour)
			w.checkAtRest()
			w.checkNothingIsLeft()
			all.evictions, all.plans = all.evictions+w.evictions, all.plans+w.plans
		})
	}
	t.Logf("%d plans, %d evictions", all.plans, all.evictions)
}

func (w *world) expect(gang string, running, evictions int) {
	w.t.Helper()
	if _, placed, _ := w.census(gang); placed != running || w.evictions != evictions {
		w.fail("%s has %d members bound after %d evictions, want %d after %d", gang, placed, w.evictions, running, evictions)
	}
}

// fill has a ReplicaSet take every free slot.
func (w *world) fill(of shape) {
	for _, slots := range w.roomFor(0, func(*modelPod) bool { return true }) {
		w.create(slots, of)
	}
	w.runFor(time.Second)
}

func TestStories(t *testing.T) {
	low, urgent := shape{size: 1, grace: 75 * time.Second}, shape{gang: "urgent", size: 1, priority: 10}
	for name, story := range map[string]func(*world){
		"a gang that can never fit evicts nobody": func(w *world) {
			w.fill(low)
			w.createGang(7, 7, urgent)
			w.runFor(time.Hour)
			w.expect("urgent", 0, 0)
		},
		"victims that outlast the time-out are evicted once": func(w *world) {
			w.fill(low)
			w.createGang(5, 5, urgent)
			w.runFor(low.grace)
			w.expect("urgent", 5, 5)
		},
		"the next leader waits for the same victims": func(w *world) {
			w.fill(low)
			w.createGang(5, 5, urgent)
			w.runFor(time.Minute)
			w.restart()
			w.runFor(low.grace - time.Minute)
			w.expect("urgent", 5, 5)
		},
		"a started gang evicts once, although its victims end one by one": func(w *world) {
			w.createGang(1, 1, urgent)
			w.runFor(time.Second)
			w.fill(low)
			for i, p := range w.where(func(p *modelPod) bool { return p.gang == "" }) {
				p.grace = time.Duration(1+i%2) * time.Second
			}
			w.groups["urgent"].minMember = 5
			w.create(4, urgent)
			w.runFor(2 * time.Second)
			w.expect("urgent", 5, 4)
		},
		"the next leader completes a gang before an older one starts": func(w *world) {
			w.createGang(7, 7, shape{gang: "older", size: 1})
			w.createGang(4, 4, shape{gang: "cut", size: 1})
			for len(w.where(func(p *modelPod) bool { return p.api.Spec.NodeName != "" })) == 0 {
				w.step()
			}
			w.groups["older"].minMember = 4
			w.restart()
			w.runFor(time.Second)
			w.expect("cut", 4, 0)
			w.expect("older", 0, 0)
		},
		"a Binding that fails for a while keeps its room from a plain pod": func(w *world) {
			w.createGang(6, 6, shape{gang: "g", size: 1})
			w.pods[0].denied = true
			w.runFor(time.Second)
			w.create(1, low)
			w.runFor(time.Second)
			w.pods[0].denied = false
			w.runFor(timeout)
			w.expect("g", 6, 0)
		},
		"a Binding that always fails gives its room up": func(w *world) {
			w.createGang(6, 6, shape{gang: "g", size: 1})
			w.pods[0].denied = true
			w.runFor(time.Second)
			w.create(1, low)
			if w.runFor(2 * timeout); w.pods[6].node() == "" {
				w.fail("the plain pod still waits")
			}
			w.pods[0].denied = false
		},
		"a member's place is kept for its replacement": func(w *world) {
			w.createGang(6, 6, shape{gang: "g", size: 1})
			w.runFor(time.Second)
			w.create(1, low)
			w.remove(w.pods[0])
			w.runFor(timeout - time.Second)
			w.create(1, shape{gang: "g", size: 1})
			w.runFor(time.Second)
			w.expect("g", 6, 0)
		},
		"freed room goes to the high gang that may not preempt": func(w *world) {
			w.fill(low)
			w.createGang(1, 1, shape{gang: "small", size: 2})
			w.createGang(2, 2, shape{gang: "high", size: 1, priority: 5, meek: true})
			w.create(2, low)
			w.runFor(time.Minute)
			for _, p := range w.where(func(p *modelPod) bool { return p.node() == "n1" }) {
				w.remove(p)
			}
			w.runFor(time.Second)
			w.expect("high", 2, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range 20 {
				w := newWorld(t, seed, 2, 2, 2)
				story(w)
				w.runFor(time.Hour)
				w.checkAtRest()
			}
		})
	}
}

// Pauses of 30 s that double up to 10 minutes leave time for 10 tries in an hour.
func TestAGangThatCannotUseItsRoomEvictsEverMoreRarely(t *testing.T) {
	const members, tries = 3, 10
	for name, denied := range map[string]int{"every Binding is denied": members, "one Binding is denied": 1} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0, 2, 2)
			w.fill(shape{size: 1})
			w.createGang(members, members-denied, shape{gang: "g", size: 1, priority: 10})
			w.create(denied, shape{gang: "g", size: 1, priority: 10, denied: true})
			if w.runFor(time.Hour); w.evictions <= members || w.evictions > members+(tries-1)*denied {
				w.fail("%d evictions in an hour", w.evictions)
			}
		})
	}
}
