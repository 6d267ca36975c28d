package cli

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/capacity"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestZones(t *testing.T) {
	f := fixture.New(t)
	zone(f, "zones").want(cli.ExitOK, "no nodes")
	f.AddZones("a", "b")
	cordoned := sample.Node("a2", "a", sample.Region+"=r")
	cordoned.Spec.Unschedulable = true
	f.AddNodes(cordoned, sample.Node("legacy", "", v1.LabelFailureDomainBetaZone+"=b"), sample.Node("bare", ""))
	f.AddPod("ours", sample.OnNode("a1"), sample.CPU("1500m"))
	f.AddPod("theirs", sample.OnNode("a1"), sample.CPU("500m"), sample.Scheduler("default-scheduler"))
	f.SetPhase(f.AddPod("finished", sample.OnNode("b1"), sample.CPU("4")), v1.PodSucceeded)
	f.AddPod("pending", sample.CPU("1"))

	zone(f, "zones").want(cli.ExitOK, "a 2 1 25% (2) 2 0% (0Gi) 16Gi 1 2", "b 2 2 0% (0) 8 0% (0Gi) 32Gi 0 0", "<none> 1 1",
		`a zone: "bare"`, `the field topology.kubernetes.io/region: "bare", "legacy"`)
	report := decode[capacity.Report](zone(f, "zones", "-o", "json"))
	if got, want := report.Zones[0].Usage.MilliCPU, (capacity.Amount{Allocatable: 8000, Used: 2000, Free: 2000}); got != want {
		t.Errorf("zone a has %+v, want %+v", got, want)
	}
	zone(f, "zones", "--profile=other").want(cli.ExitFailed, `no profile "other"`)
}
