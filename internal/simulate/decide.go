package simulate

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// Decide returns where the scheduler would let a pod go, whether or not it has a node. It tries no node.
// It is nil under a profile without ZonePlacement. For a group's member or a pod with a share, it walks all pods.
func (s *Simulation) Decide(ctx context.Context, profile string, pod *v1.Pod) *placement.Decision {
	return placement.DecisionIn(s.route(ctx, profile, pod))
}

// Share returns the share that the scheduler would give a pod, or that a pod with a node has. It is nil for a pod without one.
func (s *Simulation) Share(ctx context.Context, profile string, pod *v1.Pod) *workloads.Answer {
	answer, _ := placement.ShareKey.Read(s.route(ctx, profile, pod))
	return answer
}

// route returns the cycle's state after the search's first step.
func (s *Simulation) route(ctx context.Context, profile string, pod *v1.Pod) fwk.CycleState {
	state := framework.NewCycleState()
	cycle.Simulated.Write(state, s.clock)
	if searcher := s.searches[profile]; searcher != nil {
		searcher.Route(ctx, state, pod)
	}
	return state
}
