package groups

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

// log returns the logger for one line about a group: V(2) for a decision, V(4) for a step.
func (s *Store) log(e *entry, zone string) klog.Logger {
	return s.logger.WithValues("group", e.id.String(), "namespace", e.id.Namespace, "zone", zone)
}

// logRecord logs how the entry's record differs from previous. Changes are logged when they are seen, not when
// they are sent, so a write whose reply was lost shows, and a refused one does not.
func (s *Store) logRecord(e *entry, previous *Record, atStartUp bool) {
	record := e.record
	logger, cause := s.log(e, record.Zone), "its members are there"
	if record.Founder != (Founder{}) {
		logger, cause = logger.WithValues("pod", record.Founder.Name), "its founder is about to be bound"
	}
	if record.Moved {
		cause = "an operator chose the zone"
	}
	switch {
	case atStartUp:
		logger.V(4).Info("Loaded the group's record")
	case previous != nil && previous.Zone != record.Zone:
		logger.V(2).Info("Moved the group", "cause", cause, "previousZone", previous.Zone)
	case previous == nil || record.Founder != (Founder{}) && record.Founder != previous.Founder:
		logger.V(2).Info("Recorded the group's zone", "cause", cause)
	case previous.IdleSince.IsZero() && !record.IdleSince.IsZero():
		logger.V(2).Info("Marked the group idle", "cause", "no member is there", "expires", record.IdleSince.Add(record.TTL))
	case !previous.IdleSince.IsZero() && record.IdleSince.IsZero():
		logger.V(2).Info("Cleared the group's idle mark", "cause", cause)
	}
}

// logLoss logs why a group's record is gone, unless the entry has already forgotten that Lease.
func (s *Store) logLoss(e *entry, lease types.UID, unreadable bool) {
	if e.record == nil || e.record.UID != lease {
		return
	}
	switch logger := s.log(e, e.record.Zone).V(2); {
	case unreadable:
		logger.Info("Reset the group", "cause", "its record became unreadable")
	case e.record == e.disproven && e.verification != proven:
		logger.Info("Gave up the group's zone", "cause", "its founder was not bound", "pod", e.record.Founder.Name)
	case e.expired(s.clock.Now()):
		logger.Info("The group's record expired", "cause", "it was idle for its TTL")
	default:
		logger.Info("Reset the group", "cause", "someone else deleted its record")
	}
}

// logPass logs the start of a reconcile. It takes Store.mu, whereas the callers of the other log functions hold it.
func (s *Store) logPass(e *entry, requeued int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	logger := s.log(e, e.lastAnswer.Zone).V(4)
	logger.Info("Starting a keeper pass", "occupied", e.lastAnswer.Occupied, "settled", e.lastAnswer.Settled)
	if requeued > 0 {
		logger.Info("Waking the group's pending members", "count", requeued)
	}
}
