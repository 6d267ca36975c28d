package search

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search/nodeindex"
)

// Uncached returns a copy of the search that caches no rankings or failures, for snapshots that serve one pod each.
func (s *Search) Uncached() *Search {
	forgetful := *s
	forgetful.index, forgetful.rankings, forgetful.failures = &nodeindex.Index{}, nil, nil
	return &forgetful
}

// PreemptionUseless reports whether preemption is known to be useless on every node. state is the cycle state of the search that refused the pod.
func (r *Refusal) PreemptionUseless(ctx context.Context, state fwk.CycleState, pod *v1.Pod) bool {
	_, inVain := r.known.PreemptionUseless(ctx, state, pod, r.Diagnosis.NodeToStatus)
	return inVain
}
