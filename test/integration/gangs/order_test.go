package gangs_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// contender waits for a whole node, as one plain pod or as a gang of two.
type contender struct {
	name     string
	pods     int
	priority sample.Option
}

// served lets contenders arrive one by one at a full node, and checks the order in which they get it.
func served(arrivals []contender, want ...string) func(*cluster) {
	return func(c *cluster) {
		c.addNodes(counts{"a": 1})
		c.fill(sample.Label("set", "filler"), "a.0")
		sizes := counts{}
		for _, next := range arrivals {
			nextSecond()
			if sizes[next.name] = next.pods; next.pods == 1 {
				c.AddPods(next.name, 1, c.own(), wholeNode, next.priority)
				c.Pending(next.name + "-0")
			} else {
				c.addGang(next.name, 2, sample.CPU("2"), next.priority)
				c.lacksRoom(next.name, 0, 2)
			}
		}
		holder := "filler"
		for _, name := range want {
			c.deletePods("set=" + holder)
			c.Eventually("the node to be taken", func() error {
				if bound := c.bound("set"); len(bound) > 0 {
					holder = bound[0].Labels["set"]
					return nil
				}
				return errors.New("it is free")
			})
			if holder != name {
				c.T.Fatalf("%s got the node, want %s", holder, name)
			}
			c.AllBound("set="+name, sizes[name])
		}
		equal(c.T, "victims", c.evicted(), nil)
	}
}

// A pod that backs off can be overtaken when another case stirs the queue, so these take turns.
func TestRoomGoesByPriorityThenAge(t *testing.T) {
	newCluster(t).start().inTurn(cases{
		"an old gang of high priority before younger low ones": served(
			[]contender{{"high", 2, patient}, {"low", 2, plain}, {"lower", 2, plain}, {"pod", 1, plain}}, "high"),
		"a young gang of high priority before an old pod": served([]contender{{"pod", 1, plain}, {"high", 2, patient}}, "high", "pod"),
		"a young pod of high priority before an old gang": served([]contender{{"gang", 2, plain}, {"high", 1, patient}}, "high", "gang"),
		"an old gang before a young pod of its priority":  served([]contender{{"gang", 2, plain}, {"pod", 1, plain}}, "gang", "pod"),
		"an old pod before a young gang of its priority":  served([]contender{{"pod", 1, plain}, {"gang", 2, plain}}, "pod", "gang"),
		"a young gang of high priority before an old one": served([]contender{{"low", 2, plain}, {"high", 2, patient}}, "high", "low"),
		"a gang of high priority before small pods": func(c *cluster) {
			c.addNodes(counts{"a": 1})
			c.fill(plain, "a.0")
			c.AddPods("small", 8, c.own(), sample.CPU("100m"))
			c.addGang("g", 4, patient, sample.CPU("1"))
			c.lacksRoom("g", 0, 4)
			c.DeletePod("filler-a.0")
			c.AllBound(of("g"), 4)
			c.cost(4, 0)
		},
		"a gang of high priority that cannot use it is passed over": func(c *cluster) {
			c.addNodes(counts{"a": 2})
			c.addGang("high", 3, patient, wholeNode)
			c.lacksRoom("high", 2, 3)
			c.addGang("low", 2, wholeNode)
			c.AllBound(of("low"), 2)
			c.cost(2, 0)
		},
		"two gangs whose members arrive mixed never each hold half": func(c *cluster) {
			c.addNodes(counts{"a": 4})
			for i := range 8 {
				gang := []string{"x", "y"}[i%2]
				if i < 2 {
					c.ApplyPodGroup(gang, "minMember: 4, scheduleTimeoutSeconds: 600")
				}
				c.addPod(fmt.Sprint(gang, i), in(gang), wholeNode)
			}
			c.awaitBound(sample.GangLabel, 4)
			winner := c.bound(sample.GangLabel)[0].Labels[sample.GangLabel]
			c.AllBound(of(winner), 4)
			c.deletePods(of(winner))
			c.AllBound(sample.GangLabel, 4)
			c.cost(8, 0)
		},
	})
}

// A volume is left out: it appears in two steps, and whoever is being tried at the second gets it.
func TestTheOrderHoldsForDevicesAndZones(t *testing.T) {
	contest := func(gangFirst bool, newClass func(*cluster) (claim func(string) sample.Option), supply func(*cluster)) func(*cluster) {
		return func(c *cluster) {
			c.addNodes(counts{"a": 1})
			claim, winner, ofPod, ofGang := newClass(c), "pod", patient, plain
			if gangFirst {
				winner, ofPod, ofGang = "g-0", plain, patient
			}
			c.addGangWithClaims(1, claim, ofGang)
			c.lacksRoom("g", 0, 1)
			c.Pending(c.addPod("pod", ofPod, claim("pod")))
			supply(c)
			c.Bound(winner)
			c.cost(1, 0)
		}
	}
	deviceClaim := func(c *cluster) func(string) sample.Option {
		c.addDeviceClass()
		return c.addDeviceClaim
	}
	device := func(c *cluster) { c.addDevices("a.0", 1) }
	newCluster(t).start().inTurn(cases{
		"a device goes to the higher gang": contest(true, deviceClaim, device),
		"a device goes to the higher pod":  contest(false, deviceClaim, device),
		"a zone that opens goes to the higher gang": func(c *cluster) {
			c.Scheduler.CloseZone("shut", 0)
			c.addNodes(counts{"shut": 1})
			c.Pending(c.addPod("lower", wholeNode))
			c.addGang("g", 2, patient, sample.CPU("2"))
			c.waits("g", 2)
			c.Scheduler.OpenZone("shut")
			c.AllBound(of("g"), 2)
			c.cost(2, 0)
		},
	})
}
