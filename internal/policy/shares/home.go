package shares

import (
	"cmp"
	"hash/fnv"
	"slices"
)

// Ties decide between domains that are equally short.
type Ties struct {
	// Seed names the workload, so that different ones begin in different zones.
	Seed string
	// Revisions are the workload's other revisions, in a rollout.
	Revisions []Revision
}

// Revision is one ReplicaSet of a Deployment.
type Revision struct {
	Tally *Tally
	Order *Order
}

// bid is a domain with all that decides its rank.
type bid struct {
	Domain
	need
	// rollout is the zone's claim over all revisions together.
	rollout claim
	// outlasted is how many pods another revision removes before its next one in this zone.
	outlasted int
	lot       uint64
}

func (s Shares) bid(domain Domain, t *Tally, ties Ties) bid {
	zone := s.Zones.byName[domain.Zone]
	b := bid{Domain: domain, need: s.need(zone, s.Values.byName[domain.Value], t.counts(domain)), outlasted: lookBack, lot: draw(ties.Seed, domain)}
	together := t.InZone(domain.Zone)
	for _, revision := range ties.Revisions {
		together += revision.Tally.InZone(domain.Zone)
		b.outlasted = min(b.outlasted, revision.Order.removalsBefore(domain.Zone))
	}
	b.rollout = zone.claim(together)
	return b
}

func compareBids(a, b bid) int {
	if order := a.compare(b.need); order != 0 {
		return order
	}
	return cmp.Or(a.rollout.compare(b.rollout), cmp.Compare(a.outlasted, b.outlasted), cmp.Compare(a.lot, b.lot))
}

// draw is the same in every process, so that a new leader and kubectl zone break ties alike.
func draw(seed string, domain Domain) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(seed + "/" + domain.Zone + "/" + domain.Value)) // A hash has no errors.
	return mix(hash.Sum64())
}

// mix lets every bit decide the high ones, which FNV does not for the last bytes.
func mix(x uint64) uint64 {
	for range 2 {
		x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	}
	return x ^ x>>32
}

// Rank sorts domains in place, the shortest first, for a pod that t does not count.
func (s Shares) Rank(domains []Domain, t *Tally, ties Ties) {
	bids := make([]bid, len(domains))
	for i, domain := range domains {
		bids[i] = s.bid(domain, t, ties)
	}
	slices.SortFunc(bids, compareBids)
	for i, b := range bids {
		domains[i] = b.Domain
	}
}

// Home returns the domain that is furthest short, for a pod that t does not count. It is one of
// among, unless that is empty. A pod keeps its current home, which may be nil, until another is shorter.
func (s Shares) Home(t *Tally, among []Domain, current *Domain, ties Ties) Domain {
	possible := current != nil && (len(among) == 0 || slices.Contains(among, *current))
	if len(among) == 0 {
		among = s.contenders(t)
	}
	best := s.bid(among[0], t, ties)
	for _, domain := range among[1:] {
		if b := s.bid(domain, t, ties); compareBids(b, best) < 0 {
			best = b
		}
	}
	if possible && s.bid(*current, t, ties).compareShortfall(best.need) <= 0 {
		return *current
	}
	return best.Domain
}

// Tied returns the domains other than home that are furthest short, for a pod that t does not count. They are of among, unless that is empty.
func (s Shares) Tied(t *Tally, among []Domain, home Domain) (tied []Domain) {
	if len(among) == 0 {
		among = s.contenders(t)
	}
	var shortest need
	for i, domain := range among {
		n := s.need(s.Zones.byName[domain.Zone], s.Values.byName[domain.Value], t.counts(domain))
		if i == 0 || n.compareShortfall(shortest) < 0 {
			shortest, tied = n, tied[:0]
		}
		if domain != home && n.compareShortfall(shortest) == 0 {
			tied = append(tied, domain)
		}
	}
	return tied
}

// maxContenders bounds the work for settings that list hundreds of zones and hundreds of values.
const maxContenders = 2048

// contenders are the shortest values in every zone.
func (s Shares) contenders(t *Tally) []Domain {
	zones, values := s.Zones.names, []string{""}
	if len(zones) == 0 {
		zones = []string{""}
	}
	var shortest claim
	for i, name := range s.Values.names {
		c := s.Values.byName[name].claim(t.values[name])
		if i == 0 || c.compare(shortest) < 0 {
			shortest, values = c, append(values[:0], name)
		} else if c.compare(shortest) == 0 && (len(values)+1)*len(zones) <= maxContenders {
			values = append(values, name)
		}
	}
	domains := make([]Domain, 0, len(zones)*len(values))
	for _, value := range values {
		for _, zone := range zones {
			domains = append(domains, Domain{zone, value})
		}
	}
	return domains
}

// Lost returns the domains of the pods that have left the middle of the order, if replacing them all restores the shares and
// the workload will grow that far. A replacement's home is then one of those: any other could need a patch, or fit no order at all.
func (s Shares) Lost(t *Tally, order *Order, replicas int) (domains []Domain) {
	var restored Tally
	for p, costs := range order.vacancies {
		if len(costs) > 0 {
			domains = append(domains, p.Domain)
			restored.Add(p.Domain, int64(len(costs)))
		}
	}
	if len(domains) == 0 || restored.pods+t.pods > int64(replicas) {
		return nil
	}
	for domain, pods := range t.domains {
		restored.Add(domain, pods)
	}
	if !s.Zones.exact(restored.zones) || !s.Values.exact(restored.values) {
		return nil
	}
	return domains
}

// exact reports whether no name has a pod that another has a better claim to.
func (w Weights) exact(pods map[string]int64) bool {
	var weakest claim
	for name, n := range pods {
		if last := w.byName[name].claim(n - 1); weakest.weight == 0 || last.compare(weakest) > 0 {
			weakest = last
		}
	}
	return !slices.ContainsFunc(w.names, func(name string) bool { return w.byName[name].claim(pods[name]).compare(weakest) < 0 })
}
