//go:build install

package install

import (
	"fmt"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const (
	schedulerLabel = "zone-scheduler.io/scheduler=" + name
	gateLabel      = "zone-scheduler.io/gate=true"
	withPolicy     = "admissionPolicy: {enabled: true}"
)

// admit returns what the API server makes of a pod that names no scheduler.
func admit(f *fixture.Fixture, options ...sample.Option) (scheduler string, gates []string) {
	f.T.Helper()
	pod, err := f.Pods().Create(f.Ctx, sample.Pod("probe", sample.Scheduler(""), sample.All(options...)), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	f.Must(err)
	for _, gate := range pod.Spec.SchedulingGates {
		gates = append(gates, gate.Name)
	}
	return pod.Spec.SchedulerName, gates
}

// awaitAdmission waits for the API server to notice a change of policies or namespaces.
func awaitAdmission(f *fixture.Fixture, wantScheduler string, wantGates ...string) {
	f.T.Helper()
	f.Eventually("pods to get the scheduler "+wantScheduler, func() error {
		if scheduler, gates := admit(f); scheduler != wantScheduler || !slices.Equal(gates, wantGates) {
			return fmt.Errorf("they get %s and the gates %v, want %v", scheduler, gates, wantGates)
		}
		return nil
	})
}

func TestServerAdmissionPolicy(t *testing.T) {
	f := fixture.New(t)
	if !serverAtLeast(f, 36) {
		checkFails(t, (&installation{Fixture: f, chart: chart(t)}).upgradeCommand(withPolicy), "does not serve")
		api := "v1alpha1"
		if !serverAtLeast(f, 32) {
			return
		} else if serverAtLeast(f, 34) {
			api = "v1beta1"
		}
		f = fixture.NewCluster(t, localcluster.Options{ServerDir: os.Getenv("SERVER_DIR"), APIServerFlags: []string{
			"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/" + api + "=true",
		}})
	}
	in := install(f, withPolicy)
	in.start()
	labelled := func(labels ...string) *fixture.Fixture {
		other := f.InNewNamespace()
		labelNamespace(other, labels...)
		return other
	}
	both, scheduled, gated, foreign := labelled(schedulerLabel, gateLabel), labelled(schedulerLabel), labelled(gateLabel), labelled(schedulerLabel+"-2")
	labelNamespace(in.Fixture, schedulerLabel, gateLabel, "pod-security.kubernetes.io/enforce-")
	awaitAdmission(both, name, settings.ResolveGate)
	awaitAdmission(scheduled, name)
	awaitAdmission(gated, v1.DefaultSchedulerName, settings.ResolveGate)
	for _, untouched := range []*fixture.Fixture{f, foreign, in.Fixture} {
		awaitAdmission(untouched, v1.DefaultSchedulerName)
	}

	repeatsEnv := func(pod *v1.Pod) { pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: "A"}, {Name: "A"}} }
	ofDaemonSet := sample.OwnedBy("apps/v1", "DaemonSet")
	for title, c := range map[string]struct {
		pod       sample.Option
		scheduler string
		gates     []string
	}{
		"another scheduler":         {sample.Scheduler("other"), "other", []string{settings.ResolveGate}},
		"another gate":              {sample.Gate("example.com/quota"), name, []string{"example.com/quota", settings.ResolveGate}},
		"our gate":                  {sample.Gate(settings.ResolveGate), name, []string{settings.ResolveGate}},
		"a node":                    {sample.OnNode("a1"), v1.DefaultSchedulerName, nil},
		"a DaemonSet":               {ofDaemonSet, name, nil},
		"a DaemonSet and a setting": {sample.All(ofDaemonSet, sample.Set(settings.Zones, "a")), name, []string{settings.ResolveGate}},
		"a ReplicaSet":              {sample.OwnedBy("apps/v1", "ReplicaSet"), name, []string{settings.ResolveGate}},
		"a repeated name":           {repeatsEnv, name, []string{settings.ResolveGate}},
	} {
		if scheduler, gates := admit(both, c.pod); scheduler != c.scheduler || !slices.Equal(gates, c.gates) {
			t.Errorf("a pod with %s gets %s and the gates %v, want %s and %v", title, scheduler, gates, c.scheduler, c.gates)
		}
	}

	f.AddZones("a", "b")
	both.SetOnNamespace(settings.Zones, "b")
	both.BoundTo(both.AddPod("pod", sample.Scheduler("")), "b1")
	both.AddDaemonSet("agent", sample.Scheduler(""))
	if zones := both.Zones(both.AllBound("app=agent", 2)); zones["a"] != 1 || zones["b"] != 1 {
		t.Errorf("the DaemonSet's pods by zone: %v, want one in each", zones)
	}

	// Nothing would lift the gate.
	in.upgrade(withPolicy + "\nfeatures: {gate: false}")
	awaitAdmission(both, name)
	in.uninstall()
	awaitAdmission(both, v1.DefaultSchedulerName)
}
