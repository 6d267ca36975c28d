package simulate

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// Slice is how long a simulation that calls Yield keeps real pods waiting, and how long they may then run.
const Slice = 25 * time.Millisecond

// Profile returns the plugins that serve a scheduler name, or nil.
func (s *Simulation) Profile(name string) framework.Framework {
	if searcher := s.searches[name]; searcher != nil {
		return searcher.Profile
	}
	return nil
}

// Now returns the simulation's time, against which deadlines are checked.
func (s *Simulation) Now() time.Time { return s.clock.Now() }

// Seat is Place for a real pending pod, within limits. If the pod has claims that Place would reject, it is added without running Reserve.
func (s *Simulation) Seat(ctx context.Context, pod *v1.Pod, limits cycle.Limits) (placed *v1.Pod, refusal *search.Refusal, _ error) {
	searcher, state, result, err := s.searchWithin(ctx, pod.Spec.SchedulerName, pod, limits)
	if err != nil || result.Refusal != nil {
		return nil, result.Refusal, err
	}
	if s.checkReserve(searcher.Profile, pod) == nil {
		placed, err = s.reserve(ctx, searcher, state, pod, result.SuggestedHost)
		return placed, nil, err
	}
	placed = new(*pod)
	placed.Spec.NodeName = result.SuggestedHost
	return placed, nil, s.AddPod(placed)
}

// Choose returns the node that Seat would take, or "", and changes nothing.
func (s *Simulation) Choose(ctx context.Context, pod *v1.Pod, limits cycle.Limits) (string, error) {
	_, _, result, err := s.searchWithin(ctx, pod.Spec.SchedulerName, pod, limits)
	return result.SuggestedHost, err
}

// Prefilter returns a cycle state for running the filters on a pod, valid until the next change. It is nil if PreFilter refuses the pod.
func (s *Simulation) Prefilter(ctx context.Context, pod *v1.Pod, limits cycle.Limits) (fwk.CycleState, error) {
	limits.InOrder = []string{}
	_, state, result, err := s.searchWithin(ctx, pod.Spec.SchedulerName, pod, limits)
	if err != nil || result.Refusal.Diagnosis.PreFilterMsg != "" {
		return nil, err
	}
	return state, nil
}

// Yield lets real pods have their cycles, if any waits and the simulation has run for a Slice. Nodes that were read before go stale.
func (s *Simulation) Yield(ctx context.Context) error {
	if err := ctx.Err(); err != nil || time.Since(s.sliceBegan) < Slice {
		return err
	}
	gave, err := s.lent.Yield(Slice, func() bool {
		return slices.ContainsFunc(s.reserved, func(r reservation) bool { return HasClaims(r.pod) })
	})
	if gave {
		s.sliceBegan, s.stale = time.Now(), true
		s.lent.Nominations.Ignore(s.nominees)
	}
	return err
}

// Stale reports whether real pods have had cycles since the simulation began.
func (s *Simulation) Stale() bool { return s.stale }

// HasClaims reports whether a pod may use volumes or devices, which plugins keep track of outside the snapshot.
func HasClaims(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 ||
		slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil }) ||
		slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), asksForDevices)
}

// asksForDevices reports whether the container has an extended resource, which DRA may serve.
func asksForDevices(container v1.Container) bool {
	for name := range container.Resources.Requests {
		if util.IsDRAExtendedResourceName(name) {
			return true
		}
	}
	return false
}
