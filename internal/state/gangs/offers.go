package gangs

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Room that comes free is on offer to each waiting gang until that gang has been planned with it. Meanwhile
// the pods and gangs that come later keep off its node. So their order holds under a slow planner too.

// freedRoom numbers the events that have made room on a node.
type freedRoom struct {
	count int
	// lastOn leaves out those that every gang has seen.
	lastOn map[string]freeing
}

type freeing struct {
	count int
	at    time.Time
}

// lastFreed returns the count of a node's last event. It is 0 once that has lapsed, so that a plan which hangs leaves no room idle.
func (m *machine) lastFreed(node string) int {
	if last, found := m.freed.lastOn[node]; found && m.clock.Since(last.at) < upstream.LongestAside {
		return last.count
	}
	return 0
}

func (m *machine) roomFreed(node string) {
	for g := range m.active {
		if g.phase != gathering && node != "" {
			m.freed.count++
			m.freed.lastOn[node] = freeing{m.freed.count, m.clock.Now()}
			return
		}
	}
}

func (m *machine) forgetSeenRoom() {
	seen := m.freed.count
	for g := range m.active {
		if g.phase != gathering {
			seen = min(seen, g.seen)
		}
	}
	maps.DeleteFunc(m.freed.lastOn, func(_ string, last freeing) bool { return last.count <= seen })
}

// seeksRoom is false for a gang that has all it needs in hand, or that rests after a failure.
func (g *gang) seeksRoom(now time.Time) bool {
	if g.phase == seating {
		return len(g.plan.Seats) < g.lacking()
	}
	return g.isPlanned() && !now.Before(g.rests)
}

// offeredBefore returns the gangs that come before a rank, and have not seen all the room that has come free.
func (m *machine) offeredBefore(own rank) (gangs []*gang) {
	now := m.clock.Now()
	for g := range m.active {
		if g.seen < m.freed.count && g.seeksRoom(now) && g.rank().before(own) && !m.stopping {
			gangs = append(gangs, g)
		}
	}
	return gangs
}

func (m *machine) isNewTo(g *gang, node string) bool { return m.lastFreed(node) > g.seen }

// await has a gang planned, beyond its share of the planner's time if need be. The pods are woken after that.
func (m *machine) await(g *gang, pods ...*v1.Pod) {
	m.makeDue(g)
	if len(m.awaited) == 0 {
		m.awaitedSince = m.clock.Now()
	}
	if m.awaited[g] == nil {
		m.awaited[g] = map[types.UID]*v1.Pod{}
	}
	for _, pod := range pods {
		m.awaited[g][pod.UID] = pod
	}
}

// setAside has a pod woken after the next plan of the last of some gangs.
func (m *machine) setAside(pod *v1.Pod, gangs []*gang) {
	if len(gangs) == 0 {
		m.effects.wake = append(m.effects.wake, pod)
		return
	}
	for _, g := range gangs {
		m.await(g)
	}
	m.await(slices.MaxFunc(gangs, func(a, b *gang) int { return a.rank().compare(b.rank()) }), pod)
}

// endOffer follows a gang that has had its chance at the room which a plan saw.
func (m *machine) endOffer(j *job) {
	j.gang.seen = j.freed
	m.forgetSeenRoom()
	m.answer(j.gang)
}

func (m *machine) answer(g *gang) {
	m.effects.wake = slices.AppendSeq(m.effects.wake, maps.Values(m.awaited[g]))
	delete(m.awaited, g)
}

// tendAwaited has gangs planned in rounds while the planner is behind. In a cluster that keeps changing, the first in rank
// would otherwise be planned again and again, and the last never. Each round excuses the awaited ones from their share.
func (m *machine) tendAwaited() {
	if len(m.awaited) == 0 {
		return
	}
	roundIsOver := m.first() == nil
	if roundIsOver {
		m.round++
	}
	for g := range m.awaited {
		if m.stopping || !g.seeksRoom(m.clock.Now()) {
			m.answer(g)
		} else if roundIsOver {
			g.excused = true
		}
	}
}

func (m *machine) hasHadItsTurn(g *gang) bool { return g.nextRound > m.round && m.isBehind() }

// isBehind reports whether gangs have been awaited for more than a moment. Until then only their rank counts.
func (m *machine) isBehind() bool {
	return len(m.awaited) > 0 && m.clock.Since(m.awaitedSince) >= moment
}
