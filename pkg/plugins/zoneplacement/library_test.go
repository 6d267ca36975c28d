package zoneplacement_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/nodeselector"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/zoneannotate"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/zoneplacement"
)

// What docs/architecture.md says of using the plugins in another scheduler.
func TestInAnotherScheduler(t *testing.T) {
	for _, c := range []struct {
		install bool
		setting settings.Name
		want    string
	}{
		{true, settings.PreferZones, "Successfully assigned test/p to b1"},
		{false, settings.Zones, "Successfully assigned test/p to b1"},
		{false, settings.PreferZones, "did not call zoneplacement's Factory.Install"},
	} {
		t.Run(fmt.Sprint(c.install, "/", c.setting), func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			ctx, recorder := klog.NewContext(t.Context(), klog.Logger{}), events.NewFakeRecorder(10)
			// The scores favour a1, which is empty.
			client := fake.NewSimpleClientset(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: plugintest.Namespace}}, sample.Node("a1", "a"), sample.Node("b1", "b"),
				plugintest.Admitted(sample.Pod("load", sample.OnNode("b1"), sample.CPU("3"))), plugintest.Admitted(sample.Pod("p", sample.Set(c.setting, "b"))))
			cfg, err := config.Complete(&configv1.KubeSchedulerConfiguration{})
			must(err)
			factory, placement := informers.NewSharedInformerFactory(client, 0), zoneplacement.NewFactory(plugintest.Namespace)
			sched, err := scheduler.New(ctx, client, factory, nil, func(string) events.EventRecorderLogger { return recorder },
				scheduler.WithProfiles(cfg.Scheduler.Profiles...), scheduler.WithKubeConfig(&rest.Config{Host: plugintest.ServerWithoutCRDs(t)}),
				scheduler.WithFrameworkOutOfTreeRegistry(runtime.Registry{nodeselector.Name: nodeselector.New, zoneplacement.Name: placement.New, zoneannotate.Name: zoneannotate.New}))
			must(err)
			if c.install {
				must(placement.Install(ctx, sched))
			}
			factory.Start(ctx.Done())
			factory.WaitForCacheSync(ctx.Done())
			must(sched.WaitForHandlersSync(ctx))
			sched.ScheduleOne(ctx)
			if event := <-recorder.Events; !strings.Contains(event, c.want) {
				t.Errorf("got %q, want %q", event, c.want)
			}
		})
	}
}
