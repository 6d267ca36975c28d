package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// With more classes than this, an excerpt would cost as much as the whole cluster.
const maxClasses = 250

// nodeClass is the nodes with the same taints, CPUs, kinds of resource and values of some labels.
type nodeClass struct {
	nodes []fwk.NodeInfo
	// next is where the next sample starts, so that all nodes get their turn.
	next int
}

// classesBy returns the classes for some label keys, or nil if there are too many. It changes keys in place.
func (b *Bulk) classesBy(keys []string) []*nodeClass {
	slices.Sort(keys)
	keys = slices.Compact(keys)
	id := strings.Join(keys, " ")
	classes, known := b.classes[id]
	if known {
		return classes
	}
	byName := map[string]*nodeClass{}
	for _, node := range b.sim.Nodes() {
		name := className(node, keys)
		if byName[name] == nil {
			byName[name] = &nodeClass{}
			classes = append(classes, byName[name])
		}
		byName[name].nodes = append(byName[name].nodes, node)
	}
	if len(classes) > maxClasses {
		classes = nil
	}
	b.classes[id] = classes
	return classes
}

func className(info fwk.NodeInfo, keys []string) string {
	node, room := info.Node(), info.GetAllocatable()
	_, hasHostname := node.Labels[v1.LabelHostname]
	name := fmt.Sprint(node.Spec.Unschedulable, hasHostname, room.GetMilliCPU(), slices.Sorted(maps.Keys(room.GetScalarResources())))
	for _, taint := range node.Spec.Taints {
		name += " " + taint.ToString()
	}
	for _, key := range keys {
		if value, has := node.Labels[key]; has {
			name += "\n" + key + "=" + value
		}
	}
	return name
}

// emptiest returns up to count of the emptiest among the next lookAt nodes outside skip. The result is empty only if skip has the whole class.
func (c *nodeClass) emptiest(count, lookAt int, skip sets.Set[fwk.NodeInfo]) (sampled []fwk.NodeInfo) {
	type loaded struct {
		node fwk.NodeInfo
		load float64
	}
	best := make([]loaded, 0, count+1)
	for range c.nodes {
		if node := c.nodes[c.next]; !skip.Has(node) {
			next := loaded{node, load(node)}
			if len(best) < count || next.load < best[count-1].load {
				at, _ := slices.BinarySearchFunc(best, next, func(a, b loaded) int { return cmp.Compare(a.load, b.load) })
				best = slices.Insert(best, at, next)
				best = best[:min(len(best), count)]
			}
			lookAt--
		}
		if c.next = (c.next + 1) % len(c.nodes); lookAt == 0 {
			break
		}
	}
	for _, each := range best {
		sampled = append(sampled, each.node)
	}
	return sampled
}

// load is the used fraction of the node's fullest resource. It only orders nodes: the filters say what fits.
func load(node fwk.NodeInfo) float64 {
	used, room := node.GetRequested(), node.GetAllocatable()
	share := func(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }
	most := max(share(used.GetMilliCPU(), room.GetMilliCPU()), share(used.GetMemory(), room.GetMemory()), share(int64(len(node.GetPods())), int64(room.GetAllowedPodNumber())))
	for name, amount := range used.GetScalarResources() {
		most = max(most, share(amount, room.GetScalarResources()[name]))
	}
	return most
}
