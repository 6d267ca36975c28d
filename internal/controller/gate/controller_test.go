package gate

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// gatedInCache adds a gated pod that the cache goes on showing, whatever the API server answers to a patch.
func (h *holding) gatedInCache(answer error) (patches *int) {
	h.t.Helper()
	patches = new(0)
	h.Client.(*fake.Clientset).PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		*patches++
		return true, nil, answer
	})
	h.pod = sample.Pod("web", sample.Gate(settings.ResolveGate))
	h.pod.Namespace, h.pod.UID = "ns", "web"
	if err := h.factory.Core().V1().Pods().Informer().GetStore().Add(h.pod); err != nil {
		h.t.Fatal(err)
	}
	return patches
}

func TestAPodQueuedTwiceIsPatchedAgainOnlyIfItKeptItsGate(t *testing.T) {
	refusal := errors.New("refused")
	for name, tc := range map[string]struct {
		answer  error
		changes bool
		patches int
	}{
		"lifted":                  {nil, false, 1},
		"a webhook kept the gate": {nil, true, 2},
		"refused":                 {refusal, false, 2},
		"conflict":                {apierrors.NewConflict(v1.Resource("pods"), "web", errors.New("changed")), false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHolding(t)
			patches := h.gatedInCache(tc.answer)
			for range 2 {
				if err := h.resolve(t.Context(), cache.MetaObjectToName(h.pod)); err != nil && !errors.Is(err, refusal) {
					t.Fatal(err)
				}
				if tc.changes {
					h.pod.ResourceVersion += "1"
				}
			}
			if *patches != tc.patches {
				t.Errorf("%d patches, want %d", *patches, tc.patches)
			}
		})
	}
}

func TestAPodQueuedTwiceIsDeletedOnce(t *testing.T) {
	h := newHolding(t)
	h.becomes(refused)
	h.after(holdOut, 1)
	h.after(0, 1)
}

func TestARecordOnAGatedPodDoesNotKeepItsGateWhileEveryZoneIsInService(t *testing.T) {
	for _, hasZones := range []bool{true, false} {
		h := newHolding(t)
		if h.Config.Profiles[0].Zones.Autoscaler = zones.AutoscalerAbsent; !hasZones {
			h.Config.Profiles[0].Zones = nil
		}
		patches := h.gatedInCache(nil)
		sample.Annotation(settings.Home, shares.Record{Pod: h.pod.UID, Excluded: []string{"a"}}.String())(h.pod)
		if err := h.resolve(t.Context(), cache.MetaObjectToName(h.pod)); err != nil || *patches != 1 {
			t.Errorf("with ZonePlacement %t: %d patches and %v", hasZones, *patches, err)
		}
	}
}
