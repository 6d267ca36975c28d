package groups

import (
	"time"

	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// verification says whether a member is known to have been bound in the record's zone. A record is written
// before its founder's Binding, so at first none has.
type verification int

const (
	// unchecked: written by an earlier leader, or its founder is still binding.
	unchecked verification = iota
	// doubted: this process saw the founder's Binding fail, though perhaps only the reply was lost.
	doubted
	// proven: a member has been bound in its zone.
	proven
)

// entry is what is known about one group. Store.mu guards every field except writeLock.
type entry struct {
	id     ID
	labels zones.Labels
	pods   *memberSet

	record       *Record
	verification verification
	// deleted is the last Lease known to be gone. The informer may still deliver old versions of it.
	deleted types.UID
	// idleSince is when reconcile first found no member in the recorded zone. It is written to the record only later.
	idleSince time.Time

	// reserved are the members that have a node in reservedZone, but that the informer does not show bound yet.
	reserved     sets.Set[types.UID]
	reservedZone string
	// replaces is the zone that the record named when reservedZone was chosen. A founder may
	// overwrite that zone, but no other: that would be another leader's newer choice.
	replaces string
	// foundRecorded is the zone that the record named at the last Find. Reserve copies it to replaces.
	foundRecorded string
	// users counts the open Reservations and running requests that point to the entry. It is not dropped while there are any.
	users int
	// writeLock is held to write the record. A founder keeps it until its Binding has succeeded or failed, which makes the other members wait.
	writeLock *semaphore.Weighted

	// nominee is the member that preempts in nomineeZone to become the founder. It counts only while it is pending.
	nominee     types.UID
	nomineeZone string
	// fallingBack maps members that have been given a node in a fallback zone to that zone, until the informer shows them bound.
	fallingBack map[types.UID]string
	// anchoredUntil is when the volume of a deleted member stops keeping the group in its zone. See successorLag.
	anchoredUntil time.Time
	// adoptedBy is set by Adopt while the group has no record. reconcile writes one with this policy once a member is bound.
	adoptedBy *zones.Policy

	// choiceState is nil unless Choose was called while other members waited.
	choiceState *choiceState
	// lastAnswer is kept to notice when the group's location changes.
	lastAnswer Answer
}

func (s *Store) ensure(group zones.Group, labels zones.Labels) *entry {
	id := ID{group, labels[0]}
	if e := s.entries[id]; e != nil {
		return e
	}
	e := &entry{id: id, labels: labels, pods: s.watchMembers(id), reserved: sets.New[types.UID](), writeLock: semaphore.NewWeighted(1)}
	l := s.locator(e)
	s.entries[id], e.lastAnswer = e, l.locate(l.membersZone())
	// No event may ever follow, so queue a reconcile, which drops the entry if it stays unused. The delay lets the
	// informer deliver the pod for which the group was looked up.
	s.queue.AddAfter(id, time.Minute)
	return e
}

// unlocked does slow work without Store.mu. The entry is not dropped meanwhile.
func (s *Store) unlocked(e *entry, work func()) {
	e.users++
	s.mu.Unlock()
	defer func() { s.mu.Lock(); e.users-- }()
	work()
}

// log returns the logger for one line about a group: V(2) for a decision, V(4) for a step.
func (s *Store) log(e *entry, zone string) klog.Logger {
	return s.logger.WithValues("group", e.id.String(), "namespace", e.id.Namespace, "zone", zone)
}

func (e *entry) recordedZone() string {
	if e.record == nil {
		return ""
	}
	return e.record.Zone
}

func (e *entry) provenIn(zone string) bool {
	return e.verification == proven && e.recordedZone() == zone
}

func (e *entry) expired(now time.Time) bool {
	return !e.idleSince.IsZero() && !now.Before(e.idleSince.Add(e.record.TTL))
}

// occupy notes that a member is bound in zone, which proves a record of that zone.
func (e *entry) occupy(zone string) {
	if e.idleSince = (time.Time{}); e.recordedZone() == zone {
		e.verification = proven
	}
}

// refresh returns the current answer. It has the pending members requeued if the zone or the fallback zone changed,
// or if nothing keeps the group in its zone any more: a member that may not use that zone can then choose another.
func (s *Store) refresh(e *entry) Answer {
	l := s.locator(e)
	members := l.membersZone()
	if members != "" {
		e.occupy(members)
	}
	last, answer := e.lastAnswer, l.locate(members)
	if answer != last {
		s.log(e, answer.Zone).V(2).Info("The group's state has changed",
			"occupied", answer.Occupied, "settled", answer.Settled, "nominee", answer.Nominee, "anchored", answer.Anchored, "fallbackZone", answer.FallbackZone)
	}
	if answer.Zone != last.Zone || answer.FallbackZone != last.FallbackZone || last.Occupied && !answer.Occupied || last.Anchored && !answer.Anchored {
		s.retries.Add(retry{e.id, true})
		s.queue.Add(e.id)
	}
	e.lastAnswer = answer
	return answer
}

// changed must follow every change to an entry. It queues a reconcile, or drops an entry that is now unused.
func (s *Store) changed(e *entry) {
	s.refresh(e)
	if !s.dropIfUnused(e) {
		s.queue.Add(e.id)
	}
}

func (s *Store) dropIfUnused(e *entry) bool {
	unused := e.record == nil && e.users == 0 && len(e.reserved) == 0 && len(e.pods.pending) == 0 && (e.adoptedBy == nil || e.pods.empty())
	if unused && s.entries[e.id] == e {
		delete(s.entries, e.id)
		s.unwatchMembers(e.id)
	}
	return unused
}

func (s *Store) leaseChanged(before, after *coordinationv1.Lease) {
	var previous *Record
	if before != nil {
		previous, _ = Decode(before) // If it was unreadable, that has been logged.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.observe(previous, after); err != nil {
		s.logger.Error(err, "Ignoring a group record")
	}
}

// observe takes note of a group's Lease, or with nil that the Lease of previous is gone. Leases come from both the
// informer and the replies to writes, so in any order.
func (s *Store) observe(previous *Record, lease *coordinationv1.Lease) (err error) {
	if lease != nil {
		var record *Record
		if record, err = Decode(lease); err == nil {
			s.store(s.ensure(record.Group, record.ZoneLabels), record)
			return nil
		}
	}
	if previous == nil || s.entries[previous.ID()] == nil {
		return err
	}
	e := s.entries[previous.ID()]
	if lease == nil { // Otherwise it is only unreadable, and a mended version must be accepted.
		e.deleted = previous.UID
	}
	if e.record != nil && e.record.UID == previous.UID { // A newer Lease of the same group is kept.
		s.log(e, e.record.Zone).V(2).Info("The group's record is gone", "unreadable", lease != nil)
		e.record, e.verification, e.idleSince = nil, unchecked, time.Time{}
		metrics.Groups.WithLabelValues().Dec()
	}
	s.changed(e)
	return err
}

// store keeps a version of the record only if it is newer than the entry's. Queueing the group for the unchanged
// record that follows a refused write would repeat that write with no back-off.
func (s *Store) store(e *entry, record *Record) {
	if record.UID == e.deleted {
		return
	}
	if e.record == nil {
		metrics.Groups.WithLabelValues().Inc()
	} else if order, err := resourceversion.CompareResourceVersion(record.ResourceVersion, e.record.ResourceVersion); err == nil && order <= 0 {
		return
	}
	if e.record == nil || e.record.UID != record.UID || e.record.Zone != record.Zone || e.record.Founder != record.Founder {
		e.verification = unchecked
	}
	if record.Founder == (Founder{}) {
		e.verification = proven
	}
	s.log(e, record.Zone).V(2).Info("The group has a new record", "previousZone", e.recordedZone(), "founder", record.Founder.Name, "moved", record.Moved, "idleSince", record.IdleSince)
	e.record, e.idleSince, e.adoptedBy = record, record.IdleSince, nil
	s.changed(e)
}
