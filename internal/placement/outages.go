package placement

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// states returns which zones are out of service for a pod. For a DaemonSet's pod none is, since its node is fixed.
func (p *plugin) states(pod *v1.Pod) zones.States {
	if settings.OfDaemonSet(pod) {
		return zones.States{}
	}
	return p.shared.Outages.States(p.policy.Labels)
}

func (p *plugin) inClosedZone(pod *v1.Pod, nodeName string) bool {
	states := p.states(pod)
	if len(states.Closings()) == 0 {
		return false
	}
	node := p.shared.State.Node(nodeName)
	return node != nil && !states.WithoutClosed(scope.Scope{}).Contains(node)
}

const justClosed = "the zone of the node that it had been given has just been closed"

// statesChanged is called when a zone goes out of service or returns. It rejects the pods that wait at Permit in a closed zone.
func (s *Shared) statesChanged(ctx context.Context, handle fwk.Handle) {
	var rejected []fwk.WaitingPod
	handle.IterateOverWaitingPods(func(waiting fwk.WaitingPod) {
		pod := waiting.GetPod()
		if p := s.profiles[pod.Spec.SchedulerName]; p != nil && p.inClosedZone(pod, pod.Spec.NodeName) {
			rejected = append(rejected, waiting)
		}
	})
	for _, waiting := range rejected {
		waiting.Reject(Name, justClosed) // Its gang is planned again.
	}
	s.groups.StatesChanged()
	// Only an attempt can tell whether a zone's state affects a pod, so every waiting pod is retried after its back-off.
	requeue.Activate(ctx, handle, slices.DeleteFunc(s.State.PodsIn(""), func(pod *v1.Pod) bool { return s.profiles[pod.Spec.SchedulerName] == nil }))
}

// groupOutages implements groups.Outages.
type groupOutages struct{ *Shared }

func (o groupOutages) States(labels zones.Labels) zones.States { return o.Outages.States(labels) }

func (o groupOutages) Confines(pod *v1.Pod, labels zones.Labels, zone string) bool {
	return o.State.Confines(pod, labels, zone)
}

func (o groupOutages) Leaves(pod *v1.Pod, zone string) bool {
	p := cmp.Or(o.profiles[pod.Spec.SchedulerName], o.first) // Another scheduler's pod is read under the first profile, as the gate does.
	rules, known := p.cachedRules(pod)
	return known && rules.StopsWaitingFor(zone, p.states(pod))
}
