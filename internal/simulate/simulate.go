// Package simulate answers "would it fit?". It runs the scheduler's own search, with the profile's real plugins, on a copy
// of the snapshot to which pods can be added and from which pods and nodes can be removed. The real scheduler's state is left as it was.
package simulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Simulator runs simulations on one scheduler, which need not be running.
type Simulator struct {
	search *search.Installed
	clock  clock.PassiveClock
}

// New returns the simulator of a scheduler. Deadlines and expiries are checked against clock.
func New(installed *search.Installed, clock clock.PassiveClock) *Simulator {
	return &Simulator{search: installed, clock: clock}
}

// Run calls steps with the cluster as it is now, and undoes their changes. A running scheduler waits meanwhile.
// Run waits for the current scheduling cycle to end, so a plugin must not call it.
func (s *Simulator) Run(ctx context.Context, steps func(*Simulation) error) error {
	return s.RunLazily(ctx, func(sim *Simulation) error {
		if err := sim.snapshot.Copy(); err != nil {
			return err
		}
		return steps(sim)
	})
}

// RunLazily is Run for steps that may change little. The nodes are copied only when a change needs it, and NodeInfos that were read before then go stale.
func (s *Simulator) RunLazily(ctx context.Context, steps func(*Simulation) error) error {
	return s.search.Lend(ctx, func(lent search.Lent) error {
		sim := &Simulation{lent: lent, snapshot: lent.Snapshot, searches: lent.Searches, clock: s.clock, nominees: sets.New[types.UID](), sliceBegan: time.Now()}
		sim.rebase()
		lent.Nominations.Ignore(sim.nominees)
		defer func() { sim.unreserve(ctx, func(*v1.Pod) bool { return true }) }()
		return steps(sim)
	})
}

// Simulation is a cluster that may be changed. It must not be used after Run returns. Every pod that is put into it needs a UID.
type Simulation struct {
	lent     search.Lent
	snapshot *upstream.Loan
	searches map[string]*search.Search
	clock    clock.PassiveClock
	revision cycle.Changes
	// nominees are the pods whose nominations do not count, since the simulation places them itself.
	nominees sets.Set[types.UID]
	// reserved are the pods for which Reserve has run. Plugins track their volumes and devices outside the snapshot, so each needs an Unreserve.
	reserved []reservation
	// sliceBegan is when the simulation began or last gave way. stale is set once it has given way.
	sliceBegan time.Time
	stale      bool
	// journal is set during a Sketch.
	journal *[]change
}

type reservation struct {
	profile framework.Framework
	state   fwk.CycleState
	pod     *v1.Pod
}

// Nodes returns the nodes, with their pods. They are valid until the next change.
func (s *Simulation) Nodes() []fwk.NodeInfo {
	nodes, _ := s.snapshot.List() // A snapshot has no errors.
	return nodes
}

// Node returns one node, which is valid until the next change.
func (s *Simulation) Node(name string) (fwk.NodeInfo, error) { return s.snapshot.Get(name) }

// Route returns where the pod may go, and the cycle state that the router wrote. It tries no node.
func (s *Simulation) Route(ctx context.Context, profile string, pod *v1.Pod) (route scope.Route, _ fwk.CycleState) {
	state := s.newState()
	if searcher := s.searches[profile]; searcher != nil {
		route = searcher.Route(ctx, state, pod)
	}
	return route, state
}

func (s *Simulation) newState() fwk.CycleState {
	state := framework.NewCycleState()
	cycle.Simulated.Write(state, s.clock)
	cycle.Revision.Write(state, s.revision)
	return state
}

func (s *Simulation) rebase() { s.revision = cycle.Changes{Base: new(byte)} }

func (s *Simulation) search(ctx context.Context, profile string, pod *v1.Pod) (*search.Search, fwk.CycleState, search.Result, error) {
	return s.searchWithin(ctx, profile, pod, cycle.Limits{})
}

