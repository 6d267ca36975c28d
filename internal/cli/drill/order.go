package drill

import (
	"cmp"
	"math/rand/v2"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	maxOrders = 12
	// orderBudget limits the placements in all of a zone's trials, and so the number of orders. At least one order is always tried.
	orderBudget = 3000
	// podsPerPlacement is how many running pods take as long to load into a trial as one pod takes to place.
	podsPerPlacement = 20
)

// order is one sequence in which pods may reach their schedulers. In a real outage the sequence is a matter of chance.
type order struct {
	// ranks gives each workload's position in the sequence, by workload.index.
	ranks []int
	// byArrival is set if the lost pods are evicted one by one, and each is replaced at once.
	// Topology spread then still counts the pods not yet evicted, and a pod of low priority may be placed first and preempted later.
	byArrival bool
}

// orders returns the orders to try. The first, by priority and then by name, is the one that is reported.
func (o *outage) orders() []order {
	count := min(max(orderBudget/(1+len(o.pendingPods)+len(o.remaining)/podsPerPlacement), 1), maxOrders)
	if len(o.pendingPods) == 0 {
		count = 1
	}
	random := rand.New(rand.NewPCG(1, 1))
	orders := make([]order, count)
	for i := range orders {
		ranks := random.Perm(len(o.workloads))
		for j := range ranks {
			switch {
			case i == 0:
				ranks[j] = j
			case i%2 == 1: // Reverse the previous order, so that of any two workloads each comes first once.
				ranks[j] = -orders[i-1].ranks[j]
			}
		}
		orders[i] = order{ranks: ranks, byArrival: i >= maxOrders/2}
	}
	return orders
}

func (o order) compare(a, b *pendingPod) int {
	var priority int
	if !o.byArrival {
		priority = cmp.Compare(corev1helpers.PodPriority(b.Pod), corev1helpers.PodPriority(a.Pod))
	}
	age := func(a *pendingPod) int {
		switch {
		case a.completes && !o.byArrival:
			return 0
		case a.replaces == nil:
			return 1
		}
		return 2
	}
	if first := cmp.Or(priority, cmp.Compare(age(a), age(b)), cmp.Compare(o.ranks[a.controller.workload.index], o.ranks[b.controller.workload.index])); first != 0 {
		return first
	}
	return zones.CompareNames(a.Pod.Name, b.Pod.Name)
}
