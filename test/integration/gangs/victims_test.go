package gangs_test

import (
	"fmt"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestVictimsBreakOneGangThatEndsSoon(t *testing.T) {
	// interleaved has four gangs of four take turns on the nodes. All but gang y have one member with an hour's grace.
	interleaved := func(perNode int) func(*cluster) {
		return func(c *cluster) {
			size := sample.CPU(fmt.Sprint(4 / perNode))
			c.addNodes(counts{"a": 16 / perNode})
			slow := map[string]int64{"w-3": 3600, "x-0": 3600, "z-2": 3600}
			for i, gang := range []string{"w", "x", "y", "z"} {
				c.ApplyPodGroup(gang, "minMember: 4")
				for member := range 4 {
					name := fmt.Sprint(gang, "-", member)
					c.addPod(name, in(gang), size, c.at(fmt.Sprint("a.", (4*member+i)/perNode)), sample.GracePeriod(max(slow[name], 1)))
				}
			}
			c.catchUp()
			c.addGang("g", 4, urgent, size)
			victims := c.awaitVictims(4)
			equal(c.T, "victims", victims, []string{"y-0", "y-1", "y-2", "y-3"})
			c.end(victims...)
			c.AllBound(of("g"), 4)
			c.cost(4, 4)
		}
	}
	newCluster(t).start().together(cases{"on nodes of their own": interleaved(1), "on shared nodes": interleaved(4)})
}
