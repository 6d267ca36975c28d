package search

import (
	"cmp"
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/search/batching"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Precedence is whoever must be offered free room before some pods are.
type Precedence interface {
	// Ahead returns nil if the pod may look for room now. Otherwise it waits until ready is closed, or until the given time.
	Ahead(pod *v1.Pod) (ready <-chan struct{}, until time.Time)
	// Deferring returns the pods whose holds give way to this one.
	Deferring(pod *v1.Pod) sets.Set[types.UID]
	// OnOffer returns nil if the pod may take any room that it has seen so far.
	OnOffer(pod *v1.Pod) Offers
}

// Offers are the nodes on which someone who comes before a pod may be about to take room.
type Offers interface {
	Cover(node fwk.NodeInfo) bool
	// Await has the pod called, through the queue's ForTurns, once one of those nodes has been offered.
	Await(node fwk.NodeInfo)
	// Patience is when a pod that has waited so long for one of them should look again. If it is not above 0, the pod has waited enough.
	Patience(node string, waited time.Duration) time.Duration
	// End has a node's offer lapse for all pods, and calls those that wait. It reports whether there was one to end.
	End(node string) bool
}

// GiveWayTo must be called before the scheduler runs.
func (in *Installed) GiveWayTo(precedence Precedence) {
	in.precedence = precedence
	for _, s := range in.searches {
		s.precedence, s.queue = precedence, in.Queue
	}
}

// giveWay lends the snapshot to the gangs that come before the pod. It asks once the snapshot
// has been updated, so that the pod sees no room which they have not been offered.
func (h hooks) giveWay(ctx context.Context, handle fwk.Handle, pod *v1.Pod) error {
	var limit <-chan time.Time
	for waits := true; waits; {
		ready, until := h.precedence.Ahead(pod)
		if ready == nil {
			return nil
		}
		if limit == nil {
			limit = time.After(time.Until(until))
		}
		h.snapshot.endCycle()
		select {
		case <-ready:
		case <-limit:
			waits = false
		}
		h.snapshot.beginCycle()
		if _, err := h.updateSnapshot(ctx, handle); err != nil {
			return err
		}
	}
	return nil
}

// avoidOffers keeps a pod off the nodes that are on offer. It stays in the scope that it has found, since it is only a matter of time.
// The offers are asked for after each pass, because holds, volumes and devices change under a running cycle.
func (a *attempt) avoidOffers(ctx context.Context, found Result, ranking *batching.Slot) (Result, error) {
	offers := a.offers()
	if !a.covers(offers, found.SuggestedHost) {
		return found, nil
	}
	candidates, others := a.candidates(ctx, found.Scope, found.Scope.Key() == a.route.Open.Key()), sets.New[string]()
	for _, other := range a.nodes {
		if name := other.Node().Name; (candidates == nil || candidates.Has(name)) && !offers.Cover(other) {
			others.Insert(name)
		}
	}
	if len(others) > 0 {
		second, err := a.choose(ctx, upstream.Pass{Among: others, Scored: ranking.Store}, found.Scope)
		if err != nil {
			return Result{}, err
		}
		if second.Refusal == nil {
			if found, offers = second, a.offers(); !a.covers(offers, found.SuggestedHost) {
				return found, nil
			}
		}
	}
	// A node that keeps changing would stay on offer for ever, so the wait for it goes on. That for another starts anew.
	host, wait := found.SuggestedHost, a.queue.WaitOf(a.pod.UID)
	if !a.covers(offers, wait.Node) || offers.Patience(host, wait.Lasted) <= 0 && offers.Patience(wait.Node, wait.Lasted) > 0 {
		wait = upstream.Wait{}
	}
	switch {
	case a.await(ctx, offers, host, wait):
	case offers.End(host): // A higher pod may have waited less long, so the queue says who goes first.
		a.queue.SetAside(a.pod.UID, "", 0)
	default:
		return found, nil
	}
	return Result{Aside: true}, nil
}

// awaitBeforePreempting has a pod wait that could evict for room which is on offer: the gang might take that, and the victims die in vain.
// Its waits for all nodes count as one, since a cluster that keeps changing always has such a node.
func (a *attempt) awaitBeforePreempting(ctx context.Context, refused Result) Result {
	if refused.Refusal.Outright || a.pod.Status.NominatedNodeName != "" || ptr.Deref(a.pod.Spec.PreemptionPolicy, v1.PreemptLowerPriority) == v1.PreemptNever {
		return refused
	}
	offers := a.offers()
	if offers == nil {
		return refused
	}
	wait := a.queue.WaitOf(a.pod.UID)
	for _, node := range a.nodes {
		name := node.Node().Name
		if refused.Refusal.Diagnosis.NodeToStatus.Get(name).Code() == fwk.Unschedulable && offers.Cover(node) &&
			upstream.WithoutLowerPods(ctx, a.Profile, a.state, a.pod, node).IsSuccess() && a.await(ctx, offers, name, wait) {
			return Result{Aside: true}
		}
	}
	return refused
}

// await sets the pod aside for a node, unless it has waited enough.
func (a *attempt) await(ctx context.Context, offers Offers, name string, soFar upstream.Wait) bool {
	patience := offers.Patience(name, soFar.Lasted)
	if patience <= 0 {
		return false
	}
	klog.FromContext(ctx).V(4).Info("The pod waits until its node has been offered to a gang", "node", name)
	node, _ := a.Profile.SnapshotSharedLister().NodeInfos().Get(name) // It has just been found there.
	a.queue.SetAside(a.pod.UID, cmp.Or(soFar.Node, name), patience)
	offers.Await(node)
	return true
}

func (a *attempt) offers() Offers {
	if a.precedence == nil || a.state.IsPodGroupSchedulingCycle() || cycle.Resizing(a.pod) {
		return nil
	}
	return a.precedence.OnOffer(a.pod)
}

func (a *attempt) covers(offers Offers, name string) bool {
	if offers == nil {
		return false
	}
	node, err := a.Profile.SnapshotSharedLister().NodeInfos().Get(name)
	return err == nil && offers.Cover(node)
}
