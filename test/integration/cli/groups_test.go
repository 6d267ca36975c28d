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
	zone(f, "groups", records(f)).Want(cli.ExitOK, "No group of namespace")

	other := f.InNewNamespace()
	prefer := func(zone string) sample.Option { return sample.Set(settings.PreferZones, zone) }
	f.BoundTo(f.AddPod("runs", sample.Group("1"), prefer("a")), "a1")
	f.BoundTo(f.AddPod("ends", sample.Group("2"), prefer("a")), "a1")
	other.BoundTo(other.AddPod("elsewhere", sample.Group("1"), prefer("b")), "b1")
	f.DeletePod("ends")
	f.Pending(f.AddPod("next", sample.Group("2"), sample.RequireZones("b")), `group "run=2"`)

	zone(f, "groups", records(f)).Want(cli.ExitOK, "run=1 a 1 0 0 24h after its last pod", "run=2 a 0 0 1")
	zone(f, "groups", records(f), "-A").Want(cli.ExitOK, other.Namespace+" run=1 b 1")
	zone(f, "explain", "next", records(f)).Want(cli.ExitNo, "its group is run=2", "groups reset -n "+f.Namespace+" run=2")
	zone(f, "__complete", "groups", "reset", records(f), "run=").Want(cli.ExitOK, "run=1", "run=2")
	zone(f, "__complete", "explain", "ne").Want(cli.ExitOK, "next :4")

	zone(f, "groups", "reset", "run=2", "run=22", records(f)).Want(cli.ExitFailed, `"run=22"`, `did you mean "run=2"`)
	zone(f, "groups", "reset", "run=2", "--dry-run", records(f)).Want(cli.ExitOK, "Would delete")
	zone(f, "groups", "reset", "run=2", records(f)).Want(cli.ExitOK, "Deleted the record of group run=2 (zone a)", "chooses a zone")
	f.BoundTo("next", "b1")

	zone(f, "groups", "reset", "run=1", records(f)).Want(cli.ExitOK, "stays where it is while it has 1 running member")
	f.Pending(f.AddPod("held", sample.Group("1"), sample.RequireZones("b")), `outside zone "a"`)
	zone(f, "explain", "held", records(f)).Want(cli.ExitNo, "a, by zone-scheduler.io/group-by")

	f.Apply(fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: damaged, labels: {zone-scheduler.io/group-namespace: %s}}}`, f.Namespace))
	zone(f, "groups", records(f)).Want(cli.ExitOK, "damaged is unreadable")
	zone(f, "groups", "reset", "--all", records(f)).Want(cli.ExitOK, "unreadable record damaged", "run=2 (zone b)")
	zone(f, "groups", records(f)).Want(cli.ExitOK, "No group of namespace")
	zone(other, "groups", records(f)).Want(cli.ExitOK, "run=1 b")
}

func TestGroupsMove(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	f.AddBoundClaim("data", "a")
	scheduler := f.StartScheduler()
	run := func(args ...string) fixture.Result { return zone(f, append(args, records(f))...) }
	member := sample.Group("1")
	f.BoundTo(f.AddPod("stateful", member, sample.Claim("data")), "a1")
	f.BoundTo(f.AddPod("choosy", member, sample.Set(settings.Zones, "a,c")), "a1")

	run("groups", "move", "run=11", "b").Want(cli.ExitFailed, "has no member, and no record", `did you mean "run=1"`)
	run("groups", "move", "run", "b").Want(cli.ExitFailed, "name one as KEY=VALUE")
	run("groups", "move", "run=1", "bb").Want(cli.ExitFailed, `no node is in zone "bb"`)
	run("groups", "move", "run=1", "b", "--dry-run").Want(cli.ExitOK, `Would move group run=1 from zone "a" to zone "b"`,
		`stateful stays in zone "a"; its volume is in zone "a"`, `choosy stays in zone "a"; zone-scheduler.io/zones allows only "a", "c"`)
	run("groups").Want(cli.ExitOK, "run=1 a 2 0 0")
	zone(f, "__complete", "groups", "move", records(f), "run=1", "").Want(cli.ExitOK, "a b c :4")

	// Members alone are enough for a move. Waiting for a node in b shows when the scheduler has seen it.
	run("groups", "reset", "run=1").Want(cli.ExitOK)
	f.Pending(f.AddPod("follower", member, sample.RequireZones("b")), `outside zone "a"`)
	run("groups", "move", "run=1", "b").Want(cli.ExitOK, `Moved group run=1 from zone "a" to zone "b"`)
	f.BoundTo("follower", "b1")
	run("groups").Want(cli.ExitOK, "run=1 b 3 0 0", "moved, 2 members still elsewhere")

	f.DeletePod("stateful")
	f.DeletePod("choosy")
	run("close", "b", "--force").Want(cli.ExitOK)
	scheduler.AwaitZone("b", "closed", 1)
	run("groups", "move", "run=1", "b").Want(cli.ExitNo, "which is closed")
	f.BoundTo(f.AddPod("refugee", member, sample.RequireZones("c")), "c1")
	run("groups").Want(cli.ExitOK, "run=1 b 1 1 0", "zone closed, falling back to c")
	f.Pending(f.AddPod("stuck", member, sample.RequireZones("a")), `outside zone "c"`)
	run("explain", "stuck").Want(cli.ExitNo, `new members stay together in zone "c"`)
}
