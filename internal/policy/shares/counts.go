package shares

import (
	"maps"
	"slices"
)

// Counts counts a workload's pods by domain, zone and value. The zero value is empty.
type Counts struct {
	domains       map[Domain]int64
	zones, values map[string]int64
	pods          int64
}

// Add adds pods, which may be negative, to a domain's count.
func (t *Counts) Add(domain Domain, pods int64) {
	if t.domains == nil {
		t.domains, t.zones, t.values = map[Domain]int64{}, map[string]int64{}, map[string]int64{}
	}
	add(t.domains, domain, pods)
	add(t.zones, domain.Zone, pods)
	add(t.values, domain.Value, pods)
	t.pods += pods
}

func add[K comparable](counts map[K]int64, key K, pods int64) {
	if counts[key] += pods; counts[key] == 0 {
		delete(counts, key)
	}
}

// InZone counts the pods in a zone.
func (t *Counts) InZone(zone string) int64 { return t.zones[zone] }

func (s Shares) needOf(domain Domain, t *Counts) need {
	return s.need(s.Zones.byName[domain.Zone], s.Values.byName[domain.Value], t.domains[domain], t.zones[domain.Zone], t.values[domain.Value])
}

// Quota describes every correct way to divide a number of pods among zones or values. Ties allow more than one.
type Quota struct {
	// Minimum is how many pods each name gets at least.
	Minimum map[string]int64
	// Spare pods are left over. Each goes to a different name in Tied, no matter which.
	Tied  []string
	Spare int64
}

// Quota divides that many pods by the weights.
func (w Weights) Quota(pods int64) Quota {
	quota := Quota{Minimum: make(map[string]int64, len(w.names))}
	for pods > 0 && len(w.names) > 0 {
		tied := w.shortest(quota.Minimum)
		if int64(len(tied)) > pods {
			quota.Tied, quota.Spare = tied, pods
			break
		}
		for _, name := range tied {
			quota.Minimum[name]++
		}
		pods -= int64(len(tied))
	}
	return quota
}

// Status is the number of pods in one zone or on one value, beside its share.
type Status struct {
	// Name is "" for the nodes that have no zone, or none of the listed values.
	Name   string `json:"name"`
	Weight int64  `json:"weight"`
	Floor  int64  `json:"floor,omitempty"`
	Pods   int64  `json:"pods"`
	// Share is how many of the counted pods belong here.
	Share int64 `json:"share"`
}

// Statuses lists the zones and the values that have a share or a pod. A list is nil if the workload is not divided that way.
func (s Shares) Statuses(t *Counts) (zones, values []Status) {
	return s.Zones.standings(t.zones, t.pods), s.Values.standings(t.values, t.pods)
}

func (w Weights) standings(have map[string]int64, pods int64) []Status {
	if !w.Divides() {
		return nil
	}
	quota := w.Quota(pods)
	// A spare pod goes to a name that already runs it, so that a tie never shows as an imbalance.
	runsExtra := func(name string) int64 { return min(max(have[name]-quota.Minimum[name], 0), 1) }
	slices.SortStableFunc(quota.Tied, func(a, b string) int { return int(runsExtra(b) - runsExtra(a)) })
	for _, name := range quota.Tied[:quota.Spare] {
		quota.Minimum[name]++
	}
	var rows []Status
	unlisted := slices.DeleteFunc(slices.Sorted(maps.Keys(have)), w.Lists)
	for _, name := range slices.Concat(w.names, unlisted) {
		rows = append(rows, Status{Name: name, Weight: w.byName[name].weight, Floor: w.byName[name].floor, Pods: have[name], Share: quota.Minimum[name]})
	}
	return rows
}

// Excess counts the pods in excess of their zone's share, or of their value's share if that gives more.
func (s Shares) Excess(t *Counts) int64 {
	beyond := func(rows []Status) (pods int64) {
		for _, row := range rows {
			pods += max(row.Pods-row.Share, 0)
		}
		return pods
	}
	zones, values := s.Statuses(t)
	return max(beyond(zones), beyond(values))
}
