//go:build soak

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

const groupsPerRound = 500

func TestMemoryAndLoadStayFlatOverTenThousandGroups(t *testing.T) {
	f := fixture.NewCluster(t, localcluster.Options{NoControllers: true})
	s := startLeader(f, "{groupTTL: 3s}")
	rounds := wantFlat(f, s, 72*time.Second, func(round int) { churn(f, s, round) })
	t.Logf("%.2f record writes a group", s.Metric("zone_scheduler_group_record_writes_total")/float64(rounds*groupsPerRound))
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
