package shares

import (
	"slices"
	"sort"
)

const (
	// stride is the gap between neighbouring costs, which leaves room for later pods.
	stride = 64
	// lowestCost keeps costs near zero, because Karpenter adds cost ÷ 2²⁷ to its own estimate of what evicting a pod costs.
	lowestCost = -1 << 24
	// lookBack is how many pods are looked at to find a zone's next removal.
	lookBack = 64
)

// Order is a workload's pods by falling deletion cost, so a ReplicaSet removes them from the end. It is correct if every scale-down
// leaves the best division: counting the pods before it, each pod is in the shortest domain that still has a pod to come.
//
// The costs that it gives are negative. Pods of one domain are interchangeable, so it stores no pod names.
type Order struct {
	grid  *grid
	pods  []ranked
	total row
	// passed caches, for each domain, how many leading pods are known to belong before a new pod of that domain.
	passed map[*gridDomain]int
	// vacancies are the costs of pods that were deleted from the middle of the order. Their replacements reuse them.
	vacancies map[*gridDomain][]int32
}

type ranked struct {
	*gridDomain
	cost int32
}

// NewOrder returns an empty Order.
func NewOrder(s Shares) *Order {
	return &Order{grid: newGrid(s), passed: map[*gridDomain]int{}, vacancies: map[*gridDomain][]int32{}}
}

func (o *Order) gridDomain(domain Domain) *gridDomain {
	p := o.grid.gridDomain(domain)
	o.total = append(o.total, make(row, o.grid.slots-len(o.total))...)
	return p
}

// indexAfter returns the position after the last pod with that cost or a higher one.
func (o *Order) indexAfter(cost int32) int {
	return sort.Search(len(o.pods), func(i int) bool { return o.pods[i].cost < cost })
}

// Add inserts a pod that has a cost already.
func (o *Order) Add(domain Domain, cost int32) {
	clear(o.vacancies) // The pod may be the replacement for a vacancy, though with another cost.
	o.add(o.gridDomain(domain), cost)
}

func (o *Order) add(p *gridDomain, cost int32) {
	at := o.indexAfter(cost)
	o.pods = slices.Insert(o.pods, at, ranked{p, cost})
	o.changed(at, p, 1)
}

func (o *Order) changed(at int, p *gridDomain, pods int32) {
	o.total.add(p, pods)
	for other, passed := range o.passed {
		o.passed[other] = min(passed, at)
	}
}

// Remove undoes Add or Insert.
func (o *Order) Remove(domain Domain, cost int32) {
	p, at := o.gridDomain(domain), o.indexAfter(cost)-1
	for o.pods[at].gridDomain != p {
		at--
	}
	o.pods = slices.Delete(o.pods, at, at+1)
	o.changed(at, p, -1)
	if at < len(o.pods) && cost < 0 {
		o.vacancies[p] = append(o.vacancies[p], cost)
	} else if at == len(o.pods) {
		// A scale-down leaves no vacancy: the next pods may come in another order.
		for other, costs := range o.vacancies {
			o.vacancies[other] = slices.DeleteFunc(costs, func(vacant int32) bool { return at == 0 || vacant < o.pods[at-1].cost })
		}
	}
}

// Insert adds a new pod where it belongs, and returns its cost. It takes constant time while pods go to their homes and none is removed.
func (o *Order) Insert(domain Domain) int32 {
	p := o.gridDomain(domain)
	var cost int32
	if vacant := o.vacancies[p]; len(vacant) > 0 {
		cost = slices.Max(vacant)
		i := slices.Index(vacant, cost)
		o.vacancies[p] = slices.Delete(vacant, i, i+1)
	} else {
		cost = o.costAt(o.firstOvertaken(p), p)
	}
	o.add(p, cost)
	return cost
}

// firstOvertaken returns the first position at which p is shorter than the domain of the pod that is there.
func (o *Order) firstOvertaken(p *gridDomain) int {
	at, before := max(o.passed[p], o.indexAfter(0)), slices.Clone(o.total)
	for _, pod := range o.pods[at:] {
		before.add(pod.gridDomain, -1)
	}
	for ; at < len(o.pods) && o.grid.needOf(p, before).compareShortfall(o.grid.needOf(o.pods[at].gridDomain, before)) >= 0; at++ {
		before.add(o.pods[at].gridDomain, 1)
	}
	o.passed[p] = at
	return at
}

// costAt returns the cost for a pod of p inserted at a position. Where no cost is free, it repeats a neighbour's, and CostPatches corrects that.
func (o *Order) costAt(at int, p *gridDomain) int32 {
	var previous ranked
	if at > 0 && o.pods[at-1].cost < 0 {
		previous = o.pods[at-1]
	}
	if at == len(o.pods) {
		return max(previous.cost, lowestCost+stride) - stride
	}
	gap := previous.cost - o.pods[at].cost
	if previous.gridDomain == p && gap < stride/4 {
		return previous.cost // What is left of the gap is kept for other domains.
	}
	return o.pods[at].cost + gap/2
}

// removalsBefore counts the pods that a scale-down removes before one in that zone, up to lookBack.
func (o *Order) removalsBefore(zone string) int {
	for i := range min(len(o.pods), lookBack) {
		// Pods without one of our costs are removed by the ReplicaSet's own criteria, so their position says nothing.
		if pod := o.pods[len(o.pods)-1-i]; pod.Zone == zone && pod.cost < 0 {
			return i
		}
	}
	return lookBack
}
