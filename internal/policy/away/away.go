// Package away says which of a workload's pods are away from home, and so which to move.
// The scheduler and kubectl zone both use it, so they agree. A domain is a zone, a value of split-by, or a pair of both.
package away

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Pod is what this package needs to know of a pod that is neither terminating nor finished.
type Pod struct {
	Name string
	// Zone is its node's zone. Home is the zone of its ordinal, group or first preference, or "".
	Zone, Home string
	// Domain is where it counts under shares.
	Domain shares.Domain
	// Fixed is set if the pod cannot be moved. In a domain with too many pods, movable ones count as away first.
	Fixed bool
	// Among interchangeable pods, the one with the lowest deletion cost counts as away first, and then the youngest.
	Cost    int32
	Created time.Time
}

// Of fills in what the pod object tells. The caller sets Zone, Home, Domain and Fixed.
func Of(pod *v1.Pod) Pod {
	return Pod{Name: pod.Name, Cost: shares.CostOf(pod).Value, Created: pod.CreationTimestamp.Time}
}

// OutsideHome reports whether the pod has a home zone, and runs in another.
func (p Pod) OutsideHome() bool { return p.Home != "" && p.Home != p.Zone }

// Workload is the pods of one controller.
type Workload struct {
	// Shares is empty for a workload without shares. An even spread must have been given its zones.
	Shares shares.Shares
	Pods   []Pod
}

// Away returns the indexes in Pods of the pods that are away, the next to move first. These are the pods outside
// their home zone, and the fewest others that must leave for no zone and no value to exceed its share.
func (w Workload) Away() []int {
	var outside, others []int
	for i, pod := range w.Pods {
		if pod.OutsideHome() {
			outside = append(outside, i)
		} else {
			others = append(others, i)
		}
	}
	slices.SortFunc(outside, w.compareStaying)
	slices.Reverse(outside)
	slices.SortFunc(others, w.compareStaying)
	return append(outside, w.beyond(others)...)
}

// compareStaying is negative if pod i should stay rather than pod j.
func (w Workload) compareStaying(i, j int) int {
	a, b := w.Pods[i], w.Pods[j]
	switch {
	case a.Fixed && !b.Fixed:
		return -1
	case b.Fixed && !a.Fixed:
		return 1
	}
	return cmp.Or(cmp.Compare(b.Cost, a.Cost), a.Created.Compare(b.Created), zones.CompareNames(a.Name, b.Name))
}

// beyond takes pods sorted by compareStaying, and returns those that exceed the shares.
func (w Workload) beyond(pods []int) (beyond []int) {
	flow := newAssignment(w.Shares, int64(len(w.Pods)))
	for _, i := range pods {
		flow.add(w.Pods[i].Domain, 1)
	}
	// The domain with the largest excess goes first, so that rebalancing which stops early leaves the best balance.
	passed, excess := map[shares.Domain]int64{}, map[int]int64{}
	for _, i := range slices.Backward(pods) {
		domain := w.Pods[i].Domain
		if left := flow.unassigned(domain) - passed[domain]; left > 0 {
			beyond, excess[i] = append(beyond, i), left
			passed[domain]++
		}
	}
	slices.SortStableFunc(beyond, func(i, j int) int { return cmp.Compare(excess[j], excess[i]) })
	return beyond
}

// Count is the length of Away: the fewest evictions that bring every pod home.
func (w Workload) Count() int {
	domains := map[shares.Domain]int64{}
	for _, pod := range w.Pods {
		if !pod.OutsideHome() {
			domains[pod.Domain]++
		}
	}
	flow := newAssignment(w.Shares, int64(len(w.Pods)))
	for domain, pods := range domains {
		flow.add(domain, pods)
	}
	return len(w.Pods) - int(flow.assigned)
}

// Moved returns the workload as it would be with pod i replaced by one in that zone and domain.
func (w Workload) Moved(i int, zone string, domain shares.Domain) Workload {
	w.Pods = slices.Clone(w.Pods)
	w.Pods[i].Zone, w.Pods[i].Domain = zone, domain
	return w
}

// Helps reports whether replacing pod i by one in that zone and domain lowers Count.
// Where both zones and values divide a workload, moving an away pod may help only after another has moved.
func (w Workload) Helps(i int, zone string, domain shares.Domain) bool {
	moved := w.Moved(i, zone, domain)
	return !moved.Pods[i].OutsideHome() && moved.Count() < w.Count()
}
