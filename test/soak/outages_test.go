//go:build soak

package soak_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const (
	nodesPerZone = 4
	// Each round has new workloads. Those with shares lose two of their six replicas, which only the returning ones get home again.
	returningPerRound, stayingPerRound, movingGroupsPerRound = 3, 10, 20
	replicas, lostReplicas                                   = 6, 2
)

var (
	even      = sample.Set(settings.Spread, "even")
	comesHome = sample.Set(settings.ReturnAfter, "1s")
	// lingers has a pod stay Terminating on a silent node.
	lingers = sample.GracePeriod(30)
)

type outageSoak struct {
	*fixture.Fixture
	scheduler *fixture.Scheduler
}

func TestMemoryLoadAndEvictionsStayFlatThroughOutages(t *testing.T) {
	f := fixture.NewCluster(t, localcluster.Options{})
	f.StartKubelets(localcluster.FollowNodes)
	proxy, through := f.Proxy()
	s := &outageSoak{f, startLeader(f, "{groupTTL: 3s}", through)}
	for _, zone := range []string{"a", "b", "c"} {
		s.addNodes(zone, -1)
	}
	// This one lives through every outage, so it must rest for longer and longer.
	s.AddWorkload(fixture.Deployment, "veteran", replicas, even, comesHome, lingers)

	rounds := wantFlat(f, s.scheduler, 48*time.Second, s.play)

	requests := map[string]int{}
	for _, request := range proxy.Writes() {
		if request.Subresource == "eviction" {
			kind, _, _ := strings.Cut(request.Name, "-")
			requests[kind]++
		}
	}
	t.Logf("eviction requests in %d outages: %v", rounds, requests)
	if requests["veteran"] > rounds*lostReplicas/2 {
		t.Errorf("the veteran rested too little: %d evictions", requests["veteran"])
	}
	delete(requests, "veteran")
	if want := map[string]int{"returning": rounds * returningPerRound * lostReplicas}; !maps.Equal(requests, want) {
		t.Errorf("eviction requests: got %v, want %v", requests, want)
	}
}

// play has one zone go down, be closed, and return on new nodes.
func (s *outageSoak) play(round int) {
	lost := string(rune('a' + round%3))
	ofRound := sample.All(lingers, sample.Label("churn", "true"))
	add := func(kind string, count int, replicas int32, options ...sample.Option) {
		for i := range count {
			s.AddWorkload(fixture.Deployment, fmt.Sprint(kind, "-", round, "-", i), replicas, ofRound, sample.Label("kind", kind), sample.All(options...))
		}
	}
	add("returning", returningPerRound, replicas, even, comesHome)
	add("staying", stayingPerRound, replicas, even)
	add("group", movingGroupsPerRound, 2, sample.Set(settings.GroupBy, "app"), sample.Set(settings.PreferZones, lost))
	const everyone = (returningPerRound+stayingPerRound)*replicas + 2*movingGroupsPerRound
	s.awaitServing("churn", everyone, func(*v1.Pod) bool { return true })

	s.SetZone(lost, sample.Silent)
	s.deletePodsIn(lost, metav1.DeleteOptions{})
	s.scheduler.AwaitMetric(1, "zone_scheduler_zone_out_of_service", "zone="+lost, "state=down")
	closing := outages.Closing{Zone: lost, ZoneLabels: zones.Labels{sample.Zone, v1.LabelFailureDomainBetaZone}, Since: time.Now()}
	leases := s.Client.CoordinationV1().Leases(s.Namespace)
	_, err := leases.Create(s.Ctx, closing.Lease(s.Namespace), metav1.CreateOptions{})
	s.Must(err)
	placements := sets.New[string]()
	for _, pod := range s.awaitServing("churn", everyone, func(pod *v1.Pod) bool { return zoneOf(pod) != lost }) {
		if pod.Labels["kind"] == "group" {
			placements.Insert(pod.Labels["app"] + " " + zoneOf(pod))
		}
	}
	if placements.Len() != movingGroupsPerRound {
		s.T.Errorf("round %d: %d groups are split", round, placements.Len()-movingGroupsPerRound)
	}

	s.deletePodsIn(lost, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	s.replaceNodes(lost, round)
	s.Must(leases.Delete(s.Ctx, closing.LeaseName(), metav1.DeleteOptions{}))
	s.awaitServing("kind=returning", returningPerRound*lostReplicas, func(pod *v1.Pod) bool { return zoneOf(pod) == lost })

	s.Must(s.Client.AppsV1().Deployments(s.Namespace).DeleteCollection(s.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name!=veteran"}))
	s.AllBound("churn", 0)
	s.scheduler.AwaitMetric(0, "zone_scheduler_groups")
	s.scheduler.AwaitMetric(0, "zone_scheduler_pods_waiting")
	s.scheduler.AwaitMetric(0, "zone_scheduler_zone_out_of_service")
	s.Eventually("the round's records to be gone", func() error {
		left, err := leases.List(s.Ctx, metav1.ListOptions{})
		if err == nil && len(left.Items) > 2 {
			err = fmt.Errorf("%d Leases are left, but only the leader and the veteran need one", len(left.Items))
		}
		return err
	})
}

func (s *outageSoak) addNodes(zone string, round int) {
	for i := range nodesPerZone {
		s.AddNodes(sample.Node(fmt.Sprint(zone, round+1, "-", i), zone))
	}
}

// replaceNodes has a zone's nodes recover, and then gives it new ones, so that no name comes twice.
func (s *outageSoak) replaceNodes(zone string, round int) {
	s.SetZone(zone, sample.Ready)
	s.scheduler.AwaitMetric(0, "zone_scheduler_zone_out_of_service", "zone="+zone, "state=down")
	s.Must(s.Client.CoreV1().Nodes().DeleteCollection(s.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: sample.Zone + "=" + zone}))
	s.addNodes(zone, round)
}

// zoneOf is "" for a pod with no node.
func zoneOf(pod *v1.Pod) string { return pod.Spec.NodeName[:min(1, len(pod.Spec.NodeName))] }

func (s *outageSoak) deletePodsIn(zone string, options metav1.DeleteOptions) {
	for _, pod := range s.ListPods("") {
		if zoneOf(&pod) == zone {
			s.Must(s.Pods().Delete(s.Ctx, pod.Name, options))
		}
	}
}

// awaitServing waits until keep accepts just count of the ready pods that selector matches, and returns them.
func (s *outageSoak) awaitServing(selector string, count int, keep func(*v1.Pod) bool) (serving []*v1.Pod) {
	s.T.Helper()
	s.Eventually(fmt.Sprintf("%d pods of %q to serve", count, selector), func() error {
		serving = nil
		for _, pod := range s.ListPods(selector) {
			if pod.DeletionTimestamp == nil && podutil.IsPodReady(&pod) && keep(&pod) {
				serving = append(serving, &pod)
			}
		}
		if len(serving) != count {
			return fmt.Errorf("%d do", len(serving))
		}
		return nil
	})
	return serving
}
