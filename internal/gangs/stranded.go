package gangs

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// releaseTimeout bounds how long one gang's claims keep the planner from the other gangs.
const releaseTimeout = 2 * time.Second

// findStranded returns the members of a gang without a plan that still have devices, as a failed Binding leaves them.
func (c *Coordinator) findStranded(ctx context.Context, sim *simulate.Simulation, g *gang) (stranded []upstream.Stranded, _ error) {
	byProfile := map[string][]*v1.Pod{}
	c.mu.Lock()
	for _, mem := range g.members {
		if name := mem.pod.Spec.SchedulerName; mem.standing == pending && simulate.HasClaims(mem.pod) {
			byProfile[name] = append(byProfile[name], mem.pod)
		}
	}
	c.mu.Unlock()
	for name, pods := range byProfile {
		found, err := upstream.FindStranded(ctx, sim.Profile(name), pods, sim.Nodes())
		if err != nil {
			return nil, err
		}
		stranded = append(stranded, found...)
	}
	return stranded, nil
}

// releaseDevices frees them, so that the gang holds nothing. The change to a claim has it planned again.
func releaseDevices(ctx context.Context, stranded []upstream.Stranded) error {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for _, member := range stranded {
		if err := member.Release(ctx); err != nil {
			return fmt.Errorf("freeing a member's devices: %w", err)
		}
	}
	return nil
}
