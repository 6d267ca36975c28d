//go:build soak

// Package soak_test churns groups, pods, nodes and zones for long enough to show a leak.
package soak_test

import (
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// The Event recorder keeps each Event for 6 to 12 minutes, so each half of a run lasts 12.
const runLength = 24 * time.Minute

// startLeader has a lease that outlasts a busy machine's stalls.
func startLeader(f *fixture.Fixture, args string, flags ...string) *fixture.Scheduler {
	return f.StartScheduler(append(flags, "--leader-elect=true", "--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=1m", f.Args("ZonePlacement", args))...)
}

type reading struct{ heapMiB, goroutines, requests float64 }

// wantFlat plays rounds of one length for runLength, or four with -short, and compares the peaks
// of the two halves. It returns the number of rounds.
func wantFlat(f *fixture.Fixture, s *fixture.Scheduler, roundLength time.Duration, play func(round int)) (rounds int) {
	if rounds = int(runLength / roundLength); testing.Short() {
		rounds = 4
	}
	pace := time.NewTicker(roundLength)
	defer pace.Stop()
	var halves [2]reading
	requestsSoFar := 0.0
	for round := range rounds {
		play(round)
		<-pace.C
		_, err := s.Get(f.Ctx, "/debug/pprof/heap?gc=1")
		f.Must(err)
		now := reading{s.Metric("go_memstats_heap_alloc_bytes") / (1 << 20), s.Metric("go_goroutines"), s.Metric("rest_client_requests_total") - requestsSoFar}
		requestsSoFar += now.requests
		f.T.Logf("round %2d: %.1f MiB of live heap, %.0f goroutines, %.0f requests", round+1, now.heapMiB, now.goroutines, now.requests)
		peak := &halves[2*round/rounds]
		*peak = reading{max(peak.heapMiB, now.heapMiB), max(peak.goroutines, now.goroutines), max(peak.requests, now.requests)}
	}
	f.T.Logf("peaks of each half: %+v", halves)
	first, second := halves[0], halves[1]
	// A short run ends while the Event recorder is still filling.
	heapGrew := second.heapMiB > 1.15*first.heapMiB && !testing.Short()
	if heapGrew || second.goroutines > first.goroutines+10 || second.requests > 1.15*first.requests {
		f.T.Errorf("the peaks grew from %+v to %+v", first, second)
	}
	return rounds
}
