package cycle

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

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
