package simulate

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// PlaceForeign puts another scheduler's pod on a node, and removes victims if it must. The error says why no node fits.
// That scheduler reads only the pod's spec, so the profile lends its in-tree filters and nothing else.
func (s *Simulation) PlaceForeign(ctx context.Context, profile string, pod *v1.Pod) error {
	searcher, state := s.searches[profile], s.newState()
	node, refusal := upstream.FirstFit(ctx, searcher.Profile, settings.Plugins(), state, pod)
	if refusal != nil {
		preemption, err := upstream.DryRunPreemption(ctx, searcher.Profile, state, pod, refusal.Diagnosis.NodeToStatus)
		if node = preemption.Node; node == "" {
			return errors.Join(refusal, err)
		}
		for _, victim := range preemption.Victims {
			if err := s.RemovePod(ctx, victim); err != nil {
				return err
			}
		}
	} else if HasClaims(pod) && s.checkReserve(searcher.Profile, pod) == nil {
		// If one of our own plugins objects, which the other scheduler would not, the pod still takes its room below.
		if _, err := s.reserve(ctx, searcher, state, pod, node); err == nil {
			return nil
		}
	}
	placed := *pod
	placed.Spec.NodeName = node
	return s.AddPod(&placed)
}
