package search

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search/nodeindex"
)

// Forgetful returns a copy of the search that caches no rankings or failures, for snapshots that serve one pod each.
func (s *Search) Forgetful() *Search {
	forgetful := *s
	forgetful.index, forgetful.rankings, forgetful.failures = &nodeindex.Index{}, nil, nil
	return &forgetful
}

// InVain reports whether preemption is known to be useless on every node. state is the cycle state of the search that refused the pod.
func (r *Refusal) InVain(ctx context.Context, state fwk.CycleState, pod *v1.Pod) bool {
	_, inVain := r.known.InVain(ctx, state, pod, r.Diagnosis.NodeToStatus)
	return inVain
}
