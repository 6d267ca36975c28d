package upstream_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func TestWhereVolumesAndDevicesHaveComeFree(t *testing.T) {
	in := func(key, value string) []v1.NodeSelectorRequirement {
		return []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}}}
	}
	zoneA := &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: in(sample.Zone, "a")}}}
	nodeB1 := &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: in(metav1.ObjectNameField, "b1")}}}
	meta := metav1.ObjectMeta{Name: "it", UID: "it"}
	volume := func(phase v1.PersistentVolumePhase, nodes *v1.NodeSelector) runtime.Object {
		volume := &v1.PersistentVolume{ObjectMeta: meta, Status: v1.PersistentVolumeStatus{Phase: phase}}
		if nodes != nil {
			volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: nodes}
		}
		return volume
	}
	slice := func(spec resourcev1.ResourceSliceSpec) runtime.Object {
		return &resourcev1.ResourceSlice{ObjectMeta: meta, Spec: spec}
	}
	claim := func(version string, allocation *resourcev1.AllocationResult) runtime.Object {
		claim := &resourcev1.ResourceClaim{ObjectMeta: meta, Status: resourcev1.ResourceClaimStatus{Allocation: allocation}}
		claim.ResourceVersion = version
		return claim
	}
	onB1 := &resourcev1.AllocationResult{NodeSelector: nodeB1}
	for name, c := range map[string]struct {
		before, after runtime.Object
		want          string
	}{
		"a volume comes":           {nil, volume(v1.VolumeAvailable, zoneA), "a1 a2"},
		"one for any node":         {nil, volume(v1.VolumeAvailable, nil), "a1 a2 b1"},
		"one becomes available":    {volume(v1.VolumeReleased, zoneA), volume(v1.VolumeAvailable, zoneA), "a1 a2"},
		"one is bound":             {volume(v1.VolumeAvailable, zoneA), volume(v1.VolumeBound, zoneA), ""},
		"a node's devices come":    {nil, slice(resourcev1.ResourceSliceSpec{NodeName: new("a2")}), "a2"},
		"a zone's devices come":    {nil, slice(resourcev1.ResourceSliceSpec{NodeSelector: zoneA}), "a1 a2"},
		"devices for any node":     {nil, slice(resourcev1.ResourceSliceSpec{AllNodes: new(true)}), "a1 a2 b1"},
		"a claim is allocated":     {claim("1", nil), claim("2", onB1), ""},
		"it is edited":             {claim("1", onB1), claim("2", onB1), ""},
		"it is deallocated":        {claim("1", onB1), claim("2", nil), "b1"},
		"it is allocated anew":     {claim("1", onB1), claim("2", &resourcev1.AllocationResult{NodeSelector: zoneA}), "b1"},
		"one for any node is free": {claim("1", &resourcev1.AllocationResult{}), claim("2", nil), "a1 a2 b1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, supply := newPatient(t), &upstream.Supply{}
				look := func() string {
					var nodes []string
					time.Sleep(time.Minute)
					supply.Look(p.sched.Profiles[v1.DefaultSchedulerName], func(node string) { nodes = append(nodes, node) })
					slices.Sort(nodes)
					return strings.Join(nodes, " ")
				}
				for _, node := range []string{"a1", "a2", "b1"} {
					must(t, p.client.Tracker().Add(sample.Node(node, node[:1])))
				}
				if c.before != nil {
					must(t, p.client.Tracker().Add(c.before))
				}
				p.informers.Start(p.ctx.Done())
				if got := look(); got != "" {
					t.Errorf("what was there from the start has come free on %q", got)
				}
				switch after := c.after.(type) {
				case *resourcev1.ResourceClaim:
					must(t, p.client.Tracker().Update(resourcev1.SchemeGroupVersion.WithResource("resourceclaims"), after, ""))
				default:
					if c.before == nil {
						must(t, p.client.Tracker().Add(after))
					} else {
						must(t, p.client.Tracker().Update(v1.SchemeGroupVersion.WithResource("persistentvolumes"), after, ""))
					}
				}
				if got, again := look(), look(); got != c.want || again != "" {
					t.Errorf("got %q and then %q, want %q once", got, again, c.want)
				}
			})
		})
	}
}
