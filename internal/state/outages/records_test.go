package outages

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
)

// formatOne must open in every later release.
const formatOne = `
metadata:
  name: zone-closed-db903c8c78c6ad5790b0a3c2a1f2a84b
  namespace: records
  labels: {zone-scheduler.io/closed-zone: c}
  annotations:
    zone-scheduler.io/format: "1"
    zone-scheduler.io/zone-labels: topology.kubernetes.io/zone,failure-domain.beta.kubernetes.io/zone
spec: {acquireTime: "2026-01-02T03:00:00.000000Z", leaseDurationSeconds: 14400}
`

func TestFormatOne(t *testing.T) {
	since := time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	want := &Closing{Zone: "c", ZoneLabels: zones.Labels{"topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"}, Since: since, Until: since.Add(4 * time.Hour)}
	var stored coordinationv1.Lease
	if err := yaml.UnmarshalStrict([]byte(formatOne), &stored); err != nil {
		t.Fatal(err)
	}
	got, err := Decode(&stored)
	if diff := cmp.Diff(want, got) + cmp.Diff(&stored, want.Lease("records")); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

// failureFormatOne must open in every later release.
const failureFormatOne = `
metadata:
  name: zone-failed-db903c8c78c6ad5790b0a3c2a1f2a84b
  namespace: records
  labels: {zone-scheduler.io/failed-zone: c}
  annotations: {zone-scheduler.io/format: "1", zone-scheduler.io/zone-labels: topology.kubernetes.io/zone}
spec: {acquireTime: "2026-01-02T03:00:00.000000Z"}
`

func TestFormatOneOfAFailure(t *testing.T) {
	want := &Failure{Zone: "c", ZoneLabel: "topology.kubernetes.io/zone", Since: time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)}
	var stored coordinationv1.Lease
	if err := yaml.UnmarshalStrict([]byte(failureFormatOne), &stored); err != nil {
		t.Fatal(err)
	}
	got, err := DecodeFailure(&stored)
	if diff := cmp.Diff(want, got) + cmp.Diff(&stored, want.Lease("records")); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	stored.Spec.AcquireTime = nil
	if _, err := DecodeFailure(&stored); err == nil {
		t.Error("a record without a time was accepted")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("c", "example.com/zone", "1", int32(60))
	f.Add("", ",", "\x1b", int32(-1))
	f.Fuzz(func(t *testing.T, zone, keys, version string, seconds int32) {
		lease := (&Closing{Zone: zone, ZoneLabels: strings.Split(keys, ",")}).Lease("records")
		lease.Annotations[leases.FormatAnnotation], lease.Spec.LeaseDurationSeconds = version, &seconds
		switch closing, err := Decode(lease); {
		case err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl):
			t.Errorf("got the error %q", err)
		case err == nil && (version != leases.Format || closing.Zone == "" || closing.LeaseName() != lease.Name):
			t.Errorf("accepted %+v", closing)
		}
	})
}
