package gangs

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
)

// order is the sequence in which a round tries its members. In the queue's own
// sequence, a gang that fits could fail the same way in every round.
type order struct {
	// largestFirst keeps a small member from taking the only room that a large one has.
	largestFirst bool
	sizes        map[types.UID]size
	// deferred found no node, but may once more siblings have one. It holds how many had one then.
	deferred map[types.UID]int
	// heldBack is set once a member has to be woken for its turn.
	heldBack bool
}

// size is extended resources, such as GPUs, then CPU, then memory.
type size [3]int64

func compareSizes(a, b size) int { return slices.Compare(a[:], b[:]) }

func (o *order) sizeOf(pod *v1.Pod) size {
	s, known := o.sizes[pod.UID]
	if known {
		return s
	}
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		switch name {
		case v1.ResourceCPU:
			s[1] = quantity.MilliValue()
		case v1.ResourceMemory:
			s[2] = quantity.Value()
		case v1.ResourceEphemeralStorage:
		default:
			s[0] += quantity.Value()
		}
	}
	o.sizes[pod.UID] = s
	return s
}

func (g *gang) hasTried(pod *v1.Pod) bool {
	_, deferred := g.deferred[pod.UID]
	return deferred || g.waiting.Has(pod.UID) || g.unfit.Has(pod.UID) || g.preempting.Has(pod.UID)
}

// due returns the members whose turn it is.
func (g *gang) due(members census) []*v1.Pod {
	untried := slices.DeleteFunc(slices.Clone(members.pending), g.hasTried)
	if len(untried) == 0 {
		return slices.DeleteFunc(slices.Clone(members.pending), func(pod *v1.Pod) bool {
			siblings, deferred := g.deferred[pod.UID]
			return !deferred || siblings >= len(g.waiting)
		})
	}
	if !g.largestFirst {
		return untried
	}
	largest := g.sizeOf(slices.MaxFunc(untried, func(a, b *v1.Pod) int { return compareSizes(g.sizeOf(a), g.sizeOf(b)) }))
	return slices.DeleteFunc(untried, func(pod *v1.Pod) bool { return g.sizeOf(pod) != largest })
}

func (g *gang) isEarly(pod *v1.Pod, members census) bool {
	return g.largestFirst && !g.hasTried(pod) && slices.ContainsFunc(members.pending, func(other *v1.Pod) bool {
		return !g.hasTried(other) && compareSizes(g.sizeOf(other), g.sizeOf(pod)) > 0
	})
}

// dependsOnOthers reports whether a node can come to fit the pod because another pod gets a node.
func dependsOnOthers(pod *v1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == v1.DoNotSchedule })
}

// advance follows each member's try. It gives the round up once too few are left to reach minMember.
func (c *Coordinator) advance(g *gang, minMember int) {
	members := c.census(g)
	if len(g.deferred) > 0 && len(g.preempting) == 0 && len(g.due(members)) == 0 {
		for uid := range g.deferred {
			g.unfit.Insert(uid)
		}
		clear(g.deferred)
	}
	if g.misfit != nil && !g.canComplete(members, minMember) {
		c.giveUpRound(g, g.misfit)
	} else if g.heldBack {
		c.wake(g)
	}
}
