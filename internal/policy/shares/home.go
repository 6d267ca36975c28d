package shares

import (
	"cmp"
	"hash/fnv"
	"slices"
)

// TieBreak holds what breaks a tie between domains that are equally short.
type TieBreak struct {
	// Seed names the workload, so that different ones begin in different zones.
	Seed string
	// Revisions are the workload's other revisions, in a rollout.
	Revisions []Revision
}

// Revision is one ReplicaSet of a Deployment.
type Revision struct {
	Counts *Counts
	Order  *Order
}

// candidate is a domain that could be a pod's home, with all that decides its rank.
type candidate struct {
	Domain
	need
	// rollout is the zone's priority when the pods of all revisions are counted together.
	rollout priority
	// outlasted is the fewest pods that another revision removes before one in this zone. A zone that will lose a pod sooner wins.
	outlasted int
	tieBreak  uint64
}

// tieBreakHash is the same in every process, so that a new leader and kubectl zone break ties alike.
func tieBreakHash(seed string, domain Domain) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(seed + "/" + domain.Zone + "/" + domain.Value)) // A hash has no errors.
	return mix(hash.Sum64())
}

// mix makes the high bits depend on every bit of x. In an FNV hash, they hardly depend on the last bytes.
func mix(x uint64) uint64 {
	for range 2 {
		x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	}
	return x ^ x>>32
}

// Rank sorts domains in place, the shortest first, for a pod that t does not count.
func (s Shares) Rank(domains []Domain, t *Counts, ties TieBreak) {
	candidates := make([]candidate, len(domains))
	for i, domain := range domains {
		together, outlasted := t.InZone(domain.Zone), lookBack
		for _, revision := range ties.Revisions {
			together += revision.Counts.InZone(domain.Zone)
			outlasted = min(outlasted, revision.Order.removalsBefore(domain.Zone))
		}
		candidates[i] = candidate{domain, s.needOf(domain, t), s.Zones.byName[domain.Zone].priority(together), outlasted, tieBreakHash(ties.Seed, domain)}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(a.compare(b.need), a.rollout.compare(b.rollout), cmp.Compare(a.outlasted, b.outlasted), cmp.Compare(a.tieBreak, b.tieBreak))
	})
	for i, c := range candidates {
		domains[i] = c.Domain
	}
}

// Home returns the shortest domain, for a pod that t does not count. If among is not empty, it chooses from
// among. The pod keeps its current home, which may be nil, until another domain is shorter.
func (s Shares) Home(t *Counts, among []Domain, current *Domain, ties TieBreak) Domain {
	tied := s.shortest(t, among, current)
	if current != nil && slices.Contains(tied, *current) {
		return *current
	}
	s.Rank(tied, t, ties)
	return tied[0]
}

// Tied returns the shortest domains other than home, for a pod that t does not count. If among is not empty, it chooses from among.
func (s Shares) Tied(t *Counts, among []Domain, home Domain) []Domain {
	return slices.DeleteFunc(s.shortest(t, among, nil), func(domain Domain) bool { return domain == home })
}

// shortest chooses from among or, if that is empty, from the domains that have a share and from current, which may be nil.
func (s Shares) shortest(t *Counts, among []Domain, current *Domain) []Domain {
	if len(among) == 0 {
		if among = s.candidateDomains(t); current != nil {
			among = append(among, *current)
		}
	}
	return minima(among, func(domain Domain) need { return s.needOf(domain, t) }, need.compareShortfall)
}

// maxCandidates bounds the work for settings that list hundreds of zones and hundreds of values.
const maxCandidates = 2048

// candidateDomains pairs every zone with each of the shortest values.
func (s Shares) candidateDomains(t *Counts) []Domain {
	zones, values := s.Zones.names, s.Values.shortest(t.values)
	if len(zones) == 0 {
		zones = []string{""}
	}
	if values = values[:min(len(values), max(maxCandidates/len(zones), 1))]; len(values) == 0 {
		values = []string{""}
	}
	domains := make([]Domain, 0, len(zones)*len(values))
	for _, value := range values {
		for _, zone := range zones {
			domains = append(domains, Domain{zone, value})
		}
	}
	return domains
}

// VacatedDomains returns the domains of pods that were deleted from the middle of the order, if replacing them all restores the shares and
// stays within replicas. A replacement should go to one of them: elsewhere it could need cost patches, or fit no correct order.
func (s Shares) VacatedDomains(t *Counts, order *Order, replicas int) (domains []Domain) {
	var restored Counts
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

// exact reports whether pods are divided as the weights say, so that no pod should move to another name.
func (w Weights) exact(pods map[string]int64) bool {
	var weakest priority
	for name, n := range pods {
		if last := w.byName[name].priority(n - 1); weakest.weight == 0 || last.compare(weakest) > 0 {
			weakest = last
		}
	}
	return !slices.ContainsFunc(w.names, func(name string) bool { return w.byName[name].priority(pods[name]).compare(weakest) < 0 })
}
