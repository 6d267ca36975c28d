package planner

import (
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
)

// amounts are in the scheduler's units: millicores for CPU, else whole units. As floats, they cannot overflow.
type amounts map[v1.ResourceName]float64

// amountsOf leaves out the resources of which the list has nothing.
func amountsOf(list v1.ResourceList) amounts {
	a := amounts{}
	for name, quantity := range list {
		amount := quantity.AsApproximateFloat64()
		if name == v1.ResourceCPU {
			amount *= 1000
		}
		if amount = math.Round(amount); amount > 0 {
			a[name] = amount
		}
	}
	return a
}

func requestsOf(pod *v1.Pod) amounts {
	return amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

// add adds other to the amounts, or subtracts it if sign is -1.
func (a amounts) add(other amounts, sign float64) {
	for name, amount := range other {
		a[name] = max(a[name]+sign*amount, 0)
	}
}

func (a amounts) covers(needed amounts) bool {
	return !slices.ContainsFunc(needed.names(), func(name v1.ResourceName) bool { return a[name] < needed[name] })
}

func (a amounts) names() []v1.ResourceName { return slices.Sorted(maps.Keys(a)) }

func allocatableOn(node fwk.NodeInfo, name v1.ResourceName) float64 {
	return amountIn(node.GetAllocatable(), name, node.GetAllocatable().GetAllowedPodNumber())
}

func unusedOn(node fwk.NodeInfo, name v1.ResourceName) float64 {
	return allocatableOn(node, name) - amountIn(node.GetRequested(), name, len(node.GetPods()))
}

func usedBy(pod fwk.PodInfo, name v1.ResourceName) float64 {
	return amountIn(pod.CalculateResource().Resource, name, 1)
}

func amountIn(resources fwk.Resource, name v1.ResourceName, pods int) float64 {
	switch name {
	case v1.ResourceCPU:
		return float64(resources.GetMilliCPU())
	case v1.ResourceMemory:
		return float64(resources.GetMemory())
	case v1.ResourceEphemeralStorage:
		return float64(resources.GetEphemeralStorage())
	case v1.ResourcePods:
		return float64(pods)
	default:
		return float64(resources.GetScalarResources()[name])
	}
}
