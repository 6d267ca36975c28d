package shares

// grid gives each domain, zone and value an index into a row, so that a loop over thousands of pods needs no map look-ups.
type grid struct {
	Shares
	gridDomains           []*gridDomain
	byDomain              map[Domain]*gridDomain
	zoneSlots, valueSlots map[string]int
	slots                 int
}

// gridDomain is a domain with its shares, and with the indexes in a row of itself, its zone and its value.
type gridDomain struct {
	Domain
	zone, value               share
	slot, zoneSlot, valueSlot int
}

// row counts pods by domain, zone and value, at the indexes that a grid gives.
type row []int32

func newGrid(s Shares) *grid {
	return &grid{Shares: s, byDomain: map[Domain]*gridDomain{}, zoneSlots: map[string]int{}, valueSlots: map[string]int{}}
}

func (g *grid) gridDomain(domain Domain) *gridDomain {
	if p := g.byDomain[domain]; p != nil {
		return p
	}
	p := &gridDomain{Domain: domain, zone: g.Zones.byName[domain.Zone], value: g.Values.byName[domain.Value], slot: g.slots}
	g.slots++
	p.zoneSlot, p.valueSlot = g.slotIn(g.zoneSlots, domain.Zone), g.slotIn(g.valueSlots, domain.Value)
	g.gridDomains, g.byDomain[domain] = append(g.gridDomains, p), p
	return p
}

func (g *grid) slotIn(slots map[string]int, name string) int {
	if _, found := slots[name]; !found {
		slots[name] = g.slots
		g.slots++
	}
	return slots[name]
}

func (r row) add(p *gridDomain, pods int32) {
	r[p.slot] += pods
	r[p.zoneSlot] += pods
	r[p.valueSlot] += pods
}

func (r row) hash() (sum uint64) {
	for _, pods := range r {
		sum = mix(sum + uint64(pods) + 1)
	}
	return sum
}

func (g *grid) needOf(p *gridDomain, r row) need {
	return g.need(p.zone, p.value, int64(r[p.slot]), int64(r[p.zoneSlot]), int64(r[p.valueSlot]))
}
