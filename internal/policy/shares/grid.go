package shares

// grid numbers the domains that have pods, so that a walk along thousands of pods looks up no names.
type grid struct {
	Shares
	places   []*place
	byDomain map[Domain]*place
	// zoneSlots and valueSlots are positions in a row.
	zoneSlots, valueSlots map[string]int
	slots                 int
}

// place is a domain in a grid.
type place struct {
	Domain
	zone, value               share
	slot, zoneSlot, valueSlot int
}

// row counts pods by domain, zone and value. It has a grid's slots.
type row []int32

func newGrid(s Shares) *grid {
	return &grid{Shares: s, byDomain: map[Domain]*place{}, zoneSlots: map[string]int{}, valueSlots: map[string]int{}}
}

func (g *grid) place(domain Domain) *place {
	if p := g.byDomain[domain]; p != nil {
		return p
	}
	p := &place{Domain: domain, zone: g.Zones.byName[domain.Zone], value: g.Values.byName[domain.Value], slot: g.slots}
	g.slots++
	p.zoneSlot, p.valueSlot = g.slotIn(g.zoneSlots, domain.Zone), g.slotIn(g.valueSlots, domain.Value)
	g.places, g.byDomain[domain] = append(g.places, p), p
	return p
}

func (g *grid) slotIn(slots map[string]int, name string) int {
	if _, found := slots[name]; !found {
		slots[name] = g.slots
		g.slots++
	}
	return slots[name]
}

func (r row) add(p *place, pods int32) {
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

func (g *grid) needOf(p *place, r row) need {
	return g.need(p.zone, p.value, counts{int64(r[p.slot]), int64(r[p.zoneSlot]), int64(r[p.valueSlot])})
}
