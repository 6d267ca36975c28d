package scheduler_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// pair is a leader and its standby. Their scheduler has the name of their namespace, so that several pairs can share a cluster.
type pair struct {
	*fixture.Fixture
	leader, standby *fixture.Scheduler
	proxies         []*localcluster.Proxy
}

func startPair(f *fixture.Fixture) pair {
	p := pair{Fixture: f.InNewNamespace()}
	start := func() *fixture.Scheduler {
		proxy, through := p.Proxy()
		p.proxies = append(p.proxies, proxy)
		return p.StartScheduler(through, p.Config("profiles: [{schedulerName: "+p.Namespace+"}]"), "--leader-elect=true",
			"--leader-elect-lease-duration=4m", "--leader-elect-renew-deadline=3m", "--leader-elect-retry-period=500ms")
	}
	p.leader = start()
	p.leader.AwaitLog("scheduling pods")
	p.standby = start()
	return p
}

func (p pair) addPod(name string, options ...sample.Option) string {
	return p.AddPod(name, append(options, sample.Scheduler(p.Namespace))...)
}

// The three cases share the half minute that a stall takes to show.
func TestFaultAStalledLeaderHandsOver(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	both, pods, leases := startPair(f), startPair(f), startPair(f)
	for _, proxy := range append(both.proxies, leases.proxies[0]) {
		breakWatches(proxy, localcluster.Mute, "leases")
	}
	breakWatches(pods.proxies[0], localcluster.Mute, "pods")
	stuck := time.Now()
	closing := outages.Closing{Zone: "a", ZoneLabels: []string{sample.Zone}, Since: stuck}
	_, err := f.Client.CoordinationV1().Leases(leases.Namespace).Create(f.Ctx, closing.Lease(leases.Namespace), metav1.CreateOptions{})
	f.Must(err)

	pods.Bound(pods.addPod("unseen"))
	t.Logf("the standby has bound a pod after %s", time.Since(stuck))
	for resource, p := range map[string]pair{"pods": pods, "leases": leases} {
		p.standby.AwaitLog("scheduling pods")
		p.leader.AwaitLog("Stopping, so that a standby", "the cache of "+resource)
		if code := p.leader.AwaitExit(); code != 0 {
			t.Errorf("the leader without %s exits with %d", resource, code)
		}
	}
	leases.BoundTo(leases.addPod("after-the-closing", sample.PreferNodes(100, sample.Zone, "a")), "b1")

	both.leader.AwaitLog("cache of the cluster is out of date")
	both.standby.AwaitLog("cache of the cluster is out of date")
	both.Bound(both.addPod("by-the-stalled-leader"))
	if _, exited := both.leader.ExitCode(); exited {
		t.Error("a leader has given way to a standby that is as stalled")
	}
}

func TestFaultThePodGroupCRDIsRemoved(t *testing.T) {
	f := fixture.NewBareCluster(t)
	f.InstallPodGroups()
	f.AddZones("a")
	s := f.StartScheduler()
	f.ApplyPodGroup("first", "minMember: 1")
	f.Bound(f.AddPod("first", sample.Gang("first")))

	f.Must(f.Client.CoreV1().RESTClient().Delete().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.x-k8s.io").Do(f.Ctx).Error())
	s.AwaitLog("the PodGroup CRD", "is not installed")
	removed, pods := time.Now(), 0
	// The informer of succeeded pods has ended. If its view were still counted, the age would never fall again.
	f.Eventually("the cache of pods to be current", func() error {
		pods++
		f.AddPod(fmt.Sprint("news-", pods), sample.Scheduler("other"))
		if age := s.Metric("zone_scheduler_view_age_seconds", "resource=pods"); age+2 > time.Since(removed).Seconds() {
			return errors.New("it is as old as the removal")
		}
		return nil
	})
	f.Must(s.AwaitReady(f.Ctx))

	f.InstallPodGroups()
	f.ApplyPodGroup("second", "minMember: 1")
	f.Bound(f.AddPod("second", sample.Gang("second")))
}
