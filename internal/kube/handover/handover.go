// Package handover makes a leader whose watches have stalled give its lease to a healthy standby.
//
// The two agree through annotations on the leader's Lease, which both read or write all the time anyway:
// the leader says that it has stalled, a standby offers to take over, and the leader stops.
// With no offer, the leader goes on with its stale cache.
package handover

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

// Each annotation holds a replica's identity.
const (
	stalledKey   = "zone-scheduler.io/stalled"
	successorKey = "zone-scheduler.io/successor"
)

// Watches is the health of one replica's watches.
type Watches interface {
	// Check returns an error while any watch is stalled.
	Check() error
	// CurrentSince reports whether every watch has been seen to work after that time.
	CurrentSince(time.Time) bool
}

// Install adds the handover to an election's lock, before the election starts. resign must stop the replica, which releases its lease.
func Install(lock *resourcelock.LeaseLock, watches Watches, clock clock.PassiveClock, resign func()) {
	lock.Client = &replica{LeaseInterface: lock.Client.Leases(lock.LeaseMeta.Namespace), identity: lock.Identity(), watches: watches, clock: clock, resign: resign}
}

// replica wraps the leader elector's Lease client. It needs no lock, since the elector sends one request at a time.
type replica struct {
	coordinationclient.LeaseInterface
	identity string
	watches  Watches
	clock    clock.PassiveClock
	resign   func()

	// noStallSeen is when this replica last saw no stalled leader. ownLastStall is when its own watches were last stalled.
	noStallSeen, ownLastStall time.Time
}

func (r *replica) Leases(string) coordinationclient.LeaseInterface { return r }

// Update is how a replica takes, renews or releases the lease. After a standby's offer it conflicts, and the elector retries with the new Lease.
func (r *replica) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	stall, successor := r.watches.Check(), lease.Annotations[successorKey]
	switch {
	case stall == nil || holder(lease) != r.identity:
		delete(lease.Annotations, stalledKey)
		delete(lease.Annotations, successorKey)
	case lease.Annotations[stalledKey] != r.identity:
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, stalledKey, r.identity)
		delete(lease.Annotations, successorKey) // That offer was made to an earlier leader.
	case successor != "":
		klog.FromContext(ctx).Error(stall, "Stopping, so that a standby with a current cache takes the lease", "standby", successor)
		r.resign()
	}
	return r.LeaseInterface.Update(ctx, lease, options)
}

// Get is how a standby checks whether the lease is free. A healthy standby also makes its offer here.
func (r *replica) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	if r.watches.Check() != nil {
		r.ownLastStall = r.clock.Now()
	}
	lease, err := r.LeaseInterface.Get(ctx, name, options)
	if err != nil || !r.hasStalledLeader(lease) {
		r.noStallSeen = r.clock.Now()
		return lease, err
	}
	if lease.Annotations[successorKey] != "" || !r.isHealthy() {
		return lease, nil
	}
	offer := lease.DeepCopy()
	offer.Annotations[successorKey] = r.identity
	if offer, err = r.LeaseInterface.Update(ctx, offer, metav1.UpdateOptions{}); err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot offer to follow the stalled leader; trying again", "cause", err)
		return lease, nil
	}
	return offer, nil
}

// hasStalledLeader is false on the first Get, which only sets noStallSeen for isHealthy.
func (r *replica) hasStalledLeader(lease *coordinationv1.Lease) bool {
	leader := holder(lease)
	return leader != "" && leader != r.identity && lease.Annotations[stalledKey] == leader && !r.noStallSeen.IsZero()
}

// isHealthy keeps replicas that share a fault from handing over in a circle. A stall takes time to show, so the watches must have
// worked since the leader's stall was seen. After a stall of its own the replica waits, so that the leader has time to recover too.
func (r *replica) isHealthy() bool {
	return r.watches.CurrentSince(r.noStallSeen) && r.clock.Since(r.ownLastStall) > apiclient.StaleAfter
}

func holder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }
