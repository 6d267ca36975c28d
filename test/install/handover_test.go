//go:build install

package install

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestAStalledLeaderGoesOnUntilItHasAStandby(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a")
	in := install(f, "replicas: 0")
	proxy, err := f.Cluster.NewProxy(token(in.Fixture, name))
	f.Must(err)
	t.Cleanup(proxy.Close)
	args := in.deployment().Spec.Template.Spec.Containers[0].Args
	startWith := func(more ...string) *replica {
		in.EditDeployment(name, func(spec *appsv1.DeploymentSpec) { spec.Template.Spec.Containers[0].Args = slices.Concat(args, more) })
		return in.start()
	}
	leader := startWith("--kubeconfig=" + proxy.Kubeconfig)
	leader.awaitLog(leadingLog)
	proxy.Inject(func(r localcluster.Request) localcluster.Fault {
		if r.Verb == "watch" && r.Resource == "persistentvolumeclaims" {
			return localcluster.Mute
		}
		return localcluster.Pass
	})
	proxy.Disconnect()
	leader.awaitLog("the cache of persistentvolumeclaims has stalled")
	f.Bound(f.AddPod("by-the-lone-leader"))

	standby := startWith()
	standby.awaitLog(leadingLog)
	leader.awaitLog("Stopping, so that a standby")
	f.Bound(f.AddPod("by-the-standby"))
	leader.checkNothingForbidden()
	standby.checkNothingForbidden()
}
