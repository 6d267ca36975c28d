package simulate

import (
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	// SampledAbove is the number of nodes above which kube-scheduler scores only a sample, and Bulk uses excerpts.
	SampledAbove = 100
	// preemptionSample is how many nodes are tried for victims before all are.
	preemptionSample = 16
)

// Bulk places thousands of pods in a simulation, with preemption. For each pod the plugins would walk all pods of the cluster.
// So in a large cluster they are first shown an excerpt: a few nodes of every nodeClass, and the pod's related pods (see relatedIndex).
// A pod that fits in the excerpt fits in the cluster. All changes to the simulation must go through the Bulk.
type Bulk struct {
	sim *Simulation
	// lowest is a lower bound on the priorities of all pods.
	lowest int32
	// placed are the pods whose Reserve has not been undone, because they may have volumes or devices.
	placed sets.Set[*v1.Pod]
	// The remaining fields are nil in a small cluster.
	uncached map[string]*search.Search
	related  *relatedIndex
	classes  *nodeClasses
	failures map[string]*knownFailure
	// freed logs the node of each pod that was removed.
	freed []fwk.NodeInfo
}

// Request is a pod to place, and what its settings make it depend on beyond its spec.
type Request struct {
	Profile string
	Pod     *v1.Pod
	// NodeLabels are the node label keys that the settings read.
	NodeLabels []string
	// GroupKey is the pod's group-by label. HasShare is set if its home depends on the other pods of its controller.
	GroupKey string
	HasShare bool
	// Opaque is set if the pod depends on anything else, such as a profile's hard default spread. It then gets no excerpt.
	Opaque bool
	// Hopeless is set if the caller knows that more room would not help. The pod then does not preempt, and no node outside its excerpt is tried.
	Hopeless bool
}

// Outcome is either the placed copy of the pod and its victims, or why no node fits. Pods of one shape may share a Refusal.
type Outcome struct {
	Placed  *v1.Pod
	Victims []*v1.Pod
	Refusal *search.Refusal
}

// NewBulk returns a Bulk that takes over sim.
func NewBulk(sim *Simulation) *Bulk {
	b := &Bulk{sim: sim, lowest: math.MaxInt32, placed: sets.New[*v1.Pod]()}
	if nodes := sim.Nodes(); len(nodes) > SampledAbove {
		b.uncached, b.related, b.classes = map[string]*search.Search{}, newRelatedIndex(), newNodeClasses(nodes)
		b.failures = map[string]*knownFailure{}
		for name, searcher := range sim.searches {
			b.uncached[name] = searcher.Uncached()
		}
	}
	for _, node := range sim.Nodes() {
		for _, pod := range node.GetPods() {
			b.note(pod.GetPod())
		}
	}
	return b
}

func (b *Bulk) note(pod *v1.Pod) {
	if b.lowest = min(b.lowest, corev1helpers.PodPriority(pod)); b.related != nil {
		b.related.add(pod)
	}
}

// Add puts a pod on the node that it names, whether or not it fits.
func (b *Bulk) Add(pod *v1.Pod) error {
	b.note(pod)
	return b.sim.AddPod(pod)
}

// Remove takes a pod off its node. It needs the same pointer that was added, or that Place returned.
func (b *Bulk) Remove(ctx context.Context, pod *v1.Pod) error {
	if node, err := b.sim.Node(pod.Spec.NodeName); err == nil && b.related != nil {
		b.related.remove(pod)
		b.freed = append(b.freed, node)
	}
	if !b.placed.Has(pod) { // It has nothing to unreserve, so skip the walk over all reservations.
		b.sim.rebase()
		return b.sim.snapshot.RemovePod(klog.FromContext(ctx), pod)
	}
	return b.sim.RemovePod(ctx, pod)
}

// Inspect calls look with the part of the simulation that the request depends on. look must change nothing.
func (b *Bulk) Inspect(r Request, look func(*Simulation)) error {
	return b.within(b.excerptFor(r), func() error {
		look(b.sim)
		return nil
	})
}

// Place puts a copy of the pod on a node, and evicts pods of lower priority if it has to.
func (b *Bulk) Place(ctx context.Context, r Request) (Outcome, error) {
	part, home := b.excerptFor(r), scope.Scope{}
	if part != nil {
		outcome, err := b.placeWithin(ctx, r, part)
		if err != nil || outcome.Placed != nil || r.Hopeless || part.isConclusive(r.Pod, outcome.Refusal) {
			return outcome, err
		}
		home = outcome.Refusal.Home
	}
	outcome, failure, err := b.placeAnywhere(ctx, r, part)
	if err != nil || outcome.Placed != nil || r.Hopeless || !b.mayPreempt(r.Pod) || failure != nil && failure.noVictims {
		return outcome, err
	}
	var found upstream.Preemption
	if part != nil {
		nodes := b.withVictims(r.Pod, outcome.Refusal, home)
		if len(nodes) == 0 {
			if failure != nil {
				failure.noVictims = true
			}
			return outcome, nil
		}
		part = part.around(nodes)
		found, err = b.preemptWithin(ctx, r, part)
	}
	if err == nil && found.Node == "" {
		found, err = b.preemptWithin(ctx, r, nil)
	}
	if err != nil || found.Node == "" {
		return outcome, err
	}
	return b.evictAndPlace(ctx, r, found, part)
}

