package rebalance_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestAMoveCostsNoDataAndNoPlace(t *testing.T) {
	const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	evicts := func(count int, kind fixture.Kind, options ...sample.Option) func(*site) {
		return func(s *site) {
			s.strand(kind, "db", 2, prefersC, sample.All(options...))
			if s.free("c"); count > 0 {
				s.awaitZones("db", zones{"c": 2})
			} else {
				s.outwait()
			}
			s.wantEvictions(count)
		}
	}
	scratch := sample.EmptyDir(v1.StorageMediumDefault)
	c := newCluster(t)
	c.InstallPodGroups()
	c.start(hurried).together(map[string]func(*site){
		"a hostPath":                    evicts(0, fixture.StatefulSet, sample.HostPath(false)),
		"a StatefulSet's emptyDir":      evicts(0, fixture.StatefulSet, scratch),
		"safe on completion":            evicts(0, fixture.Deployment, sample.Annotation(safeToEvict, "on-completion")),
		"Kueue's":                       evicts(0, fixture.Deployment, sample.Label("kueue.x-k8s.io/managed", "true")),
		"but one that is marked safe":   evicts(2, fixture.StatefulSet, sample.HostPath(false), sample.Annotation(safeToEvict, "true")),
		"but scratch space and reading": evicts(2, fixture.Deployment, scratch, sample.HostPath(true)),
		"a packed gang": func(s *site) {
			s.ApplyPodGroup("train", "minMember: 4")
			s.strand(fixture.StatefulSet, "train", 4, prefersC, sample.CPU("1"), sample.Gang("train"), sample.PackBy(sample.Zone))
			s.AddPod("neighbour", sample.OnNode(s.node("c")), sample.CPU("3"), sample.Scheduler("other"))
			s.free("c")
			s.outwait()
			s.wantEvictions(0)
		},
		"a taint on a zone's only node": func(s *site) {
			s.add(fixture.Deployment, "web", 6, sample.Set(settings.Spread, "even"))
			s.awaitZones("web", zones{"a": 2, "b": 2, "c": 2})
			s.EditNode(s.node("c"), func(node *v1.Node) {
				node.Spec.Taints = []v1.Taint{{Key: "maintenance", Effect: v1.TaintEffectNoSchedule}}
			})
			// A node's change is surveyed later than a pod's.
			for range 3 {
				s.outwait()
			}
			s.wantEvictions(0)
		},
	})
}
