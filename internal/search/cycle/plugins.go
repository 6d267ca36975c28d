package cycle

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// Refuse keeps a pod Pending for a cause that preemption cannot cure.
func Refuse(cause error) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable).WithError(cause)
}

// RefuseNode returns a Filter's status for a reason. An empty reason admits the node.
func RefuseNode(reason string) *fwk.Status {
	if reason == "" {
		return nil
	}
	// The framework writes to a Status, so nodes cannot share one.
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
}

// Resizing reports whether the pod has its node already, and is in the queue
// only to make room for an in-place resize. Settings do not apply to it.
func Resizing(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }

// BoundByExtender reports whether an extender, and no Bind plugin, will bind the pod.
func BoundByExtender(handle fwk.Handle, pod *v1.Pod) bool {
	for _, extender := range handle.Extenders() {
		if extender.IsBinder() && extender.IsInterested(pod) {
			return true
		}
	}
	return false
}

// PreBindOnlyForExtender is the PreBindPreFlight of a plugin that writes at Bind, and so needs PreBind only if an extender binds.
// It skips PreBind for other pods, since running it costs each pod a status patch.
func PreBindOnlyForExtender(handle fwk.Handle, pod *v1.Pod) *fwk.Status {
	if BoundByExtender(handle, pod) {
		return nil
	}
	return fwk.NewStatus(fwk.Skip)
}

// AuthorSetCost reports whether someone else has set the pod's deletion cost. It reads the informer, since minutes can pass between Reserve and Bind.
func AuthorSetCost(handle fwk.Handle, pod *v1.Pod) bool {
	cached, err := handle.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
	return err == nil && shares.CostOf(cached).By == shares.Author
}

// Rule is what a pod requires of a node, whatever runs there.
type Rule interface {
	// Reject says why the pod cannot go to node, or returns "". It can be skipped if FitsEveryNode.
	Reject(node *v1.Node) string
	FitsEveryNode() bool
	MayNowFit(before, after *v1.Node) bool
}

// RuleFilter gives a plugin its PreFilter, Filter and queueing hints, from a Rule that Parse reads from a pod and its Namespace.
type RuleFilter[R Rule] struct {
	Key        Key[R]
	Parse      func(*v1.Pod, *v1.Namespace) (R, error)
	Namespaces *requeue.Namespaces
	// NodeChanges are the updates that can make a node fit.
	NodeChanges fwk.ActionType
}

func (f *RuleFilter[R]) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if Resizing(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	rule, err := f.NewRule(ctx, pod)
	if err != nil {
		return nil, Refuse(err)
	}
	if f.Key.Write(state, rule); rule.FitsEveryNode() {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

func (*RuleFilter[R]) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (f *RuleFilter[R]) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	rule, err := f.Rule(ctx, state, pod)
	if err != nil {
		return Refuse(err)
	}
	return RefuseNode(rule.Reject(node.Node()))
}

func (f *RuleFilter[R]) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return requeue.Hints(f.NodeChanges, func(pod *v1.Pod, before, after *v1.Node) bool {
		namespace, found := f.Namespaces.Cached(pod.Namespace)
		if !found {
			return false
		}
		rule, err := f.Parse(pod, namespace)
		return err == nil && rule.MayNowFit(before, after)
	}), nil
}

// Rule returns the rule that PreFilter has stored, or a new one if the profile does not run PreFilter.
func (f *RuleFilter[R]) Rule(ctx context.Context, state fwk.CycleState, pod *v1.Pod) (R, error) {
	if stored, found := f.Key.Read(state); found {
		return stored, nil
	}
	return f.NewRule(ctx, pod)
}

// NewRule reads the rule of this version of the pod.
func (f *RuleFilter[R]) NewRule(ctx context.Context, pod *v1.Pod) (rule R, _ error) {
	namespace, err := f.Namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return rule, err
	}
	return f.Parse(pod, namespace)
}
