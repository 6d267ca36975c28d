//go:build install

package install

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestServerRemembersAFailedZoneUnderTheChartsRights(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "c")
	f.StartKubelets(localcluster.FollowNodes)
	in := install(f, "{}")
	r := in.start()
	awaitRecords := func(want int) {
		f.Eventually("the record of the failure", func() error {
			list, err := f.Client.CoordinationV1().Leases(in.Namespace).List(f.Ctx, metav1.ListOptions{LabelSelector: outages.FailedLabel})
			if err == nil && len(list.Items) != want {
				err = fmt.Errorf("there are %d, want %d", len(list.Items), want)
			}
			return err
		})
	}
	f.Fill("c1")
	f.AddWorkload(fixture.Deployment, "web", 2, sample.CPU("10m"), sample.Gate(settings.ResolveGate), sample.Set(settings.Spread, "a,c"), sample.Set(settings.FallbackAfter, "1h,outage"))
	f.Eventually("a pod to hold out", func() error {
		if !slices.ContainsFunc(f.ListPods("app=web"), func(pod v1.Pod) bool { return strings.Contains(fixture.Reason(&pod), "Insufficient cpu") }) {
			return errors.New("none does")
		}
		return nil
	})
	f.SetZone("c", sample.Silent)
	awaitRecords(1)
	f.DeleteNodes("c1")
	if got := f.Zones(f.AllBound("app=web", 2)); got["a"] != 2 {
		t.Errorf("pods by zone: %v, want both in a", got)
	}
	f.AddNodes(sample.Node("c2", "c"))
	awaitRecords(0)
	r.checkNothingForbidden()
}

func TestServerFindsNoAutoscalerUnderTheChartsRights(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "c")
	f.Fill("a1")
	in := install(f, "{}")
	leases := f.Client.CoordinationV1().Leases(in.Namespace)
	closing := outages.Closing{Zone: "c", ZoneLabels: []string{v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone}, Since: time.Now()}
	_, err := leases.Create(f.Ctx, closing.Lease(in.Namespace), metav1.CreateOptions{})
	f.Must(err)
	r := in.start()
	f.AddPod("bare", sample.CPU("10m"), sample.Gate(settings.ResolveGate), sample.Scheduler(v1.DefaultSchedulerName))
	f.AwaitEvent("bare", "ZoneClosed", "no other has a place")
	f.Must(leases.Delete(f.Ctx, closing.LeaseName(), metav1.DeleteOptions{}))
	f.Resolved("bare")
	r.checkNothingForbidden()
}
