package outages

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// An autoscaler picks the zone of the node that it adds for a waiting pod, and the node registers before it is ready.
func TestAHoldOutEndsWhenANewZoneGetsReady(t *testing.T) {
	c := newCluster(t)
	c.Fill("c1", "c2")
	joining := sample.Node("d1", "d")
	sample.NotReady.Apply(joining)
	c.AddNodes(joining)
	holding := func(app string, create func(*cluster)) story {
		return func(c *cluster) []func() {
			create(c)
			c.awaitWhere(app, "-ab")
			return []func(){func() { c.awaitWhere(app, "abd") }}
		}
	}
	c.play(map[string]story{
		"with outage": holding("web", func(c *cluster) { c.AddWorkload(fixture.Deployment, "web", 3, small, even, onOutage) }),
		"for its first volume": holding("db", func(c *cluster) {
			c.StartProvisioner()
			c.AddDatabase("db", 3, appsv1.ParallelPodManagement, even, small)
		}),
	}, func() { c.SetNodes(sample.Ready, "d1") })
}
