package planner

import (
	"context"
	"errors"
	"iter"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// nodesBetweenChecks is how often a pass over the nodes looks at the time.
const nodesBetweenChecks = 32

// session is one plan's access to the simulation. Like a bufio.Scanner, it stops at its first error, which may be the deadline.
// From then on no pod fits and no domain has nodes, so every search ends at once, and a plan that was complete before still holds.
type session struct {
	ctx context.Context
	sim *simulate.Simulation
	err error
	// halfTime is zero if there is no deadline.
	halfTime time.Time
}

func newSession(ctx context.Context, sim *simulate.Simulation) session {
	s := session{ctx: ctx, sim: sim}
	if deadline, limited := ctx.Deadline(); limited {
		s.halfTime = time.Now().Add(time.Until(deadline) / 2)
	}
	return s
}

func (s *session) hurried() bool { return !s.halfTime.IsZero() && time.Now().After(s.halfTime) }

// stopped is also where real pods get their cycles, so nodes that were read before go stale.
func (s *session) stopped() bool {
	if s.err == nil {
		s.err = s.sim.Yield(s.ctx)
	}
	return s.err != nil
}

// ok records a step's error, and reports whether its result may be used. Plugins skip work once the context has ended, and may not say so.
func (s *session) ok(err error) bool {
	if !s.stopped() {
		s.err = err
	}
	return s.err == nil
}

// failure returns the error that stopped the session, unless that was the deadline.
func (s *session) failure() error {
	if s.ctx.Err() != nil && errors.Is(s.err, context.DeadlineExceeded) {
		return nil
	}
	return s.err
}

// place returns the pod's copy on its node, or nil.
func (s *session) place(pod *v1.Pod, limits cycle.Limits) *v1.Pod {
	if s.stopped() {
		return nil
	}
	if placed, _, err := s.sim.Assign(s.ctx, pod, limits); s.ok(err) {
		return placed
	}
	return nil
}

// prefilter returns a cycle state for running the filters on a pod, or nil if it fits nowhere.
func (s *session) prefilter(pod *v1.Pod, limits cycle.Limits) fwk.CycleState {
	if state, err := s.sim.Prefilter(s.ctx, pod, limits); s.ok(err) {
		return state
	}
	return nil
}

func (s *session) add(pods ...*v1.Pod) {
	for i := 0; i < len(pods) && !s.stopped(); i++ {
		s.ok(s.sim.AddPod(pods[i]))
	}
}

func (s *session) remove(pods ...*v1.Pod) {
	for i := 0; i < len(pods) && !s.stopped(); i++ {
		s.ok(s.sim.RemovePod(s.ctx, pods[i]))
	}
}

// node returns a node that is known to exist. It is valid until the next change.
func (s *session) node(name string) fwk.NodeInfo {
	node, _ := s.sim.Node(name)
	return node
}

func (s *session) nodesIn(d *domain) iter.Seq[fwk.NodeInfo] {
	return func(yield func(fwk.NodeInfo) bool) {
		for i, index := range d.indexes {
			if i%nodesBetweenChecks == 0 && s.stopped() || !yield(s.sim.Nodes()[index]) {
				return
			}
		}
	}
}
