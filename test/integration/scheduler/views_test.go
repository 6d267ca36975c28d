package scheduler_test

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// overAPage is more objects than one page of a list holds.
const overAPage = 600

func manyNodesAndPods(f *fixture.Fixture) {
	nodes := make([]*v1.Node, overAPage)
	for i := range nodes {
		nodes[i] = sample.Node(fmt.Sprint("n", i), "a")
	}
	f.AddNodes(nodes...)
	f.AddPods("running", overAPage, sample.OnNode("n0"))
}

// bindOnANewNode succeeds only if the scheduler sees new nodes and new pods.
func bindOnANewNode(f *fixture.Fixture, name string) {
	f.T.Helper()
	f.AddNodes(sample.Node(name, "b"))
	f.BoundTo(f.AddPod(name, sample.NodeSelector(v1.LabelHostname+"="+name)), name)
}

func TestFaultRestartWithMoreThanAPage(t *testing.T) {
	t.Parallel()
	// A server also pages every kind while its watch cache is still filling.
	for paged, firstRun := range map[string]string{"pods": "--watch-cache=true", "every kind": "--watch-cache=false"} {
		t.Run(paged, func(t *testing.T) {
			t.Parallel()
			f := fixture.NewBareCluster(t, firstRun)
			manyNodesAndPods(f)
			elect := []string{"--leader-elect=true", "--leader-elect-lease-duration=4m", "--leader-elect-renew-deadline=3m", "--leader-elect-retry-period=500ms"}
			leader := f.StartScheduler(elect...)
			leader.AwaitLog("scheduling pods")
			f.StartScheduler(elect...)
			f.InNewNamespace() // The restarted server's watches begin after this write, and so after the last pod.

			f.Cluster.KillAPIServer()
			f.Must(f.Cluster.StartAPIServer(f.Ctx, "--watch-cache=true"))
			bindOnANewNode(f, "by-the-leader")
			leader.Stop()
			bindOnANewNode(f, "by-the-standby")
		})
	}
}

// breakWatches applies fault to the watches of a resource, those that are open too.
func breakWatches(proxy *localcluster.Proxy, fault localcluster.Fault, resource string) {
	proxy.Inject(func(r localcluster.Request) localcluster.Fault {
		// Lists break too, unless they would hang: those take over a minute to be given up.
		if r.Resource == resource && (r.Verb == "watch" || r.Verb == "list" && fault != localcluster.Mute) {
			return fault
		}
		return localcluster.Pass
	})
	proxy.Disconnect()
}

func TestFaultPodsReplacedWhileTheirHistoryIsCompacted(t *testing.T) {
	f := fixture.NewBareCluster(t, "--watch-cache=false", "--etcd-compaction-interval=1s")
	manyNodesAndPods(f)
	proxy, through := f.Proxy()
	f.StartScheduler(through)
	f.AddPod("moves", sample.OnNode("n1"), sample.CPU("4"))
	f.AddPod("returns", sample.OnNode("n2"))
	f.Pending(f.AddPod("waits", sample.NodeSelector(v1.LabelHostname+"=n1"), sample.CPU("4")), "Insufficient cpu")

	breakWatches(proxy, localcluster.Throttle, "pods")
	f.DeletePod("moves")
	f.DeletePod("returns")
	f.AddPod("moves", sample.OnNode("n3"), sample.CPU("4"))
	missed := f.Pod(f.AddPod("returns")).ResourceVersion
	f.Eventually("etcd to compact", func() error {
		_, err := f.Pods().List(f.Ctx, metav1.ListOptions{Limit: 1, ResourceVersion: missed, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
		if !apierrors.IsResourceExpired(err) {
			return fmt.Errorf("the old version is still there (%w)", err)
		}
		return nil
	})
	proxy.Inject(nil)
	f.Bound("returns")
	f.BoundTo("waits", "n1")
	f.Pending(f.AddPod("late", sample.NodeSelector(v1.LabelHostname+"=n3"), sample.CPU("4")), "Insufficient cpu")
}

func TestFaultAStalledViewShows(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a")
	idle := f.StartScheduler()
	type replica struct {
		*fixture.Scheduler
		proxy *localcluster.Proxy
	}
	replicas := map[string]replica{}
	for resource, fault := range map[string]localcluster.Fault{"pods": localcluster.Mute, "nodes": localcluster.Fail, "namespaces": localcluster.Throttle} {
		proxy, through := f.Proxy()
		replicas[resource] = replica{f.StartScheduler(through), proxy}
		breakWatches(proxy, fault, resource)
	}
	for resource, r := range replicas {
		f.Eventually("the replica without "+resource+" to show it", func() error {
			_, err := idle.Get(f.Ctx, "/readyz")
			f.Must(err)
			answer, err := r.Get(f.Ctx, "/readyz")
			if err == nil || r.Metric("zone_scheduler_view_age_seconds", "resource="+resource) < 30 {
				return errors.New("it is ready, or its metric is low")
			}
			return fixture.ContainsAll(string(answer), "the cache of "+resource+" has stalled")
		})
		_, err := r.Get(f.Ctx, "/livez")
		f.Must(err)
		r.proxy.Inject(nil)
	}
	for _, r := range replicas {
		f.Must(r.AwaitReady(f.Ctx))
		r.AwaitLog("current again")
	}
}
