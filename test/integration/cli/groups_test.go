package cli

import (
	"fmt"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestGroupsAndReset(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	f.StartScheduler()
	zone(f, "groups", records(f)).want(cli.ExitOK, "No group of namespace")

	other := f.InNewNamespace()
	prefer := func(zone string) sample.Option { return sample.Set(settings.PreferZones, zone) }
	f.BoundTo(f.AddPod("runs", sample.Group("1"), prefer("a")), "a1")
	f.BoundTo(f.AddPod("ends", sample.Group("2"), prefer("a")), "a1")
	other.BoundTo(other.AddPod("elsewhere", sample.Group("1"), prefer("b")), "b1")
	f.DeletePod("ends")
	f.Pending(f.AddPod("next", sample.Group("2"), sample.RequireZones("b")), `group "run=2"`)

	zone(f, "groups", records(f)).want(cli.ExitOK, "run=1 a 1 0 0 24h after its last pod", "run=2 a 0 0 1")
	zone(f, "groups", records(f), "-A").want(cli.ExitOK, other.Namespace+" run=1 b 1")
	zone(f, "explain", "next", records(f)).want(cli.ExitNo, "its group is run=2", "groups reset -n "+f.Namespace+" run=2")
	zone(f, "__complete", "groups", "reset", records(f), "run=").want(cli.ExitOK, "run=1", "run=2")
	zone(f, "__complete", "explain", "ne").want(cli.ExitOK, "next :4")

	zone(f, "groups", "reset", "run=2", "run=22", records(f)).want(cli.ExitFailed, `"run=22"`, `did you mean "run=2"`)
	zone(f, "groups", "reset", "run=2", "--dry-run", records(f)).want(cli.ExitOK, "Would delete")
	zone(f, "groups", "reset", "run=2", records(f)).want(cli.ExitOK, "Deleted the record of group run=2 (zone a)", "chooses a zone")
	f.BoundTo("next", "b1")

	zone(f, "groups", "reset", "run=1", records(f)).want(cli.ExitOK, "stays where it is while it has 1 running member")
	f.Pending(f.AddPod("held", sample.Group("1"), sample.RequireZones("b")), `outside zone "a"`)
	zone(f, "explain", "held", records(f)).want(cli.ExitNo, "a, by zone-scheduler.io/group-by")

	f.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: damaged, labels: {zone-scheduler.io/group-namespace: %s}}}`, f.Namespace))
	zone(f, "groups", records(f)).want(cli.ExitOK, "damaged is unreadable")
	zone(f, "groups", "reset", "--all", records(f)).want(cli.ExitOK, "unreadable record damaged", "run=2 (zone b)")
	zone(f, "groups", records(f)).want(cli.ExitOK, "No group of namespace")
	zone(other, "groups", records(f)).want(cli.ExitOK, "run=1 b")
}
