package planner

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Needs tells which nodes are of no use to a gang, by the local filters alone and without a plan. The zero value has no members.
type Needs struct {
	byShape map[string]func(fwk.NodeInfo) bool
}

// Add adds a member.
func (n *Needs) Add(ctx context.Context, profile framework.Framework, pod *v1.Pod) {
	if n.tooVaried() {
		return
	}
	m := NewMember(pod)
	if m.prepare(ctx, profile); n.byShape == nil {
		n.byShape = map[string]func(fwk.NodeInfo) bool{}
	}
	if n.byShape[m.shape] == nil {
		n.byShape[m.shape] = localFilters(ctx, profile, framework.NewCycleState(), m.pod)
	}
}

// MayUse is false only if no member fits in the node's free room.
func (n *Needs) MayUse(node fwk.NodeInfo) bool {
	for _, passes := range n.byShape {
		if passes(node) {
			return true
		}
	}
	return n.tooVaried()
}

func (n *Needs) tooVaried() bool { return len(n.byShape) > countedKinds }
