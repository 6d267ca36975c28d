package groups

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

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
	pods   *podSet

	record       *Record
	verification verification
	// disproven is the version of the record that reconcile deletes because its founder was not bound. With it, the
	// log can tell that deletion from an operator's, whether the reply or the informer's event comes first.
	disproven *Record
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
	// users counts the open Reservations and running reconciles that point to the entry. It is not dropped while there are any.
	users int
	// writeLock is the lock for writing the record. It is a channel, so that a wait can time out. A founder keeps it
	// until its Binding has succeeded or failed, which makes the other members wait.
	writeLock chan struct{}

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
	// needsRequeue is set until reconcile has requeued the pending members.
	needsRequeue bool
}

func (s *Store) find(id ID) *entry {
	if index := s.indexes[id.Namespace][id.Key]; index != nil && index.byValue[id.Value] != nil {
		for _, e := range index.byValue[id.Value].entries {
			if e.id == id {
				return e
			}
		}
	}
	return nil
}

func (s *Store) ensure(group zones.Group, labels zones.Labels) *entry {
	id := ID{Group: group, ZoneLabel: labels[0]}
	if e := s.find(id); e != nil {
		return e
	}
	index := s.index(group)
	e := &entry{id: id, labels: labels, pods: index.podSet(group.Value), reserved: sets.New[types.UID](), writeLock: make(chan struct{}, 1)}
	e.pods.entries = append(e.pods.entries, e)
	index.entries++
	e.lastAnswer = s.answer(e)
	// No event may ever follow, so queue a reconcile, which drops the entry if it stays unused. The delay lets the
	// informer deliver the pod for which the group was looked up.
	s.queue.AddAfter(id, time.Minute)
	return e
}

func (s *Store) drop(e *entry) {
	index := s.indexes[e.id.Namespace][e.id.Key]
	e.pods.entries = slices.DeleteFunc(e.pods.entries, func(other *entry) bool { return other == e })
	index.prune(e.id.Value)
	if index.entries--; index.entries == 0 {
		delete(s.indexes[e.id.Namespace], e.id.Key)
	}
	if len(s.indexes[e.id.Namespace]) == 0 {
		delete(s.indexes, e.id.Namespace)
	}
}

func (e *entry) recordedZone() string {
	if e.record == nil {
		return ""
	}
	return e.record.Zone
}

func (s *Store) membersZone(e *entry) string { return e.pods.zone(e.record, s.surroundings(e)) }

// answer returns where the group is. If members are bound, it also marks the group as not idle, and a record of their zone as proven.
func (s *Store) answer(e *entry) Answer {
	w := s.surroundings(e)
	return s.inOutage(e, &e.pods.MemberSet, s.locate(e, e.pods.zone(e.record, w)), w)
}

// locate is answer without regard to outages. members is the zone of the bound members, or "".
func (s *Store) locate(e *entry, members string) Answer {
	if members != "" {
		e.idleSince = time.Time{}
		if e.record != nil && e.record.Zone == members {
			s.prove(e, "a member is bound there")
		}
	}
	switch {
	case len(e.reserved) > 0:
		return Answer{Zone: e.reservedZone, Occupied: true, Settled: members == e.reservedZone || e.provenIn(e.reservedZone)}
	case members != "":
		return Answer{Zone: members, Occupied: true, Settled: true}
	case e.record != nil && !e.expired(s.clock.Now()):
		return Answer{Zone: e.record.Zone, Settled: e.verification == proven}
	case e.pods.pending[e.nominee] != nil:
		return Answer{Zone: e.nomineeZone, Nominee: e.nominee}
	}
	return Answer{}
}

func (s *Store) prove(e *entry, cause string) {
	if e.verification != proven {
		e.verification = proven
		s.log(e, e.record.Zone).V(2).Info("Proved the group's record", "cause", cause)
	}
}

func (e *entry) provenIn(zone string) bool {
	return e.record != nil && e.record.Zone == zone && e.verification == proven
}

func (e *entry) expired(now time.Time) bool {
	return !e.idleSince.IsZero() && !now.Before(e.idleSince.Add(e.record.TTL))
}

// refresh returns the current answer. It has the pending members requeued if the zone or the fallback zone changed,
// or if nothing keeps the group in its zone any more: a member that may not use that zone can then choose another.
func (s *Store) refresh(e *entry) Answer {
	answer := s.answer(e)
	if answer.Zone != e.lastAnswer.Zone || answer.FallbackZone != e.lastAnswer.FallbackZone || e.lastAnswer.Occupied && !answer.Occupied || e.lastAnswer.Anchored && !answer.Anchored {
		e.needsRequeue = true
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
	if unused {
		s.drop(e)
	}
	return unused
}

// observe stores a version of the record, and reports true, if it is newer than the entry's. Versions come from
// both the informer and the replies to writes, so in any order.
func (e *entry) observe(record *Record) (news bool) {
	if record.UID == e.deleted {
		return false
	}
	if e.record == nil {
		metrics.Groups.WithLabelValues().Inc()
	} else if order, err := resourceversion.CompareResourceVersion(record.ResourceVersion, e.record.ResourceVersion); err == nil && order <= 0 {
		return false
	}
	if e.record == nil || e.record.UID != record.UID || e.record.Zone != record.Zone || e.record.Founder != record.Founder {
		e.verification = unchecked
	}
	if record.Founder == (Founder{}) {
		e.verification = proven
	}
	e.record, e.idleSince, e.adoptedBy = record, record.IdleSince, nil
	return true
}

// forget notes that a Lease is gone. A newer Lease of the same group is kept.
func (e *entry) forget(lease types.UID) {
	e.deleted = lease
	if e.record != nil && e.record.UID == lease {
		e.record, e.verification, e.idleSince = nil, unchecked, time.Time{}
		metrics.Groups.WithLabelValues().Dec()
	}
}
