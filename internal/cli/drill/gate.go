package drill

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// throughGate returns the pod's request with the node affinity that the gate would write, or why the pod would stay gated.
func (t *trial) throughGate(ctx context.Context, a *pendingPod) (simulate.Request, *refusal) {
	if !a.gated {
		return a.Request, nil
	}
	profile, request := t.setup.ProfileFor(schedulerOf(a.Pod)), a.Request
	in := gate.Input{Profile: profile, Pod: a.Pod, Namespace: t.namespaces[a.Pod.Namespace], Nodes: t.nodesAfter}
	var share *workloads.Answer
	err := t.bulk.Inspect(request, func(sim *simulate.Simulation) {
		_, state := sim.Route(ctx, profile.Name, a.Pod)
		if decision := placement.DecisionIn(state); decision != nil {
			in.Situation = decision.Situation
		}
		share, _ = placement.ShareKey.Read(state)
	})
	if err != nil {
		return request, failure(err)
	}
	if share != nil {
		// After a limited hold-out the gate deletes the pod, and only prefers the share for the next one. Simulate that next pod.
		in.Share = gate.ShareOf(a.Pod, *share, profile.Zones, share.HoldOut != zones.Never)
	}
	written, err := gate.NodeAffinity(in)
	if err != nil {
		return request, &refusal{findings: []*Finding{finding(Pin, "it keeps its gate: "+err.Error())}}
	}
	request.Pod = a.Pod.DeepCopy()
	if written != nil {
		affinity := ptr.Deref(request.Pod.Spec.Affinity, v1.Affinity{})
		affinity.NodeAffinity, request.Pod.Spec.Affinity = written, &affinity
	}
	if in.Share != nil {
		metav1.SetMetaDataAnnotation(&request.Pod.ObjectMeta, settings.Home, in.Share.Record(request.Pod, t.now, shares.Backoff{}).String())
	}
	return request, nil
}
