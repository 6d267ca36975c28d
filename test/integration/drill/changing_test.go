package drill_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/ownpods"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/autoscaler"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestManifestsThatNoSchedulerWouldTakeFail(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	apply := func(pod string, args ...string) fixture.Result {
		return fixture.Run(t, localcluster.KubectlZone, deployment("web", 3, pod),
			append([]string{"drill", "--kubeconfig=" + f.Cluster.Kubeconfig, "--scheduler-namespace=" + f.Namespace, "--apply=-"}, args...)...)
	}
	const ours, gated = "schedulerName: zone-scheduler,", "schedulingGates: [{name: " + settings.ResolveGate + "}],"
	apply("").Want(cli.ExitOK)
	apply("schedulerName: zone-schedular,").Want(cli.ExitNo, `3 pods: no scheduler named "zone-schedular" was seen to run`)
	apply("schedulerName: web,").Want(cli.ExitNo, `no scheduler named "web"`)
	apply(gated).Want(cli.ExitNo, "3 pods: they need zone-scheduler, which has no leader")
	apply(ours).Want(cli.ExitNo, "3 pods: they need zone-scheduler, which has no leader")
	config := filepath.Join(t.TempDir(), "config.yaml")
	f.Must(os.WriteFile(config, []byte("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"), 0o600))
	apply(ours, "--config="+config).Want(cli.ExitOK, "They are placed as if it did.")

	leader := f.StartCandidate()
	leader.AwaitMetric(1, "leader_election_master_status")
	apply(ours).Want(cli.ExitOK)
	leader.Kill()
	f.Eventually("the Lease to lapse", func() error { return fixture.ContainsAll(apply(ours).Stdout, "which has no leader") })
}

func TestADrillBesideAnAutoscalerAndInAnUpgrade(t *testing.T) {
	f := fixture.NewCluster(t, localcluster.Options{})
	f.StartKubelets(localcluster.Heartbeats)
	f.AddZones("a", "b", "c")
	cloud := f.StartAutoscaler(autoscaler.Pool{Zones: []string{"a", "b", "c"}, CapacityTypes: []string{autoscaler.Spot}})
	for _, zone := range []string{"a", "b", "c"} {
		cloud.SetLaunchable(zone, false)
	}
	f.StartScheduler()
	f.AddWorkload(fixture.Deployment, "web", 4, sample.CPU("3"), sample.Set(settings.Spread, "even"), sample.Gate(settings.ResolveGate))
	f.Eventually("a placeholder", func() error {
		pods := allPods(f)
		if ready := len(slices.DeleteFunc(slices.Clone(pods), func(pod v1.Pod) bool { return !serves(&pod) })); ready != 3 || !slices.ContainsFunc(pods, func(pod v1.Pod) bool { return ownpods.IsPlaceholder(&pod) }) {
			return fmt.Errorf("%d of %d pods are ready", ready, len(pods))
		}
		return nil
	})
	withoutC := func() fixture.Result { return live(f, "c", "--details", "--scheduler-namespace="+f.Namespace) }
	if out := withoutC().Want(cli.ExitNo, "3 cpu in the other zones").Stdout; strings.Contains(out, "no ready pod") {
		t.Errorf("a placeholder is taken for a workload:\n%s", out)
	}

	f.Scale(fixture.Deployment, "web", 3)
	awaitRollouts(f)
	f.SetNodes(sample.Cordoned, "a1", "b1", "c1")
	withoutC().Want(cli.ExitNo, "room: the other zones lack room (node(s) were unschedulable)")
	f.AddNodes(sample.Node("a2", "a"), sample.Node("b2", "b"), sample.Node("c2", "c"))
	withoutC().Want(cli.ExitOK, "Survives 3/3")
}
