//go:build install

package install

import (
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// What docs/operations.md says of uninstalling.
func TestUninstallLeavesPodsAndRecords(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	in := install(f, "")
	r := in.start()
	f.BoundTo(f.AddPod("first", sample.Group("1"), sample.RequireZones("b")), "b1")
	f.DeletePod("first")
	r.Stop()
	in.uninstall()

	f.AddPod("waiting", sample.Group("1"), sample.Set(settings.PreferZones, "a"))
	f.AddPod("gated", sample.Gate(settings.ResolveGate))
	f.AddPod("ungated-by-hand", sample.Gate("example.com/quota"), sample.Gate(settings.ResolveGate))
	run(t, client(f, "kubectl", "", "patch", "pod", "ungated-by-hand", "--namespace", f.Namespace,
		"--patch", `{"spec":{"schedulingGates":[{"$patch":"delete","name":"zone-scheduler.io/resolve"}]}}`))
	if gates := f.Pod("ungated-by-hand").Spec.SchedulingGates; len(gates) != 1 || gates[0].Name != "example.com/quota" {
		t.Errorf("the gates left are %v, want only the other one", gates)
	}

	in.upgrade("")
	in.start()
	f.BoundTo("waiting", "b1")
	f.Bound("gated")
}
