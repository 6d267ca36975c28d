package gangs

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
)

// demand is a lower bound of what a gang needs. Enough room in sum proves
// nothing, since it may lie in pieces, but too little saves a try.
type demand struct {
	total v1.ResourceList
	// members pods must each find at least smallest on one node.
	members  int64
	smallest amounts
	// exceedsPods is set if minResources speaks for pods that do not exist yet.
	exceedsPods bool
}

// demandOf is the larger of minResources and the requests of the smallest minMember pods.
func demandOf(minResources v1.ResourceList, pending []*v1.Pod, minMember int) demand {
	d := demand{total: v1.ResourceList{v1.ResourcePods: *resource.NewQuantity(int64(minMember), resource.DecimalSI)}, members: int64(minMember), smallest: amounts{v1.ResourcePods: 1}}
	requests := make([]v1.ResourceList, len(pending))
	for i, pod := range pending {
		requests[i] = resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	}
	sum := func(name v1.ResourceName, requests []v1.ResourceList) (total resource.Quantity) {
		for _, request := range requests {
			total.Add(request[name])
		}
		return total
	}
	// Other resources may be served by DRA or an extender, and then show on no node.
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		slices.SortFunc(requests, func(a, b v1.ResourceList) int { return new(a[name]).Cmp(b[name]) })
		d.total[name] = sum(name, requests[:min(minMember, len(requests))])
		if least := sum(name, requests[:min(1, len(requests))]); least.Sign() > 0 {
			d.smallest[name] = least.ScaledValue(unitOf(name))
		}
	}
	for name, quantity := range minResources {
		if quantity.Cmp(d.total[name]) > 0 {
			d.total[name] = quantity
		}
		d.exceedsPods = d.exceedsPods || quantity.Cmp(sum(name, requests)) > 0
	}
	maps.DeleteFunc(d.total, func(_ v1.ResourceName, quantity resource.Quantity) bool { return quantity.Sign() <= 0 })
	return d
}

func (d demand) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(d.total)) {
		parts = append(parts, fmt.Sprintf("%s=%s", name, new(d.total[name])))
	}
	return strings.Join(parts, ", ")
}

// roomy returns the areas whose free resources cover the demand. areaOf gives "" for a node to leave out.
func (d demand) roomy(pod *v1.Pod, nodes []fwk.NodeInfo, areaOf func(fwk.NodeInfo) string, preempting bool) []string {
	free, places := map[string]amounts{}, map[string]int64{}
	for _, node := range nodes {
		area := areaOf(node)
		if area == "" {
			continue
		}
		if free[area] == nil {
			free[area] = amounts{}
		}
		fitting := d.members
		for name := range d.total {
			amount := freeOn(node, name, pod, preempting)
			free[area][name] += amount
			if each := d.smallest[name]; each > 0 {
				fitting = min(fitting, amount/each)
			}
		}
		places[area] += fitting
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(free)), func(area string) bool {
		for name, needed := range d.total {
			if resource.NewScaledQuantity(free[area][name], unitOf(name)).Cmp(needed) < 0 {
				return true
			}
		}
		return places[area] < d.members
	})
}

// amounts are in the scheduler's units: millicores for CPU, else whole units.
type amounts map[v1.ResourceName]int64

func unitOf(name v1.ResourceName) resource.Scale {
	if name == v1.ResourceCPU {
		return resource.Milli
	}
	return 0
}

func freeOn(node fwk.NodeInfo, name v1.ResourceName, pod *v1.Pod, preempting bool) int64 {
	free := amountOf(node.GetAllocatable(), name, node.GetAllocatable().GetAllowedPodNumber()) - amountOf(node.GetRequested(), name, len(node.GetPods()))
	if policy := pod.Spec.PreemptionPolicy; preempting && (policy == nil || *policy != v1.PreemptNever) {
		for _, other := range node.GetPods() {
			if corev1helpers.PodPriority(other.GetPod()) < corev1helpers.PodPriority(pod) {
				free += amountOf(other.CalculateResource().Resource, name, 1)
			}
		}
	}
	return max(free, 0)
}

func amountOf(resources fwk.Resource, name v1.ResourceName, pods int) int64 {
	switch name {
	case v1.ResourceCPU:
		return resources.GetMilliCPU()
	case v1.ResourceMemory:
		return resources.GetMemory()
	case v1.ResourceEphemeralStorage:
		return resources.GetEphemeralStorage()
	case v1.ResourcePods:
		return int64(pods)
	default:
		return resources.GetScalarResources()[name]
	}
}
