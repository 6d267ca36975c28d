package groups

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var sampleRecord = Record{
	Group: zones.Group{Namespace: "team", Key: "example.com/run", Value: "42"}, ZoneLabels: zones.Labels{sample.Zone, "legacy"},
	Zone: "b", TTL: time.Hour, Founder: Founder{Name: "step-1", UID: "uid"}, IdleSince: time.Unix(1e9, 0),
}

// A release that named records differently would lose every stored group.
func TestLeaseNamesNeverChange(t *testing.T) {
	if got := sampleRecord.ID().LeaseName(); got != "zone-group-996226de70b3723621cdcb7d9ca091f0" {
		t.Errorf("got %s", got)
	}
}

func TestARecordSurvivesStorage(t *testing.T) {
	got, err := Decode(sampleRecord.Lease("system"))
	if diff := cmp.Diff(&sampleRecord, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestAMoveIsStoredUnderItsName(t *testing.T) {
	lease := sampleRecord.Lease("system")
	lease.Annotations["zone-scheduler.io/moved"] = "true"
	if got, err := Decode(lease); err != nil || !got.Moved || !cmp.Equal(got.Lease("system"), lease) {
		t.Errorf("got %+v and %v", got, err)
	}
}

// Whatever was edited, a Lease is refused with the remedy, or is the record of the group that its name stands for.
func FuzzDecode(f *testing.F) {
	f.Add("1", "42", sample.Zone, "a/b", "b", int32(1))
	f.Add("2", "42", sample.Zone, "", "b", int32(1))
	f.Add("1", "43", ",", "/", "", int32(-1))
	f.Fuzz(func(t *testing.T, version, value, zoneLabels, founder, zone string, seconds int32) {
		lease := sampleRecord.Lease("system")
		maps.Copy(lease.Annotations, map[string]string{leases.FormatAnnotation: version, valueAnnotation: value, leases.ZoneLabelsAnnotation: zoneLabels, founderAnnotation: founder})
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = &zone, &seconds
		record, err := Decode(lease)
		switch {
		case err != nil && !strings.Contains(err.Error(), "delete that Lease"):
			t.Errorf("got the error %q", err)
		case err == nil && (version != leases.Format || record.ID() != sampleRecord.ID() || record.Zone == "" || record.TTL <= 0):
			t.Errorf("accepted %+v", record)
		}
	})
}

func TestTheZoneOfMembersThatAreInSeveral(t *testing.T) {
	on := func(node string, options ...sample.Option) *v1.Pod {
		pod := sample.Pod("", sample.OnNode(node), sample.All(options...))
		pod.UID = types.UID(node)
		return pod
	}
	var members memberSet
	for _, pod := range []*v1.Pod{
		on("a1"), on("b1"), on("b2"), on("c1", sample.Annotation(settings.FellBackFrom, "a")), on("d1", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded }),
	} {
		members.add(pod)
	}
	v := locator{entry: &entry{labels: zones.Labels{sample.Zone}, pods: &members}, node: func(name string) *v1.Node { return sample.Node(name, name[:1]) }}
	for recorded, want := range map[string]string{"": "b", "a": "a", "c": "c", "d": "b"} {
		v.record = &Record{Zone: recorded}
		if got := v.membersZone(); got != want {
			t.Errorf("with %q recorded: got %s, want %s", recorded, got, want)
		}
	}
}
