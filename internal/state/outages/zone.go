package outages

import (
	"slices"
	"time"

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

// zoneNodes is one zone's nodes at one moment, by health. It has the time at which each became unusable.
type zoneNodes [failed + 1][]time.Time

// unhealthySince reports whether, and since when, no node is usable, or failed nodes outnumber usable ones.
func (t *zoneNodes) unhealthySince() (since time.Time, unhealthy bool) {
	if counted := len(t[usable]) + len(t[failed]); 2*len(t[failed]) > counted {
		slices.SortFunc(t[failed], time.Time.Compare)
		return t[failed][counted/2], true
	}
	if out := slices.Concat(t[cordoned], t[stopped]); len(t[usable]) == 0 && len(out) > 0 {
		return slices.MaxFunc(out, time.Time.Compare), true
	}
	return since, false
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
func (z *zoneState) observe(t zoneNodes, now time.Time, firstObservation bool) {
	since, unhealthy := t.unhealthySince()
	if !unhealthy && len(t[usable]) > 0 || !now.Before(z.failedAt.Add(failureMemory)) {
		z.failedAt = time.Time{}
	}
	if !firstObservation || since.After(now) {
		since = now
	}
	if unhealthy && len(t[failed])+len(t[stopped]) > 0 && z.failedAt.IsZero() {
		z.failedAt = now
	}
	if len(t[usable]) > 0 {
		z.emptySince = time.Time{}
	} else if z.emptySince.IsZero() {
		z.emptySince = since
	}
	lost := len(t[cordoned]) + len(t[stopped]) + len(t[failed])
	z.count, unhealthy = Count{Nodes: len(t[usable]) + lost, Out: lost}, unhealthy || !z.failedAt.IsZero()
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

func (z *zoneState) down() bool { return z.phase == out || z.phase == recovering }

func (z *zoneState) up() bool { return !z.down() && z.count.Nodes > 0 }

// survives reports whether the zone is up, or lost its nodes while healthy, as when an autoscaler replaces them all at once.
func (z *zoneState) survives() bool { return z.up() || z.wasHealthy }

func (z *zoneState) unusable(now time.Time) bool {
	return z.count.Out == z.count.Nodes && !now.Before(z.emptySince.Add(zones.UnusableTimeout))
}
