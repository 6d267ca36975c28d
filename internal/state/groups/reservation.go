package groups

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// claimTimeout bounds a member's wait for its founder's Binding and for the record's write.
const claimTimeout = 15 * time.Second

// Reservation is a member that has a node in the group's zone but is not bound yet. It ends with Bound or Failed.
type Reservation struct {
	store        *Store
	entry        *entry
	pod          Founder
	zone         string
	policy       *zones.Policy
	hasWriteLock bool
	claimed      bool
	ended        bool
}

// Reserve makes zone the group's zone in memory at once, before any write, so that the next member goes there too.
func (s *Store) Reserve(group zones.Group, policy *zones.Policy, pod *v1.Pod, zone string) *Reservation {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, policy.Labels)
	if len(e.reserved) == 0 {
		e.replaces = e.foundRecorded
	}
	e.reserved.Insert(pod.UID)
	e.reservedZone = zone
	e.users++
	s.refresh(e)
	return &Reservation{store: s, entry: e, pod: Founder{Name: pod.Name, UID: pod.UID}, zone: zone, policy: policy}
}

// Claim stores the zone, if it is not stored yet, and must succeed before the pod is bound.
//
// A first record names this pod as its founder, and other members wait until its Binding has succeeded or
// failed. So after a crash, that one pod tells whether any member was bound.
func (r *Reservation) Claim(ctx context.Context) error {
	if r.claimed { // If an ignorable extender fails to bind the pod, Bind follows PreBind.
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	s, e, group := r.store, r.entry, message.Quote(r.entry.id.String())
	if err := e.writeLock.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for the first pod of group %s to be bound: %w", group, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.hasWriteLock = true
	current, wanted := e.record, newRecord(e.id.Group, r.policy, r.zone)
	live := e.provenIn(r.zone) && !e.expired(s.clock.Now())
	founding := !live && s.locator(e).membersZone() != r.zone
	if founding {
		if stored := e.recordedZone(); stored != "" && stored != r.zone && stored != e.replaces {
			return fmt.Errorf("recording the zone of group %s: another writer has just recorded zone %s", group, message.Quote(stored))
		}
		wanted.Founder = r.pod
	}
	sameZone := current != nil && current.Zone == r.zone
	wanted.Moved = sameZone && current.Moved
	if upToDate := sameZone && (current.TTL-wanted.TTL).Abs() < time.Second && current.IdleSince.IsZero() && (live || current.Founder == r.pod); !upToDate {
		if err := s.write(ctx, e, wanted, current); err != nil {
			return fmt.Errorf("recording the zone of group %s: %w", group, err)
		}
	}
	if r.claimed = true; !founding {
		r.releaseWriteLock()
	}
	return nil
}

func (r *Reservation) releaseWriteLock() {
	if r.hasWriteLock {
		r.hasWriteLock = false
		r.entry.writeLock.Release(1)
	}
}

// Bound ends the reservation of a pod that was bound.
func (r *Reservation) Bound() {
	r.end(func(e *entry) {
		if e.recordedZone() == r.zone {
			e.occupy(r.zone)
		}
		// The zone stays occupied until the informer shows the pod on its node.
		if e.pods.pending[r.pod.UID] == nil {
			e.reserved.Delete(r.pod.UID)
		}
	})
}

// Failed ends the reservation of a pod that, as far as is known, was not bound.
func (r *Reservation) Failed() {
	r.end(func(e *entry) {
		e.reserved.Delete(r.pod.UID)
		if e.verification == unchecked && e.record != nil && e.record.Founder == r.pod {
			e.verification = doubted
		}
	})
}

func (r *Reservation) end(outcome func(*entry)) {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	if r.ended {
		return
	}
	r.ended = true
	outcome(r.entry)
	r.releaseWriteLock()
	r.entry.users--
	r.store.changed(r.entry)
}

// ReserveFallback counts the pod in zone, as its group's fallback zone, at once, so that the next member goes there too.
// That lasts until the informer shows the pod bound, or failed is called.
func (s *Store) ReserveFallback(group zones.Group, labels zones.Labels, pod types.UID, zone string) (failed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, labels)
	put(&e.fallingBack, pod, zone)
	s.refresh(e)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if take(&e.fallingBack, pod) != "" && s.entries[e.id] == e {
			s.changed(e)
		}
	}
}
