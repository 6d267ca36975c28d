package groups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

// A record is marked idle once its group has been idle for TTL ÷ idleMarkDivisor, so that short gaps between
// members cost no write. For an unmarked record, a new leader counts the idle time from zero.
const idleMarkDivisor = 10

// reconcile takes one step to bring a group's record up to date. A record that an operator deleted is not written again until another member is bound.
func (s *Store) reconcile(ctx context.Context, id ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	if e == nil {
		return nil
	}
	defer s.dropIfUnused(e)
	if len(e.reserved) > 0 || !e.writeLock.TryAcquire(1) {
		return nil // A Reservation is in charge of the record, and its end queues the group again.
	}
	defer e.writeLock.Release(1)
	answer, current, l := s.refresh(e), e.record, s.locator(e)
	s.log(e, answer.Zone).V(4).Info("Reconciling the group", "occupied", answer.Occupied, "settled", answer.Settled)
	if current == nil {
		if answer.Occupied && e.adoptedBy != nil {
			return s.write(ctx, e, newRecord(id.Group, e.adoptedBy, answer.Zone), nil)
		}
		return nil
	}
	if l.now.Before(e.anchoredUntil) {
		s.queue.AddAfter(id, e.anchoredUntil.Sub(l.now))
	}
	wanted := *current
	wanted.Founder, wanted.IdleSince, wanted.Moved = Founder{}, time.Time{}, current.Moved && l.anyOutside(current.Zone)
	switch {
	case l.moves(answer):
		wanted.Zone, wanted.Moved = answer.FallbackZone, false
	// Nor is a group idle while members have yet to follow an operator's move, or while a member's volume keeps it in its zone.
	case answer.Occupied || current.Moved || answer.Anchored:
		e.idleSince, wanted.Zone = time.Time{}, cmp.Or(answer.Zone, current.Zone)
		if wanted.Zone == current.Zone && wanted.Moved == current.Moved && current.IdleSince.IsZero() {
			return nil
		}
	case e.verification != proven:
		return s.checkFounder(ctx, e, current)
	case e.expired(l.now):
		return s.delete(ctx, e, current, "it was idle for its TTL")
	default:
		e.idleSince = cmp.Or(e.idleSince, l.now)
		due := e.idleSince.Add(current.TTL)
		if current.IdleSince.IsZero() {
			due = e.idleSince.Add(current.TTL / idleMarkDivisor)
		}
		if l.now.Before(due) {
			s.queue.AddAfter(id, due.Sub(l.now))
			return nil
		}
		wanted.IdleSince = e.idleSince
	}
	return s.write(ctx, e, &wanted, current)
}

// checkFounder deletes a record whose founder was never bound, and otherwise marks it proven. A founder that is gone
// counts as bound, since it may have run and ended, unless this process saw its Binding fail.
func (s *Store) checkFounder(ctx context.Context, e *entry, record *Record) error {
	pod, err := s.cluster.Pods.Pods(record.Namespace).Get(record.Founder.Name)
	if e.verification == doubted || err == nil && pod.UID == record.Founder.UID && pod.Spec.NodeName == "" {
		s.unlocked(e, func() { // Only the API server knows whether a Binding that got no reply arrived.
			pod, err = s.handle.ClientSet().CoreV1().Pods(record.Namespace).Get(ctx, record.Founder.Name, metav1.GetOptions{})
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		// Another member may have been bound there meanwhile, which proves the record too.
		if bound := err == nil && pod.UID == record.Founder.UID && pod.Spec.NodeName != ""; !bound && e.verification != proven {
			return s.delete(ctx, e, record, "its founder was not bound")
		}
	}
	if e.record == record {
		e.verification = proven
	}
	s.changed(e)
	return nil
}

func (s *Store) delete(ctx context.Context, e *entry, current *Record, cause string) error {
	s.log(e, current.Zone).V(2).Info("Deleting the group's record", "cause", cause)
	return s.write(ctx, e, nil, current)
}

// write replaces current with wanted. Either may be nil. It fails if the stored record is no longer current, so
// two leaders that overlap cannot choose two zones.
func (s *Store) write(ctx context.Context, e *entry, wanted, current *Record) error {
	client := s.handle.ClientSet().CoordinationV1().Leases(s.namespace)
	var stored *coordinationv1.Lease
	var verb string
	var err, readErr error
	s.unlocked(e, func() {
		switch {
		case wanted == nil:
			unchanged := &metav1.Preconditions{UID: &current.UID, ResourceVersion: &current.ResourceVersion}
			verb, err = "delete", client.Delete(ctx, e.id.LeaseName(), metav1.DeleteOptions{Preconditions: unchanged})
		case current == nil:
			verb = "create"
			stored, err = client.Create(ctx, wanted.Lease(s.namespace), metav1.CreateOptions{})
		default:
			verb, wanted.UID, wanted.ResourceVersion = "update", current.UID, current.ResourceVersion
			stored, err = client.Update(ctx, wanted.Lease(s.namespace), metav1.UpdateOptions{})
		}
		if metrics.GroupWrites.WithLabelValues(verb, metrics.Result(err)).Inc(); wanted == nil && apierrors.IsNotFound(err) {
			err = nil
		} else if err != nil { // Someone else may have changed the record, or only the reply was lost.
			if stored, readErr = client.Get(ctx, e.id.LeaseName(), metav1.GetOptions{}); apierrors.IsNotFound(readErr) {
				stored, readErr = nil, nil
			}
		}
	})
	if readErr == nil {
		readErr = s.observe(current, stored)
	}
	return errors.Join(err, readErr)
}

// retry asks for a group's pending members to be requeued: all, or only the founder that Choose has named.
type retry struct {
	id  ID
	all bool
}

func (s *Store) retry(ctx context.Context, r retry) error {
	requeue.Activate(ctx, s.handle, s.toRetry(r)) // It takes the scheduling queue's lock, so Store.mu must be free.
	return nil
}

func (s *Store) toRetry(r retry) []*v1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[r.id]
	if e == nil || !r.all && (e.choiceState == nil || e.choiceState.retryPod == "") {
		return nil
	}
	if !r.all {
		founder := e.pods.pending[e.choiceState.retryPod]
		// If that founder waits no longer, only the others can find out whether a veto has ended.
		if e.choiceState.retryPod = ""; founder != nil && founder.DeletionTimestamp == nil {
			return []*v1.Pod{founder}
		}
	}
	s.log(e, e.lastAnswer.Zone).V(4).Info("Requeueing the group's pending members", "count", len(e.pods.pending))
	return slices.DeleteFunc(slices.Collect(maps.Values(e.pods.pending)), func(pod *v1.Pod) bool { return e.reserved.Has(pod.UID) })
}
