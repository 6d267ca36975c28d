package planner

import (
	"cmp"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// disruption is the cost of a set of victims, with its weightiest part first.
type disruption struct {
	violations int
	priority   int32
	// gangs counts those that the victims break, and rank is the highest among these.
	gangs, rank int
	// grace is the longest of the victims' grace periods.
	grace     int64
	evictions int
}

func (d disruption) compare(other disruption) int {
	return cmp.Or(
		cmp.Compare(d.violations, other.violations), cmp.Compare(d.priority, other.priority),
		cmp.Compare(d.gangs, other.gangs), cmp.Compare(d.rank, other.rank),
		cmp.Compare(d.grace, other.grace), cmp.Compare(d.evictions, other.evictions))
}

func graceOf(pod *v1.Pod) int64 {
	return ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds)
}

// gangRanks says which running gangs to break first, the lowest first. Victims are chosen for one member at a time, and this looks ahead for them.
type gangRanks map[podgroups.Name]int

// alreadyBroken is the rank of a gang that has lost a member to this plan. To evict more of it breaks nothing.
const alreadyBroken = -1

func (ranks gangRanks) markBroken(victims []*v1.Pod) {
	for _, victim := range victims {
		if gang, member := podgroups.Of(victim); member {
			ranks[gang] = alreadyBroken
		}
	}
}

func (ranks gangRanks) disruptionOf(victims []*v1.Pod, violations int) disruption {
	d, gangs := disruption{violations: violations, priority: math.MinInt32, evictions: len(victims)}, map[podgroups.Name]bool{}
	for _, victim := range victims {
		d.priority, d.grace = max(d.priority, corev1helpers.PodPriority(victim)), max(d.grace, graceOf(victim))
		if gang, member := podgroups.Of(victim); member && ranks[gang] != alreadyBroken {
			gangs[gang], d.rank = true, max(d.rank, ranks[gang])
		}
	}
	d.gangs = len(gangs)
	return d
}

// compare puts the better victim first.
func (ranks gangRanks) compare(a, b *v1.Pod) int {
	return ranks.disruptionOf([]*v1.Pod{a}, 0).compare(ranks.disruptionOf([]*v1.Pod{b}, 0))
}

// rankGangs ranks the gangs on some nodes: first those that free the most of the room still needed, then the quickest to free it, then the smallest.
func (e *evictor) rankGangs(k *kind, nodes []string) {
	var gangs []podgroups.Name
	members := map[podgroups.Name][]fwk.PodInfo{}
	for i := 0; i < len(nodes) && !e.stopped(); i++ {
		node := e.node(nodes[i])
		for _, pod := range e.evictable(node, emptied) {
			if gang, member := podgroups.Of(pod.GetPod()); member && e.ranks[gang] != alreadyBroken && e.roomOn(k, node, emptied) > 0 {
				if members[gang] = append(members[gang], pod); len(members[gang]) == 1 {
					gangs = append(gangs, gang)
				}
			}
		}
	}
	// Room is counted in members, by the resource of which one takes the largest part of a node.
	needs, needed := amounts{v1.ResourcePods: 1}, float64(e.remaining())
	needs.add(k.requests, 1)
	resources, frees, grace := needs.names(), map[podgroups.Name]float64{}, map[podgroups.Name]int64{}
	for gang, pods := range members {
		node := e.node(pods[0].GetPod().Spec.NodeName)
		scarcest := slices.MaxFunc(resources, func(a, b v1.ResourceName) int {
			return cmp.Compare(needs[a]/allocatableOn(node, a), needs[b]/allocatableOn(node, b))
		})
		slices.SortFunc(pods, func(a, b fwk.PodInfo) int { return cmp.Compare(graceOf(a.GetPod()), graceOf(b.GetPod())) })
		for i := 0; i < len(pods) && frees[gang] < needed; i++ {
			frees[gang], grace[gang] = min(frees[gang]+usedBy(pods[i], scarcest)/needs[scarcest], needed), graceOf(pods[i].GetPod())
		}
	}
	slices.SortStableFunc(gangs, func(a, b podgroups.Name) int {
		return cmp.Or(cmp.Compare(frees[b], frees[a]), cmp.Compare(grace[a], grace[b]), cmp.Compare(len(members[a]), len(members[b])))
	})
	for i, gang := range gangs {
		e.ranks[gang] = i
	}
}

// budgets are copies of the cluster's PodDisruptionBudgets. A plan's victims are deducted from them as they are chosen.
type budgets []*policyv1.PodDisruptionBudget

func (r *run) budgets() (copies budgets) {
	preempter, _ := upstream.PreempterOf(r.kinds[0].profile)
	all, err := preempter.Budgets()
	r.ok(err)
	for _, budget := range all {
		copies = append(copies, new(*budget))
	}
	return copies
}

// spend deducts the victims, and returns how many of them violate a budget.
func (b budgets) spend(victims []*v1.Pod) (violations int) {
	for _, victim := range victims {
		violates := false
		for _, budget := range b {
			if _, counted := budget.Status.DisruptedPods[victim.Name]; counted || budget.Namespace != victim.Namespace {
				continue
			}
			// As in kube-scheduler, an empty selector guards nothing against preemption.
			if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && !selector.Empty() && selector.Matches(labels.Set(victim.Labels)) {
				budget.Status.DisruptionsAllowed--
				violates = violates || budget.Status.DisruptionsAllowed < 0
			}
		}
		if violates {
			violations++
		}
	}
	return violations
}