// within calls steps while the simulation shows only part, or the whole cluster if part is nil.
func (b *Bulk) within(part *excerpt, steps func() error) error {
	if part == nil {
		return steps()
	}
	restore, err := b.sim.snapshot.Show(part.Excerpt)
	if err != nil {
		return err
	}
	defer restore()
	cached := b.sim.searches
	b.sim.searches = b.uncached
	defer func() { b.sim.searches = cached }()
	return steps()
}

func (b *Bulk) placeWithin(ctx context.Context, r Request, part *excerpt) (outcome Outcome, _ error) {
	err := b.within(part, func() (err error) {
		outcome.Placed, outcome.Refusal, err = b.sim.Place(ctx, r.Profile, r.Pod)
		return err
	})
	if err != nil || outcome.Placed == nil {
		return outcome, err
	}
	if b.keep(ctx, r.Pod, outcome.Placed); part != nil {
		return outcome, b.Add(outcome.Placed)
	}
	b.note(outcome.Placed)
	return outcome, nil
}

// keep saves memory after a pod is placed: the copy shares the original's spec, and its cycle state is dropped unless it has claims.
// The two would otherwise be a quarter of the heap.
func (b *Bulk) keep(ctx context.Context, pod, placed *v1.Pod) {
	node := placed.Spec.NodeName
	placed.Spec = pod.Spec
	placed.Spec.NodeName = node
	last := len(b.sim.reserved) - 1
	if HasClaims(pod) || last < 0 || b.sim.reserved[last].pod != placed {
		b.placed.Insert(placed)
		return
	}
	r := b.sim.reserved[last]
	r.profile.RunReservePluginsUnreserve(ctx, r.state, placed, node)
	b.sim.reserved = slices.Delete(b.sim.reserved, last, last+1)
}

func (b *Bulk) mayPreempt(pod *v1.Pod) bool {
	return corev1helpers.PodPriority(pod) > b.lowest && ptr.Deref(pod.Spec.PreemptionPolicy, "") != v1.PreemptNever
}

// withVictims returns a few of the nodes on which an eviction might help, those of the pod's home first.
func (b *Bulk) withVictims(pod *v1.Pod, refusal *search.Refusal, within scope.Scope) []fwk.NodeInfo {
	isLower := func(other fwk.PodInfo) bool {
		return corev1helpers.PodPriority(other.GetPod()) < corev1helpers.PodPriority(pod)
	}
	var home, away []fwk.NodeInfo
	refusal.Diagnosis.NodeToStatus.ForEachExplicitNode(func(name string, status *fwk.Status) {
		if len(home) == preemptionSample || status.Code() != fwk.Unschedulable {
			return
		}
		switch node, err := b.sim.Node(name); {
		case err != nil || !slices.ContainsFunc(node.GetPods(), isLower):
		case within.Contains(node.Node()):
			home = append(home, node)
		default:
			away = append(away, node)
		}
	})
	return append(home, away[:min(len(away), preemptionSample-len(home))]...)
}

// preemptWithin dry-runs DefaultPreemption as the scheduler would run it: first in the pod's home, and then on all nodes.
func (b *Bulk) preemptWithin(ctx context.Context, r Request, part *excerpt) (found upstream.Preemption, _ error) {
	err := b.within(part, func() error {
		searcher, state, result, err := b.sim.search(ctx, r.Profile, r.Pod)
		if err != nil || result.Refusal == nil || result.Refusal.Outright || result.Refusal.PreemptionUseless(ctx, state, r.Pod) {
			return err
		}
		found, err = dryRunPreemption(ctx, searcher, state, r.Pod, result.Refusal)
		return err
	})
	return found, err
}

func (b *Bulk) evictAndPlace(ctx context.Context, r Request, found upstream.Preemption, part *excerpt) (Outcome, error) {
	for _, victim := range found.Victims {
		if err := b.Remove(ctx, victim); err != nil {
			return Outcome{}, err
		}
	}
	if node, err := b.sim.Node(found.Node); part != nil && err == nil {
		part = part.around([]fwk.NodeInfo{node})
	}
	outcome, err := b.placeWithin(ctx, r, part)
	if outcome.Placed != nil {
		outcome.Victims = found.Victims
		return outcome, err
	}
	// The evictions changed the pod's route, or removed a pod that it has an affinity to. Put the victims back.
	for _, victim := range found.Victims {
		if err := b.Add(victim); err != nil {
			return Outcome{}, err
		}
	}
	return outcome, err
}
