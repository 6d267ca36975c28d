package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	fwk "k8s.io/kube-scheduler/framework"
)

// amounts are in the scheduler's units: millicores for CPU, else whole units.
type amounts map[v1.ResourceName]int64

// mostOfAnything keeps sums from overflowing. It is more than any cluster has.
const mostOfAnything = 1 << 56

func amountOf(name v1.ResourceName, quantity resource.Quantity) int64 {
	switch {
	case quantity.Sign() <= 0:
		return 0
	case name == v1.ResourceCPU && quantity.CmpInt64(mostOfAnything/1000) < 0:
		return quantity.MilliValue()
	case name != v1.ResourceCPU && quantity.CmpInt64(mostOfAnything) < 0:
		return quantity.Value()
	}
	return mostOfAnything
}

// add adds list to the amounts, or subtracts it if sign is -1.
func (a amounts) add(list v1.ResourceList, sign int64) {
	for name, quantity := range list {
		a[name] = max(min(a[name]+sign*amountOf(name, quantity), mostOfAnything), 0)
	}
}

func (a amounts) merge(other amounts) {
	for name, amount := range other {
		a[name] = min(a[name]+amount, mostOfAnything)
	}
}

func (a amounts) covers(needed amounts) bool {
	for name, amount := range needed {
		if a[name] < amount {
			return false
		}
	}
	return true
}

// resourcesOf returns, sorted, the resources of which the list has more than zero.
func resourcesOf(list v1.ResourceList) []v1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(list)), func(name v1.ResourceName) bool { return amountOf(name, list[name]) == 0 })
}

func describe(list v1.ResourceList) string {
	var parts []string
	for _, name := range resourcesOf(list) {
		parts = append(parts, fmt.Sprintf("%s=%s", name, new(list[name])))
	}
	return strings.Join(parts, ", ")
}

func unusedOn(node fwk.NodeInfo, name v1.ResourceName) int64 {
	return amountIn(node.GetAllocatable(), name, node.GetAllocatable().GetAllowedPodNumber()) - amountIn(node.GetRequested(), name, len(node.GetPods()))
}

func amountIn(resources fwk.Resource, name v1.ResourceName, pods int) int64 {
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
