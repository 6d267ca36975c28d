package outages

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// Grace is how long a zone must be unhealthy to count as down, and the least that it must be healthy to count as up again.
	Grace = 10 * time.Second
	// A zone that is unhealthy again within flapWindow of recovering must stay healthy twice as long next time, up to longestRecovery.
	flapWindow      = time.Minute
	longestRecovery = 5 * time.Minute
	// failureMemory is how long a zone whose nodes have failed and been deleted stays down.
	failureMemory = 24 * time.Hour
)

// zoneNodes is one zone's nodes at one moment. For each node that is not usable, it has the time when that began.
type zoneNodes struct {
	usable                    int
	cordoned, stopped, failed []time.Time
}

func (t *zoneNodes) add(node *v1.Node, h health) {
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

// unhealthySince reports whether, and since when, no node is usable, or failed nodes outnumber usable ones.
func (t *zoneNodes) unhealthySince() (since time.Time, unhealthy bool) {
	if counted := t.usable + len(t.failed); 2*len(t.failed) > counted {
		slices.SortFunc(t.failed, time.Time.Compare)
		return t.failed[counted/2], true
	}
	if out := slices.Concat(t.cordoned, t.stopped); t.usable == 0 && len(out) > 0 {
		return slices.MaxFunc(out, time.Time.Compare), true
	}
	return since, false
}

func (t *zoneNodes) count() Count {
	out := len(t.cordoned) + len(t.stopped) + len(t.failed)
	return Count{Nodes: t.usable + out, Out: out}
}

// phase is a zone's state. The zone is down in the phases out and recovering.
type phase int

const (
	healthy phase = iota
	failing
	out
	recovering
)

type zoneState struct {
	count Count
	phase phase
	// since is when the phase began.
	since time.Time
	// recovery is how long the zone must be healthy to count as up again, and back is when it last recovered.
	recovery time.Duration
	back     time.Time
	// failedAt is when the zone's nodes failed, or zero. It outlasts their deletion, until the zone has a usable node or failureMemory has passed.
	failedAt time.Time
	// emptySince is when it lost its last usable node. It is zero while it has one.
	emptySince time.Time
	// wasHealthy is whether the zone was healthy when it last had a node that is not ignored.
	wasHealthy bool
}

// observe updates the state from the zone's nodes. Only the first observation trusts their timestamps, since a kubelet's clock may differ from ours.
func (z *zoneState) observe(t *zoneNodes, now time.Time, firstObservation bool) {
	since, unhealthy := t.unhealthySince()
	if !unhealthy && t.usable > 0 || !now.Before(z.failedAt.Add(failureMemory)) {
		z.failedAt = time.Time{}
	}
	if !firstObservation || since.After(now) {
		since = now
	}
	if unhealthy && len(t.failed)+len(t.stopped) > 0 && z.failedAt.IsZero() {
		z.failedAt = now
	}
	if t.usable > 0 {
		z.emptySince = time.Time{}
	} else if z.emptySince.IsZero() {
		z.emptySince = since
	}
	z.count, unhealthy = t.count(), unhealthy || !z.failedAt.IsZero()
	switch {
	case unhealthy && z.phase == healthy:
		if z.phase, z.since = failing, since; now.Sub(z.back) >= flapWindow {
			z.recovery = 0
		}
	case unhealthy && z.phase == recovering:
		z.phase, z.since = out, now
	case !unhealthy && z.phase == out && z.count.Nodes > 0:
		z.phase, z.since = recovering, now
	case !unhealthy && (z.phase == failing || z.count.Nodes == 0):
		z.phase = healthy
	}
	switch due := z.phaseEnds(); {
	case due.IsZero() || now.Before(due):
	case z.phase == failing:
		z.phase, z.since, z.recovery = out, due, min(max(2*z.recovery, Grace), longestRecovery)
	default:
		z.phase, z.since, z.back = healthy, due, due
	}
	if z.count.Nodes > 0 {
		z.wasHealthy = z.phase == healthy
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

// survives reports whether the zone is up, or lost its nodes while healthy, as when an autoscaler replaces them all at once.
func (z *zoneState) survives() bool { return z.up() || z.wasHealthy }

func (z *zoneState) unusable(now time.Time) bool {
	return z.count.Out == z.count.Nodes && !now.Before(z.emptySince.Add(zones.UnusableTimeout))
}
