package gangs

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// findStranded returns the members of a gang without a plan that still have devices, as a failed Binding leaves them.
func findStranded(ctx context.Context, sim *simulate.Simulation, members []*v1.Pod) (stranded []upstream.Stranded, _ error) {
	byProfile := map[string][]*v1.Pod{}
	for _, pod := range members {
		if simulate.HasClaims(pod) {
			byProfile[pod.Spec.SchedulerName] = append(byProfile[pod.Spec.SchedulerName], pod)
		}
	}
	for name, pods := range byProfile {
		found, err := upstream.FindStranded(ctx, sim.Profile(name), pods, sim.Nodes())
		if err != nil {
			return nil, err
		}
		stranded = append(stranded, found...)
	}
	return stranded, nil
}

// release frees those devices, so that the gang holds nothing. The change to a claim has it planned again.
func release(ctx context.Context, stranded []upstream.Stranded) error {
	for _, member := range stranded {
		if err := member.Release(ctx); err != nil {
			return fmt.Errorf("freeing a member's devices: %w", err)
		}
	}
	return nil
}