func (s *Simulation) searchWithin(ctx context.Context, profile string, pod *v1.Pod, limits cycle.Limits) (*search.Search, fwk.CycleState, search.Result, error) {
	searcher, state := s.searches[profile], s.newState()
	if searcher == nil {
		return nil, nil, search.Result{}, fmt.Errorf("there is no profile %q", profile)
	}
	cycle.Confined.Write(state, limits)
	result, err := searcher.Run(ctx, state, pod)
	return searcher, state, result, err
}

// Place finds a node, and puts a copy of the pod there with its volumes and devices. It returns that copy, or why no node fits. It never preempts.
// It fails for a pod that really holds devices: place a replacement with a UID of its own instead.
// It also fails while one of the pod's claims is being bound: try again later.
func (s *Simulation) Place(ctx context.Context, profile string, pod *v1.Pod) (placed *v1.Pod, refusal *search.Refusal, _ error) {
	searcher, state, result, err := s.search(ctx, profile, pod)
	if err != nil || result.Refusal != nil {
		return nil, result.Refusal, err
	}
	if err := s.checkReserve(searcher.Profile, pod); err != nil {
		return nil, nil, err
	}
	placed, err = s.reserve(ctx, searcher, state, pod, result.SuggestedHost)
	return placed, nil, err
}

// checkReserve fails if the simulation's Unreserve for this pod would release a real pod's volume or device.
func (s *Simulation) checkReserve(profile framework.Framework, pod *v1.Pod) error {
	if holds, err := upstream.HasReservedClaims(profile, pod); holds || err != nil {
		return cmp.Or(err, fmt.Errorf("pod %s holds a ResourceClaim, which placing it again would release", klog.KObj(pod)))
	}
	if claim := s.snapshot.BindingClaim(profile, pod); claim != "" {
		return fmt.Errorf("claim %q is being bound for a real pod, whose volume placing pod %s would release", claim, klog.KObj(pod))
	}
	return nil
}

func (s *Simulation) reserve(ctx context.Context, searcher *search.Search, state fwk.CycleState, pod *v1.Pod, node string) (*v1.Pod, error) {
	placed := pod.DeepCopy()
	placed.Spec.NodeName = node
	if status := searcher.Profile.RunReservePluginsReserve(ctx, state, placed, placed.Spec.NodeName); !status.IsSuccess() {
		searcher.Profile.RunReservePluginsUnreserve(ctx, state, placed, placed.Spec.NodeName)
		return nil, fmt.Errorf("reserving node %q: %w", placed.Spec.NodeName, status.AsError())
	}
	s.reserved = append(s.reserved, reservation{searcher.Profile, state, placed})
	if zone, fellBack := cycle.FellBackFrom.Read(state); fellBack {
		metav1.SetMetaDataAnnotation(&placed.ObjectMeta, settings.FellBackFrom, zone) // Otherwise the pod's node would count as its group's zone.
	}
	return placed, s.AddPod(placed)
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
		s.IgnoreNomination(pod.UID)
	}
	s.revision.Added++
	return s.record(pod, true, s.snapshot.AddPod(info))
}

// IgnoreNomination keeps a pod's nomination, or its gang's reservation for it, from taking room in the simulation.
func (s *Simulation) IgnoreNomination(pod types.UID) { s.lent.Nominations.IgnoreToo(s.nominees, pod) }

// RemovePod takes a pod off its node. A real pod's volumes and devices stay taken, as they do in preemption.
func (s *Simulation) RemovePod(ctx context.Context, pod *v1.Pod) error {
	s.unreserve(ctx, func(other *v1.Pod) bool { return other.UID == pod.UID })
	s.rebase()
	return s.record(pod, false, s.snapshot.RemovePod(klog.FromContext(ctx), pod))
}

// RemoveNodes takes nodes away with their pods. Each call costs as much as copying the cluster.
func (s *Simulation) RemoveNodes(ctx context.Context, names ...string) error {
	s.unreserve(ctx, func(pod *v1.Pod) bool { return slices.Contains(names, pod.Spec.NodeName) })
	s.rebase()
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
