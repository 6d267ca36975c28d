package simulate

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// change is a pod that was added to a simulation, or removed from it.
type change struct {
	pod   *v1.Pod
	added bool
}

func (s *Simulation) record(pod *v1.Pod, added bool, err error) error {
	if s.journal != nil && err == nil {
		*s.journal = append(*s.journal, change{pod, added})
	}
	return err
}

// Sketch lets steps add and remove pods in the whole cluster, and then undoes those changes.
// A pod that was placed before keeps its volumes and devices meanwhile, as a real pod does.
func (b *Bulk) Sketch(ctx context.Context, steps func(*Simulation) error) error {
	var journal []change
	sim, reserved := b.sim, b.sim.reserved
	sim.journal, sim.reserved = &journal, nil
	err := steps(sim)
	sim.journal = nil
	sim.unreserve(ctx, func(*v1.Pod) bool { return true })
	for _, c := range slices.Backward(journal) {
		if c.added {
			err = errors.Join(err, sim.RemovePod(ctx, c.pod))
		} else {
			err = errors.Join(err, sim.AddPod(c.pod))
		}
	}
	sim.reserved = reserved
	return err
}

// Seat puts a copy of a pod on the node that a Sketch has found for it. It returns nil if the filters refuse that node.
func (b *Bulk) Seat(ctx context.Context, pod *v1.Pod, node string) (*v1.Pod, error) {
	placed, _, err := b.sim.Seat(ctx, pod, cycle.Limits{InOrder: []string{node}, Terse: true})
	if placed == nil || err != nil {
		return nil, err
	}
	b.keep(ctx, pod, placed)
	b.note(placed)
	return placed, nil
}
