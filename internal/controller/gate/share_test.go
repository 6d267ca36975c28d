package gate

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestOnlyZonesThatThePodItselfAdmitsAreRecordedAsShunned(t *testing.T) {
	labels := zones.Labels{sample.Zone}
	service := zones.NewService(labels, []string{"a", "c"}, []string{"b"}, []zones.Closings{{Labels: labels, Zones: scope.NewSet("c")}})
	for want, own := range map[string]sample.Option{
		"b,c": ownTerm(sample.Region, v1.NodeSelectorOpNotIn, "c"),
		"b":   ownTerm(sample.Zone, v1.NodeSelectorOpNotIn, "c"),
	} {
		if got := shunned(sample.Pod("p", own), labels, service); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
