package sample

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeState is how a node looks once the node lifecycle controller has dealt with it.
type NodeState int

// The states.
const (
	// Ready is well, and not cordoned.
	Ready NodeState = iota
	// Silent has a kubelet that no longer reports: Ready is Unknown, with the unreachable taints.
	Silent
	// NotReady has a kubelet that reports a fault: Ready is False, with the not-ready taints.
	NotReady
	// Cordoned is well, but unschedulable.
	Cordoned
)

// Apply gives node the state's Ready condition, taints and cordon, in place of those of any other state.
func (s NodeState) Apply(node *v1.Node) {
	now := metav1.Now()
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now}
	taints := slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == v1.TaintNodeUnreachable || taint.Key == v1.TaintNodeNotReady || taint.Key == v1.TaintNodeUnschedulable
	})
	lost := func(key string) []v1.Taint {
		return append(taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule}, v1.Taint{Key: key, Effect: v1.TaintEffectNoExecute, TimeAdded: &now})
	}
	switch s {
	case Silent:
		ready.Status, ready.Reason, taints = v1.ConditionUnknown, "NodeStatusUnknown", lost(v1.TaintNodeUnreachable)
	case NotReady:
		ready.Status, ready.Reason, taints = v1.ConditionFalse, "KubeletNotReady", lost(v1.TaintNodeNotReady)
	case Cordoned:
		taints = append(taints, v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule})
	}
	node.Spec.Taints, node.Spec.Unschedulable = taints, s == Cordoned

	i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })
	if i < 0 {
		node.Status.Conditions = append(node.Status.Conditions, ready)
	} else if node.Status.Conditions[i].Status != ready.Status {
		node.Status.Conditions[i] = ready
	}
}
