package shares

import (
	"slices"
	"sort"
)

const (
	// stride is the gap between neighbouring costs, which leaves room for later pods.
	stride = 64
	// lowestCost keeps costs small: Karpenter adds cost ÷ 2²⁷ to what it takes a pod's eviction to cost.
	lowestCost = -1 << 24
	// lookBack is how many pods are looked at to find a zone's next removal.
	lookBack = 64
)

// Order is a workload's pods by falling deletion cost. A ReplicaSet removes them from the end.
// It is right if each pod is in the shortest domain, given those before it, among the domains of those after it.
//
// The costs that it gives are negative. Pods of one domain can stand in for each other, so they need no names.
type Order struct {
	grid  *grid
	pods  []ranked
	total row
	// passed holds, for a domain, how many leading pods are known to rightly come before a new one in it.
	passed map[*place]int
	// vacancies are the costs of pods that have left the middle, for their replacements.
	vacancies map[*place][]int32
}

type ranked struct {
	*place
	cost int32
}

// NewOrder has no pods.
func NewOrder(s Shares) *Order {
	return &Order{grid: newGrid(s), passed: map[*place]int{}, vacancies: map[*place][]int32{}}
}

func (o *Order) place(domain Domain) *place {
	p := o.grid.place(domain)
	o.total = append(o.total, make(row, o.grid.slots-len(o.total))...)
	return p
}

// behind returns the position after the last pod with that cost or a higher one.
func (o *Order) behind(cost int32) int {
	return sort.Search(len(o.pods), func(i int) bool { return o.pods[i].cost < cost })
}

// Add enters a pod that has a cost already.
func (o *Order) Add(domain Domain, cost int32) {
	clear(o.vacancies) // It may have filled one, from another position.
	o.add(o.place(domain), cost)
}

func (o *Order) add(p *place, cost int32) {
	at := o.behind(cost)
	o.pods = slices.Insert(o.pods, at, ranked{p, cost})
	o.changed(at, p, 1)
}

func (o *Order) changed(at int, p *place, pods int32) {
	o.total.add(p, pods)
	for other, passed := range o.passed {
		o.passed[other] = min(passed, at)
	}
}

// Remove undoes Add or Insert.
func (o *Order) Remove(domain Domain, cost int32) {
	p, at := o.place(domain), o.behind(cost)-1
	for o.pods[at].place != p {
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

// Insert enters a new pod where it belongs, and returns its cost.
// That takes the same time at any size while pods go to their homes and none leaves.
func (o *Order) Insert(domain Domain) int32 {
	p := o.place(domain)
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
func (o *Order) firstOvertaken(p *place) int {
	at, before := max(o.passed[p], o.behind(0)), slices.Clone(o.total)
	for _, pod := range o.pods[at:] {
		before.add(pod.place, -1)
	}
	for ; at < len(o.pods) && o.grid.needOf(p, before).compareShortfall(o.grid.needOf(o.pods[at].place, before)) >= 0; at++ {
		before.add(o.pods[at].place, 1)
	}
	o.passed[p] = at
	return at
}

// costAt returns a neighbour's cost where there is no room. Mend puts that right.
func (o *Order) costAt(at int, p *place) int32 {
	var previous ranked
	if at > 0 && o.pods[at-1].cost < 0 {
		previous = o.pods[at-1]
	}
	if at == len(o.pods) {
		return max(previous.cost, lowestCost+stride) - stride
	}
	gap := previous.cost - o.pods[at].cost
	if previous.place == p && gap < stride/4 {
		return previous.cost // What is left of the gap is kept for other domains.
	}
	return o.pods[at].cost + gap/2
}

// removalsBefore counts the pods that a scale-down removes before one in that zone, up to lookBack.
func (o *Order) removalsBefore(zone string) int {
	for i := range min(len(o.pods), lookBack) {
		// Among pods without a cost, the ReplicaSet has its own reasons.
		if pod := o.pods[len(o.pods)-1-i]; pod.Zone == zone && pod.cost < 0 {
			return i
		}
	}
	return lookBack
}
