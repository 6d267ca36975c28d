package outages

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	// Grace is how long a node must have been unwell to count as out, and at least how long well to count as back.
	Grace = 10 * time.Second
	// A node that is unwell again within relapse of counting as back needs twice as long the next time, up to longestRecovery.
	relapse         = time.Minute
	longestRecovery = 5 * time.Minute
)

// phase is where a node stands. It counts against its zone while it is out or recovering.
type phase int

const (
	neverReady phase = iota
	well
	failing
	out
	recovering
)

// nodeState follows one node.
type nodeState struct {
	node  *v1.Node
	phase phase
	// since is when the phase began.
	since time.Time
	// recovery is how long it must be well before it counts as back, and back is when it last did.
	recovery time.Duration
	back     time.Time
}

func readyCondition(node *v1.Node) v1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return v1.NodeCondition{}
}

// Unreachable reports whether the control plane has lost touch with a node.
func Unreachable(node *v1.Node) bool {
	return readyCondition(node).Status == v1.ConditionUnknown ||
		slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeUnreachable })
}

// hasBeenReady goes by the node alone. A kubelet registers its node as not ready, and that condition keeps its time until it changes.
func hasBeenReady(node *v1.Node) bool {
	const clockSkew = 2 * time.Second
	switch ready := readyCondition(node); ready.Status {
	case v1.ConditionTrue:
		return true
	case v1.ConditionFalse:
		return ready.LastTransitionTime.After(node.CreationTimestamp.Add(clockSkew))
	case v1.ConditionUnknown:
		return ready.Reason != "NodeStatusNeverUpdated"
	}
	return false
}

func unwell(node *v1.Node) bool {
	return node.Spec.Unschedulable || readyCondition(node).Status != v1.ConditionTrue
}

// unwellSince reads the node's own times. Where it has none the result is long ago, so that a restart forgets no outage.
func unwellSince(node *v1.Node, now time.Time) time.Time {
	since := now
	if ready := readyCondition(node); ready.Status != v1.ConditionTrue && ready.LastTransitionTime.Time.Before(since) {
		since = ready.LastTransitionTime.Time
	}
	if node.Spec.Unschedulable {
		var cordoned time.Time
		for _, taint := range node.Spec.Taints {
			if taint.Key == v1.TaintNodeUnschedulable && taint.TimeAdded != nil {
				cordoned = taint.TimeAdded.Time
			}
		}
		if cordoned.Before(since) {
			since = cordoned
		}
	}
	return since
}

// firstSight is for a node whose past nobody watched.
func firstSight(node *v1.Node, now time.Time) *nodeState {
	n := &nodeState{node: node}
	switch {
	case !hasBeenReady(node):
	case unwell(node):
		n.phase, n.since = failing, unwellSince(node, now)
	default:
		n.phase = well
	}
	return n
}

// observe takes the node's next version. It goes by our own clock, which a kubelet's may differ from.
func (n *nodeState) observe(node *v1.Node, now time.Time) {
	n.settle(now)
	n.node = node
	next := n.phase
	switch bad := unwell(node); {
	case n.phase == neverReady && readyCondition(node).Status != v1.ConditionTrue:
	case bad && (n.phase == well || n.phase == neverReady):
		next = failing
		if n.back.IsZero() || now.Sub(n.back) >= relapse {
			n.recovery = 0
		}
	case bad && n.phase == recovering:
		next = out
	case !bad && n.phase == out:
		next = recovering
	case !bad && n.phase != recovering:
		next = well
	}
	if next != n.phase {
		n.phase, n.since = next, now
	}
}

// settle ends a phase whose time is up. It returns when the next one will be, or zero.
func (n *nodeState) settle(now time.Time) (due time.Time) {
	switch n.phase {
	case failing:
		if due = n.since.Add(Grace); now.Before(due) {
			return due
		}
		n.phase, n.since, n.recovery = out, due, min(max(2*n.recovery, Grace), longestRecovery)
	case recovering:
		if due = n.since.Add(n.recovery); now.Before(due) {
			return due
		}
		n.phase, n.since, n.back = well, due, due
	case neverReady, well, out:
	}
	return time.Time{}
}
