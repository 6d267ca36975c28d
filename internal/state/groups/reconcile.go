package groups

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
)

// A record is marked idle once its group has been idle for TTL ÷ idleMarkDivisor, so that short gaps between
// members cost no write. For an unmarked record, a new leader counts the idle time from zero.
const idleMarkDivisor = 10

// reconcile is the leader's work on one group, which the log calls a "keeper pass". It requeues the members that
// are due, and takes one step to bring the record up to date.
func (s *Store) reconcile(ctx context.Context, id ID) error {
	e, retry := s.acquire(id)
	if e == nil {
		return nil
	}
	defer s.release(e)
	if s.logger.V(4).Enabled() {
		s.logPass(e, len(retry))
	}
	requeue.Activate(ctx, s.activator, retry)
	select {
	case e.writeLock <- struct{}{}:
		defer func() { <-e.writeLock }()
	default:
		return nil // A Reservation holds the lock, and queues another reconcile when it ends.
	}
	if step := s.nextStep(e); step != nil {
		return step(ctx)
	}
	return nil
}

// acquire keeps the entry from being dropped until release, and returns the members to requeue.
func (s *Store) acquire(id ID) (*entry, []*v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(id)
	if e == nil {
		return nil, nil
	}
	e.users++
	if retryPod := s.dueRetry(e); !e.needsRequeue {
		return e, retryPod
	}
	e.needsRequeue = false
	return e, slices.DeleteFunc(slices.Collect(maps.Values(e.pods.pending)), func(pod *v1.Pod) bool { return e.reserved.Has(pod.UID) })
}

func (s *Store) release(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.users--
	s.dropIfUnused(e)
}

// nextStep returns the API request that the record needs now, or nil. A record that an operator deleted is not
// written again until another member is bound.
func (s *Store) nextStep(e *entry) func(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := e.record
	if len(e.reserved) > 0 {
		return nil
	}
	if current == nil {
		if zone := s.membersZone(e); zone != "" && e.adoptedBy != nil {
			first := newRecord(e.id.Group, e.adoptedBy, zone)
			return func(ctx context.Context) error { return s.write(ctx, e, first, nil) }
		}
		return nil
	}
	wanted := *current
	wanted.Founder = Founder{}
	write := func(ctx context.Context) error { return s.write(ctx, e, &wanted, current) }

	answer := s.refresh(e)
	wanted.Moved = current.Moved && e.pods.anyOutside(current.Zone, s.surroundings(e))
	if fallbackZone := s.movesTo(e, answer); fallbackZone != "" {
		wanted.Zone, wanted.IdleSince, wanted.Moved = fallbackZone, time.Time{}, false
		return write
	}
	// Nor is a group idle while members have yet to follow an operator's move, or while a member's volume keeps it in its zone.
	if answer.Occupied || current.Moved || answer.Anchored {
		e.idleSince, wanted.IdleSince = time.Time{}, time.Time{}
		if wanted.Zone = cmp.Or(answer.Zone, current.Zone); wanted.Zone == current.Zone && wanted.Moved == current.Moved && current.IdleSince.IsZero() {
			return nil
		}
		return write
	}
	if e.verification != proven {
		failedHere := e.verification == doubted
		return func(ctx context.Context) error { return s.checkFounder(ctx, e, current, failedHere) }
	}

	now := s.clock.Now()
	if e.idleSince.IsZero() {
		e.idleSince = now
	}
	if e.expired(now) {
		return func(ctx context.Context) error { return s.delete(ctx, e, current) }
	}
	due := e.idleSince.Add(current.TTL)
	if current.IdleSince.IsZero() {
		if due = e.idleSince.Add(current.TTL / idleMarkDivisor); !now.Before(due) {
			wanted.IdleSince = e.idleSince
			return write
		}
	}
	s.queue.AddAfter(e.id, due.Sub(now))
	return nil
}

// checkFounder deletes a record whose founder was never bound, and otherwise marks it proven. A founder that is gone
// counts as bound, since it may have run and ended, unless failedHere says that this process saw its Binding fail.
func (s *Store) checkFounder(ctx context.Context, e *entry, record *Record, failedHere bool) error {
	cached, err := s.pods.Pods(record.Namespace).Get(record.Founder.Name)
	if failedHere || err == nil && cached.UID == record.Founder.UID && cached.Spec.NodeName == "" {
		// Only the API server knows whether a Binding that got no reply arrived.
		live, err := s.client.CoreV1().Pods(record.Namespace).Get(ctx, record.Founder.Name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if bound := err == nil && live.UID == record.Founder.UID && live.Spec.NodeName != ""; !bound && s.disprove(e, record) {
			return s.delete(ctx, e, record)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.record == record {
		s.prove(e, "its founder is bound, or is gone and counts as bound")
	}
	s.changed(e)
	return nil
}

// disprove notes that the record's founder was not bound. It reports false if another member has been bound there since.
func (s *Store) disprove(e *entry, record *Record) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.verification == proven {
		return false
	}
	e.disproven = record
	return true
}
