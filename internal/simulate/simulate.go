// Package simulate answers "would it fit?". It runs the scheduler's own search, with the
// profile's real plugins, on a copy of the snapshot to which pods can be added and
// from which pods and nodes can be removed. It leaves no trace.
package simulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nominations"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Simulator belongs to a scheduler, running or not.
type Simulator struct {
	search *search.Installed
	clock  clock.PassiveClock
}

// New returns the simulator of a scheduler. Deadlines and expiries go by clock.
func New(installed *search.Installed, clock clock.PassiveClock) *Simulator {
	return &Simulator{search: installed, clock: clock}
}

// Run calls steps with the cluster as it is now, and undoes whatever they did. A running scheduler waits
// meanwhile, and Run waits for its cycle to end, so a plugin must not call it.
func (s *Simulator) Run(ctx context.Context, steps func(*Simulation) error) error {
	return s.search.Lend(ctx, func(lent search.Lent) error {
		sim := &Simulation{snapshot: lent.Snapshot, searches: lent.Searches, nominations: lent.Nominations, clock: s.clock}
		defer func() { sim.unreserve(ctx, func(*v1.Pod) bool { return true }) }()
		return steps(sim)
	})
}

// Simulation is a cluster that may be changed. It must not be used after Run returns.
// Every pod that is put into it needs a UID.
type Simulation struct {
	snapshot *upstream.Loan
	searches map[string]*search.Search
	clock    clock.PassiveClock
	// nominees are the pods that were added although they have a nomination, which nominations then ignores.
	nominees    []types.UID
	nominations *nominations.Foreign
	// reserved are the pods that Place has given volumes and devices. Plugins hold those outside the snapshot.
	reserved []reservation
}

type reservation struct {
	profile framework.Framework
	state   fwk.CycleState
	pod     *v1.Pod
}

// Nodes returns the nodes, with their pods. They are good until the next change.
func (s *Simulation) Nodes() []fwk.NodeInfo {
	nodes, _ := s.snapshot.List() // A snapshot has no errors.
	return nodes
}

// Node returns one of those.
func (s *Simulation) Node(name string) (fwk.NodeInfo, error) { return s.snapshot.Get(name) }

func (s *Simulation) search(ctx context.Context, profile string, pod *v1.Pod) (*search.Search, fwk.CycleState, search.Result, error) {
	searcher, state := s.searches[profile], framework.NewCycleState()
	if searcher == nil {
		return nil, nil, search.Result{}, fmt.Errorf("there is no profile %q", profile)
	}
	cycle.Simulated.Write(state, s.clock)
	result, err := searcher.Run(ctx, state, pod)
	return searcher, state, result, err
}

// Place searches for a node and puts a copy of the pod there, with its volumes and devices.
// It returns that copy, or else why no node fits. It never preempts. A pod that really holds devices
// is an error: place a successor, with a UID of its own. So is one whose claim is just being bound: try again later.
func (s *Simulation) Place(ctx context.Context, profile string, pod *v1.Pod) (placed *v1.Pod, refusal *search.Refusal, _ error) {
	searcher, state, result, err := s.search(ctx, profile, pod)
	if err != nil || result.Refusal != nil {
		return nil, result.Refusal, err
	}
	if holds, err := upstream.HoldsClaims(searcher.Profile, pod); holds || err != nil {
		return nil, nil, cmp.Or(err, fmt.Errorf("pod %s holds a ResourceClaim, which placing it again would release", klog.KObj(pod)))
	}
	if claim := s.snapshot.BindingClaim(searcher.Profile, pod); claim != "" {
		return nil, nil, fmt.Errorf("claim %q is being bound for a real pod, whose volume placing pod %s would release", claim, klog.KObj(pod))
	}
	placed = pod.DeepCopy()
	placed.Spec.NodeName = result.SuggestedHost
	if status := searcher.Profile.RunReservePluginsReserve(ctx, state, placed, placed.Spec.NodeName); !status.IsSuccess() {
		searcher.Profile.RunReservePluginsUnreserve(ctx, state, placed, placed.Spec.NodeName)
		return nil, nil, fmt.Errorf("reserving node %q: %w", placed.Spec.NodeName, status.AsError())
	}
	s.reserved = append(s.reserved, reservation{searcher.Profile, state, placed})
	if zone, fellBack := cycle.FellBackFrom.Read(state); fellBack {
		metav1.SetMetaDataAnnotation(&placed.ObjectMeta, settings.FellBackFrom, zone) // So that it moves no group.
	}
	return placed, nil, s.AddPod(placed)
}

// AddPod puts a pod on the node that it names, whether or not it fits.
func (s *Simulation) AddPod(pod *v1.Pod) error {
	if _, err := s.snapshot.Get(pod.Spec.NodeName); err != nil {
		return err
	}
	info, err := framework.NewPodInfo(pod)
	if err != nil {
		return err
	}
	if pod.Status.NominatedNodeName != "" {
		s.nominees = append(s.nominees, pod.UID)
		s.nominations.Ignore(s.nominees)
	}
	return s.snapshot.AddPod(info, pod.Spec.NodeName)
}

// RemovePod takes a pod off its node. The volumes and devices of one that really runs stay taken, as they do in preemption.
func (s *Simulation) RemovePod(ctx context.Context, pod *v1.Pod) error {
	s.unreserve(ctx, func(other *v1.Pod) bool { return other.UID == pod.UID })
	return s.snapshot.RemovePod(klog.FromContext(ctx), pod, pod.Spec.NodeName)
}

// RemoveNodes takes nodes away with their pods. Each call costs as much as copying the cluster.
func (s *Simulation) RemoveNodes(ctx context.Context, names ...string) error {
	s.unreserve(ctx, func(pod *v1.Pod) bool { return slices.Contains(names, pod.Spec.NodeName) })
	return s.snapshot.RemoveNodes(names...)
}

func (s *Simulation) unreserve(ctx context.Context, which func(*v1.Pod) bool) {
	for _, r := range slices.Backward(s.reserved) {
		if which(r.pod) {
			r.profile.RunReservePluginsUnreserve(ctx, r.state, r.pod, r.pod.Spec.NodeName)
		}
	}
	s.reserved = slices.DeleteFunc(s.reserved, func(r reservation) bool { return which(r.pod) })
}
