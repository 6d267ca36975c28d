package planner_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// boundClaim returns a claim, and its volume of the same name in a zone.
func boundClaim(name, zone string) []runtime.Object {
	inZone := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: sample.Zone, Operator: v1.NodeSelectorOpIn, Values: []string{zone}}}}
	return []runtime.Object{
		&v1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"},
			Spec:       v1.PersistentVolumeSpec{NodeAffinity: &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{inZone}}}},
		},
		&v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: name, ResourceVersion: "1", Annotations: map[string]string{volumehelpers.AnnBindCompleted: "yes"}},
			Spec:       v1.PersistentVolumeClaimSpec{VolumeName: name},
		},
	}
}

func TestALargeGangWhoseVolumesLieInTwoZonesEvictsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	const inEach = 9
	var claims []runtime.Object
	for i := range 2 * inEach {
		claims = append(claims, boundClaim(fmt.Sprint("data-", i), []string{"a", "b"}[i%2])...)
	}
	s := plugintest.New(t, "", claims...)
	for name, c := range map[string]struct {
		prepare func(*world)
		member  sample.Option
		victims int
	}{
		"one zone has free room": {func(w *world) {
			w.nodes(counts{"a": inEach, "b.full": inEach, "b.free": inEach})
			w.fill("a")
			w.fill("b.full")
		}, wholeNode, inEach},
		"one victim makes room for three": {func(w *world) {
			w.nodes(counts{"a": inEach / 3, "b": inEach / 3})
			w.fill("")
		}, asks("cpu=1300m"), 2 * inEach / 3},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, s)
			defer w.empty()
			c.prepare(w)
			for i := range 2 * inEach {
				w.gang(1, c.member, urgent, sample.Claim(fmt.Sprint("data-", i)))
			}
			w.equal("victims", len(w.planned(counts{"a": inEach, "b": inEach}).Victims), c.victims)
		})
	}
}
