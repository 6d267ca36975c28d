//go:build soak

// Package soak_test churns groups, pods and nodes for long enough to show a leak.
package soak_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const (
	rounds         = 20
	groupsPerRound = 500
	// The Event recorder keeps each Event for 6 to 12 minutes, so each half of the run lasts 12.
	roundLength = 72 * time.Second
)

func TestMain(m *testing.M) { fixture.Main(m) }

type reading struct{ heapMiB, goroutines, requests float64 }

func TestMemoryAndLoadStayFlatOverTenThousandGroups(t *testing.T) {
	f := fixture.NewCluster(t, localcluster.Options{NoControllers: true})
	s := f.StartScheduler("--leader-elect=true", "--leader-elect-lease-duration=2m", "--leader-elect-renew-deadline=1m", f.Args("ZonePlacement", "{groupTTL: 3s}"))
	pace := time.NewTicker(roundLength)
	defer pace.Stop()
	var halves [2]reading
	requestsSoFar := 0.0
	for round := range rounds {
		churn(f, s, round)
		<-pace.C
		_, err := s.Get(f.Ctx, "/debug/pprof/heap?gc=1")
		f.Must(err)
		now := reading{s.Metric("go_memstats_heap_alloc_bytes") / (1 << 20), s.Metric("go_goroutines"), s.Metric("rest_client_requests_total") - requestsSoFar}
		requestsSoFar += now.requests
		t.Logf("%5d groups: %.1f MiB of live heap, %.0f goroutines, %.0f requests in this round", (round+1)*groupsPerRound, now.heapMiB, now.goroutines, now.requests)
		peak := &halves[2*round/rounds]
		*peak = reading{max(peak.heapMiB, now.heapMiB), max(peak.goroutines, now.goroutines), max(peak.requests, now.requests)}
	}
	t.Logf("peaks of each half: %+v; %.2f record writes a group", halves, s.Metric("zone_scheduler_group_record_writes_total")/(rounds*groupsPerRound))
	if first, second := halves[0], halves[1]; second.heapMiB > 1.15*first.heapMiB || second.goroutines > first.goroutines+10 || second.requests > 1.15*first.requests {
		t.Errorf("the peaks grew from %+v to %+v", first, second)
	}
}

// churn brings new nodes, groups and pods that cannot be placed, and removes them all again.
func churn(f *fixture.Fixture, s *fixture.Scheduler, round int) {
	for i := range 30 {
		f.AddNodes(sample.Node(fmt.Sprintf("n%d-%d", round, i), string(rune('a'+i%3))))
	}
	f.AddPods("invalid", 10, sample.Set(settings.NodeSelector, fmt.Sprint("not valid ", round)))
	f.AddPods("waiting", 10, sample.Set(settings.PreferZones, fmt.Sprint("absent-", round)), sample.Set(settings.FallbackAfter, "1h"))
	f.Parallel(2*groupsPerRound, func(i int) error {
		pod := sample.Pod(fmt.Sprintf("p%d-%d", round, i), sample.Group(fmt.Sprintf("%d-%d", round, i/2)), sample.Reads(sample.Zone))
		_, err := f.Pods().Create(f.Ctx, pod, metav1.CreateOptions{})
		return err
	})
	placements := sets.New[string]()
	for _, pod := range f.AllBound("run", 2*groupsPerRound) {
		placements.Insert(pod.Labels["run"] + " " + pod.Annotations[sample.Zone])
	}
	if placements.Len() != groupsPerRound {
		f.T.Errorf("round %d: %d groups are split", round, placements.Len()-groupsPerRound)
	}
	f.Must(f.Pods().DeleteCollection(f.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	f.Must(f.Client.CoreV1().Nodes().DeleteCollection(f.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	s.AwaitMetric(0, "zone_scheduler_groups")
	s.AwaitMetric(0, "zone_scheduler_pods_waiting")
}
