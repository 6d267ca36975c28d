package outages

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// Nodes that Karpenter launched together expire together. It taints them all, and launches others only for the pods that then wait.
func TestAFailedZoneStaysDownWhileAllOtherNodesAreReplaced(t *testing.T) {
	c := newCluster(t)
	c.SetZone("c", sample.Silent)
	c.Scheduler.AwaitZone("c", "down", 1)
	c.DeleteNodes("c1", "c2")
	c.awaitFailures(1)

	old := []string{"a1", "a2", "b1", "b2"}
	for _, name := range old {
		c.EditNode(name, func(node *v1.Node) {
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: "karpenter.sh/disrupted", Effect: v1.TaintEffectNoSchedule})
		})
	}
	// A closing shows when the scheduler has counted the zones anew.
	c.Pending(c.AddPod("probe", sample.Set(settings.Zones, "a")), "taint")
	c.Scheduler.CloseZone("d", 0)
	c.Scheduler.OpenZone("d")
	c.DeleteNodes(old...)
	c.AddNodes(sample.Node("a3", "a"), sample.Node("b3", "b"))

	c.AddWorkload(fixture.Deployment, "web", 6, sample.Set(settings.Spread, "a,b,c"), onOutage)
	c.awaitWhere("web", "aaabbb")
	c.Scheduler.AwaitZone("c", "down", 1)
	c.awaitFailures(1)
}
