package simulate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Examination is what the scheduler would decide for one pod, node by node.
type Examination struct {
	// Candidates are the nodes among which the scores would choose, by name: those that fit, in the first scope that has any.
	Candidates []string
	// Refusals holds, for each node that does not fit, the status of the first plugin that refuses it.
	Refusals map[string]*fwk.Status
	// Preemption is set if no node fits.
	Preemption *upstream.Preemption
}

// Examine runs the search for a pod, and then the filters on every node. It changes nothing.
func (s *Simulation) Examine(ctx context.Context, profile string, pod *v1.Pod) (*Examination, error) {
	e := &Examination{Refusals: map[string]*fwk.Status{}}
	a, err := s.search(ctx, profile, pod, cycle.Limits{})
	switch {
	case errors.Is(err, upstream.ErrNoNodes):
		e.Preemption = &upstream.Preemption{WhyNot: "the cluster has no nodes"}
		return e, nil
	case err != nil:
		return nil, err
	case a.Refusal != nil && a.Refusal.Diagnosis.PreFilterMsg != "":
		for _, node := range s.Nodes() {
			e.Refusals[node.Node().Name] = a.Refusal.Diagnosis.NodeToStatus.AbsentNodesStatus()
		}
	default:
		for _, node := range s.Nodes() {
			switch status := a.Profile.RunFilterPluginsWithNominatedPods(ctx, a.state, pod, node); {
			case status.IsRejected():
				e.Refusals[node.Node().Name] = status
			case !status.IsSuccess():
				return nil, fmt.Errorf("filtering node %q: %w", node.Node().Name, status.AsError())
			case a.Refusal == nil && a.Scope.Contains(node.Node()):
				e.Candidates = append(e.Candidates, node.Node().Name)
			}
		}
		slices.Sort(e.Candidates)
	}
	if a.Refusal == nil {
		return e, nil
	}
	preemption, err := a.dryRunPreemption(ctx)
	e.Preemption = &preemption
	return e, err
}

// dryRunPreemption looks for victims in the pod's home first, and then on all nodes.
func (a attempt) dryRunPreemption(ctx context.Context) (upstream.Preemption, error) {
	refused, home := a.Refusal.Diagnosis.NodeToStatus, a.Refusal.Home
	preemption, err := upstream.DryRunPreemption(ctx, a.Profile, a.state, a.pod, upstream.OnlyOn(refused, home.Contains))
	if err == nil && preemption.Node == "" && !home.Everywhere() {
		return upstream.DryRunPreemption(ctx, a.Profile, a.state, a.pod, refused)
	}
	return preemption, err
}
