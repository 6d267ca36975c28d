package simulate

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// Decide returns where the scheduler would let a pod go, whether or not it has a node. It tries no node.
// It is nil under a profile without ZonePlacement. For a group's member or a pod with a share, it walks all pods.
func (s *Simulation) Decide(ctx context.Context, profile string, pod *v1.Pod) *placement.Decision {
	state := framework.NewCycleState()
	cycle.Simulated.Write(state, s.clock)
	if searcher := s.searches[profile]; searcher != nil {
		searcher.Route(ctx, state, pod)
	}
	return placement.DecisionIn(state)
}
