package gangs

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// await has a gang planned, beyond its share of the planner's time if need be. The pods are woken when it has seen their room, or an offer lapses.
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

// setAside has a pod wait for the last of some gangs.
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

func (m *machine) answer(g *gang) {
	m.effects.wake = slices.AppendSeq(m.effects.wake, maps.Values(m.awaited[g]))
	delete(m.awaited, g)
}

func (m *machine) callAllAside() {
	for _, pods := range m.awaited {
		m.effects.wake = slices.AppendSeq(m.effects.wake, maps.Values(pods))
		clear(pods)
	}
}

// tendAwaited has gangs planned in rounds while the planner is behind. In a cluster that keeps changing, the first in rank
// would otherwise be planned again and again, and the last never. Each round excuses the awaited ones from their share.
func (m *machine) tendAwaited() {
	if len(m.awaited) == 0 {
		return
	}
	first := m.first()
	roundIsOver := first == nil || m.isRuledOut(first)
	if roundIsOver {
		m.round++
	}
	for g := range m.awaited {
		if m.stopping || !g.seeksRoom(m.clock.Now()) && !g.takesSupply() {
			m.answer(g)
		} else if roundIsOver || len(g.fit.nodes) > 0 {
			g.excused = true
		}
	}
}

func (m *machine) hasHadItsTurn(g *gang) bool { return g.nextRound > m.round && m.isBehind() }

// isBehind reports whether gangs have been awaited for more than a moment. Until then only their rank counts.
func (m *machine) isBehind() bool {
	return len(m.awaited) > 0 && m.clock.Since(m.awaitedSince) >= moment
}
