package gangs

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Room that comes free is on offer to each waiting gang until that gang has been planned with it, or ruled out by its counts.
// Meanwhile the pods and gangs that come later keep off its node: gangs for up to longestOffer, and pods for a moment.
// Only the nodes of a gang's fit are kept from pods for that long too.

// longestOffer keeps a plan that hangs from leaving room idle.
const longestOffer = 10 * time.Second

// freedRoom numbers the events that have made room on a node.
type freedRoom struct {
	count int
	// lastOn leaves out those that every gang has seen.
	lastOn map[string]freeing
	// kept has the nodes of every gang's fit, and maybe some more.
	kept sets.Set[string]
	// asOf is when the running cycle began to look for room. No offer lapses under it, or it would overtake the pods that wait.
	asOf time.Time
}

type freeing struct {
	count int
	at    time.Time
	// counted leaves out volumes and devices, which no Shortage counts.
	counted int
	// ended is set once a pod has waited enough for the node.
	ended bool
}

// lastFreed returns the count of a node's last event, or 0 if that came before a given time.
func (m *machine) lastFreed(node string, since time.Time) int {
	if last, found := m.freed.lastOn[node]; found && last.at.After(since) {
		return last.count
	}
	return 0
}

// freedForPods is lastFreed for the running cycle.
func (m *machine) freedForPods(node string) int {
	if m.freed.lastOn[node].ended {
		return 0
	}
	return m.lastFreed(node, m.freed.asOf.Add(-moment))
}

// endForPods has a node's offer lapse early. It reports whether that still stood.
func (m *machine) endForPods(node string) bool {
	if m.freedForPods(node) == 0 {
		return false
	}
	last := m.freed.lastOn[node]
	last.ended = true
	m.freed.lastOn[node] = last
	m.callAllAside()
	return true
}

// lapseOffers starts a cycle's look for room. If an offer has lapsed since the last one's, the pods that wait are called first.
func (m *machine) lapseOffers() {
	before, now := m.freed.asOf, m.clock.Now()
	if m.freed.asOf = now; len(m.awaited) == 0 {
		return
	}
	ends := func(at time.Time) bool { return at.After(before) && !at.After(now) }
	lapsed := false
	for _, last := range m.freed.lastOn {
		lapsed = lapsed || ends(last.at.Add(moment))
	}
	for g := range m.awaited {
		lapsed = lapsed || ends(g.fit.until)
	}
	if lapsed {
		m.callAllAside()
	}
}

func (m *machine) roomFreed(node string) { m.offer(node, m.freed.count+1) }

func (m *machine) supplyFreed(node string) { m.offer(node, m.freed.lastOn[node].counted) }

func (m *machine) offer(node string, counted int) {
	for g := range m.active {
		if g.phase != gathering && node != "" {
			m.freed.count++
			m.freed.lastOn[node] = freeing{count: m.freed.count, at: m.clock.Now(), counted: counted}
			return
		}
	}
}

func (m *machine) forgetSeenRoom() {
	seen, keeps := m.freed.count, false
	for g := range m.active {
		if g.phase != gathering {
			seen, keeps = min(seen, g.seen), keeps || len(g.fit.nodes) > 0
		}
	}
	if !keeps {
		clear(m.freed.kept)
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

// takesSupply is true while members are on their way to volumes or devices. Only their own cycles reserve those.
func (g *gang) takesSupply() bool { return g.phase == seating && g.plan.UsesClaims }

// takingSupplyBefore returns the gangs that a later user of volumes or devices has to let finish, whatever its node.
func (m *machine) takingSupplyBefore(own rank) (gangs []*gang) {
	for g := range m.active {
		if g.takesSupply() && g.rank().before(own) {
			gangs = append(gangs, g)
		}
	}
	return gangs
}

// isNewTo reports whether later gangs have to leave a node to g.
func (m *machine) isNewTo(g *gang, node string) bool {
	now := m.clock.Now()
	return m.lastFreed(node, now.Add(-longestOffer)) > g.seen || g.fit.at(now).Has(node)
}

// endOffer follows a gang that has had its chance at the room which a plan saw.
func (m *machine) endOffer(j *job) {
	j.gang.seen = j.freed
	m.forgetSeenRoom()
	m.answer(j.gang)
}
