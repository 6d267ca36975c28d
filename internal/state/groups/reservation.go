package groups

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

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
		if !e.lastAnswer.Settled || e.lastAnswer.Zone != zone {
			s.log(e, zone).V(2).Info("Reserved a zone for the group", "cause", "its founder has a node there", "pod", pod.Name)
		}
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
	if r.claimed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	select {
	case r.entry.writeLock <- struct{}{}:
		r.hasWriteLock = true
	case <-ctx.Done():
		return fmt.Errorf("waiting for the first pod of group %s to be bound: %w", message.Quote(r.entry.id.String()), ctx.Err())
	}
	wanted, current, founding, err := r.wantedRecord()
	if wanted != nil {
		err = r.store.write(ctx, r.entry, wanted, current)
	}
	if err != nil {
		return fmt.Errorf("recording the zone of group %s: %w", message.Quote(r.entry.id.String()), err)
	}
	r.claimed = true
	if !founding {
		r.releaseWriteLock()
	}
	return nil
}

// wantedRecord returns the record to write over current, or nil if current will do. founding is set if this zone
// has neither a proven record nor a bound member.
func (r *Reservation) wantedRecord() (wanted, current *Record, founding bool, err error) {
	s, e := r.store, r.entry
	s.mu.Lock()
	defer s.mu.Unlock()
	current = e.record
	wanted = newRecord(e.id.Group, r.policy, r.zone)
	wanted.Moved = current != nil && current.Moved && current.Zone == r.zone
	live := e.provenIn(r.zone) && !e.expired(s.clock.Now())
	if founding = !live && s.membersZone(e) != r.zone; founding {
		if stored := e.recordedZone(); stored != "" && stored != r.zone && stored != e.replaces {
			return nil, nil, false, fmt.Errorf("another writer has just recorded zone %s", message.Quote(stored))
		}
		wanted.Founder = r.pod
	}
	sameTTL := current != nil && (current.TTL-wanted.TTL).Abs() < time.Second
	if sameTTL && current.Zone == r.zone && current.IdleSince.IsZero() && (live || current.Founder == r.pod) {
		return nil, current, founding, nil
	}
	return wanted, current, founding, nil
}

func (r *Reservation) releaseWriteLock() {
	if r.hasWriteLock {
		r.hasWriteLock = false
		<-r.entry.writeLock
	}
}

// Bound ends the reservation of a pod that was bound.
func (r *Reservation) Bound() {
	r.end(func(e *entry) {
		if e.record != nil && e.record.Zone == r.zone {
			r.store.prove(e, "a member is bound there")
			e.idleSince = time.Time{}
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
		// A zone that was recorded is given up later, by reconcile.
		if len(e.reserved) == 0 && e.recordedZone() != r.zone && r.store.membersZone(e) != r.zone {
			r.store.log(e, r.zone).V(2).Info("Gave up the group's zone", "cause", "its founder failed before the zone was recorded", "pod", r.pod.Name)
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
