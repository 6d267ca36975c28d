package search

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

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

// Offers are the nodes whose new room has yet to be offered to someone who comes before a pod.
type Offers interface {
	Cover(node fwk.NodeInfo) bool
	// Await has the pod called, through the queue's ForTurns, once one of those nodes has been offered.
	Await(node fwk.NodeInfo)
}

// GiveWayTo must be called before the scheduler runs.
func (in *Installed) GiveWayTo(precedence Precedence) {
	in.precedence = precedence
	for _, s := range in.searches {
		s.onOffer = func(pod *v1.Pod) Offers {
			if in.Queue.HasWaitedEnough(pod.UID) {
				return nil
			}
			return precedence.OnOffer(pod)
		}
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
func (a *attempt) avoidOffers(ctx context.Context, found Result, err error) (Result, error) {
	if err != nil || found.Refusal != nil || a.onOffer == nil || a.state.IsPodGroupSchedulingCycle() || cycle.Resizing(a.pod) {
		return found, err
	}
	offers, node := a.offersOn(found.SuggestedHost)
	if offers == nil {
		return found, nil
	}
	candidates, others := a.candidates(ctx, found.Scope, found.Scope.Key() == a.route.Open.Key()), sets.New[string]()
	for _, other := range a.nodes {
		if name := other.Node().Name; (candidates == nil || candidates.Has(name)) && !offers.Cover(other) {
			others.Insert(name)
		}
	}
	if len(others) > 0 {
		second, err := a.choose(ctx, upstream.Pass{Among: others}, found.Scope)
		if err != nil {
			return Result{}, err
		}
		if second.Refusal == nil {
			if offers, node = a.offersOn(second.SuggestedHost); offers == nil {
				return second, nil
			}
		}
	}
	klog.FromContext(ctx).V(4).Info("The pod waits until its node has been offered to a gang", "node", node.Node().Name)
	offers.Await(node)
	return Result{Aside: true}, nil
}

// offersOn returns nil unless the node is on offer.
func (a *attempt) offersOn(name string) (Offers, fwk.NodeInfo) {
	if offers := a.onOffer(a.pod); offers != nil {
		if node, err := a.Profile.SnapshotSharedLister().NodeInfos().Get(name); err == nil && offers.Cover(node) {
			return offers, node
		}
	}
	return nil, nil
}
