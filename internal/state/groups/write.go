package groups

import (
	"context"
	"errors"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

// write replaces current, which may be nil, with wanted. It fails if the stored record is no longer current, so
// two leaders that overlap cannot choose two zones.
func (s *Store) write(ctx context.Context, e *entry, wanted, current *Record) error {
	leases := s.client.CoordinationV1().Leases(s.namespace)
	var stored *coordinationv1.Lease
	var err error
	verb := "create"
	if current == nil {
		stored, err = leases.Create(ctx, wanted.Lease(s.namespace), metav1.CreateOptions{})
	} else {
		verb = "update"
		wanted.UID, wanted.ResourceVersion = current.UID, current.ResourceVersion
		stored, err = leases.Update(ctx, wanted.Lease(s.namespace), metav1.UpdateOptions{})
	}
	metrics.GroupWrites.WithLabelValues(verb, metrics.Result(err)).Inc()
	if err != nil {
		return errors.Join(err, s.reload(ctx, e, current))
	}
	return s.observeLease(e, stored)
}

func (s *Store) delete(ctx context.Context, e *entry, current *Record) error {
	err := s.client.CoordinationV1().Leases(s.namespace).Delete(ctx, e.id.LeaseName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &current.UID, ResourceVersion: &current.ResourceVersion},
	})
	metrics.GroupWrites.WithLabelValues("delete", metrics.Result(err)).Inc()
	if err != nil && !apierrors.IsNotFound(err) {
		return errors.Join(err, s.reload(ctx, e, current))
	}
	s.gone(e, current)
	return nil
}

// reload reads the record after a failed write: someone else may have changed it, or only the reply was lost.
func (s *Store) reload(ctx context.Context, e *entry, current *Record) error {
	stored, err := s.client.CoordinationV1().Leases(s.namespace).Get(ctx, e.id.LeaseName(), metav1.GetOptions{})
	switch {
	case err == nil:
		return s.observeLease(e, stored)
	case !apierrors.IsNotFound(err):
		return err
	case current != nil:
		s.gone(e, current)
	}
	return nil
}

// observeLease stores a Lease that the API server returned, without waiting for the informer.
func (s *Store) observeLease(e *entry, stored *coordinationv1.Lease) error {
	record, err := Decode(stored)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// After a refused write the record is unchanged. Queueing the group then would repeat the write with no back-off.
	if previous := e.record; e.observe(record) {
		s.logRecord(e, previous, false)
		s.changed(e)
	}
	return nil
}

func (s *Store) gone(e *entry, record *Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logLoss(e, record.UID, false)
	e.forget(record.UID)
	s.changed(e)
}
