package outages

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// Grace is how long a zone must have been unwell to count as down, and at least how long well to count as back.
	Grace = 10 * time.Second
	// A zone that is unwell again within relapse of counting as back needs twice as long the next time, up to longestRecovery.
	relapse         = time.Minute
	longestRecovery = 5 * time.Minute
	// failureMemory is how long a zone whose nodes have failed and been deleted stays down.
	failureMemory = 24 * time.Hour
)

// tally is one zone's nodes at one moment. For those that are not usable it has the time since when.
type tally struct {
	usable                    int
	cordoned, stopped, failed []time.Time
}

func (t *tally) add(node *v1.Node, h health) {
	switch h {
	case usable:
		t.usable++
	case cordoned:
		t.cordoned = append(t.cordoned, unusableSince(node))
	case stopped:
		t.stopped = append(t.stopped, unusableSince(node))
	case failed:
		t.failed = append(t.failed, unusableSince(node))
	case ignored:
	}
}

// unwellSince applies the two tests: no node is usable, or more than half have failed.
func (t *tally) unwellSince() (since time.Time, unwell bool) {
	if voters := t.usable + len(t.failed); 2*len(t.failed) > voters {
		slices.SortFunc(t.failed, time.Time.Compare)
		return t.failed[voters/2], true
	}
	if out := slices.Concat(t.cordoned, t.stopped); t.usable == 0 && len(out) > 0 {
		return slices.MaxFunc(out, time.Time.Compare), true
	}
	return since, false
}

func (t *tally) count() Count {
	out := len(t.cordoned) + len(t.stopped) + len(t.failed)
	return Count{Nodes: t.usable + out, Out: out}
}

// phase is where a zone stands. It is down while it is out or recovering.
type phase int

const (
	well phase = iota
	failing
	out
	recovering
)

// zoneState follows one zone.
type zoneState struct {
	count Count
	phase phase
	// since is when the phase began.
	since time.Time
	// recovery is how long it must be well before it counts as back, and back is when it last did.
	recovery time.Duration
	back     time.Time
	// failedAt is when its nodes failed, or zero. It outlasts them, until the zone has a usable node again.
	failedAt time.Time
	// emptySince is when it lost its last usable node. It is zero while it has one.
	emptySince time.Time
	// wasWell is whether it was well when it last had a node that counts.
	wasWell bool
}

// observe takes the zone's nodes as they are now. Only a first sight goes by their own times, since a kubelet's clock may differ from ours.
func (z *zoneState) observe(t *tally, now time.Time, firstSight bool) {
	since, unwell := t.unwellSince()
	if !unwell && t.usable > 0 || !now.Before(z.failedAt.Add(failureMemory)) {
		z.failedAt = time.Time{}
	}
	if !firstSight || since.After(now) {
		since = now
	}
	if unwell && len(t.failed)+len(t.stopped) > 0 && z.failedAt.IsZero() {
		z.failedAt = now
	}
	if t.usable > 0 {
		z.emptySince = time.Time{}
	} else if z.emptySince.IsZero() {
		z.emptySince = since
	}
	z.count, unwell = t.count(), unwell || !z.failedAt.IsZero()
	switch {
	case unwell && z.phase == well:
		if z.phase, z.since = failing, since; now.Sub(z.back) >= relapse {
			z.recovery = 0
		}
	case unwell && z.phase == recovering:
		z.phase, z.since = out, now
	case !unwell && z.phase == out && z.count.Nodes > 0:
		z.phase, z.since = recovering, now
	case !unwell && (z.phase == failing || z.count.Nodes == 0):
		z.phase = well
	}
	switch due := z.phaseEnds(); {
	case due.IsZero() || now.Before(due):
	case z.phase == failing:
		z.phase, z.since, z.recovery = out, due, min(max(2*z.recovery, Grace), longestRecovery)
	default:
		z.phase, z.since, z.back = well, due, due
	}
	if z.count.Nodes > 0 {
		z.wasWell = z.phase == well
	}
}

// phaseEnds returns zero for a phase that time does not end.
func (z *zoneState) phaseEnds() time.Time {
	switch z.phase {
	case failing:
		return z.since.Add(Grace)
	case recovering:
		return z.since.Add(z.recovery)
	default:
		return time.Time{}
	}
}

// deadlines are the times at which observe may give another result for the same nodes.
func (z *zoneState) deadlines() []time.Time {
	return []time.Time{z.phaseEnds(), z.failedAt.Add(failureMemory), z.emptySince.Add(zones.UnusableTimeout)}
}

func (z *zoneState) down() bool { return z.phase == out || z.phase == recovering }

func (z *zoneState) up() bool { return !z.down() && z.count.Nodes > 0 }

// spared is also true of a zone whose nodes went while they were well, as when an autoscaler replaces them all at once.
func (z *zoneState) spared() bool { return z.up() || z.wasWell }

func (z *zoneState) vacant(now time.Time) bool {
	return z.count.Out == z.count.Nodes && !now.Before(z.emptySince.Add(zones.UnusableTimeout))
}
