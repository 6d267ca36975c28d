package gangs_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// slowResource makes the extender take its time over a pod. No node needs to have it.
const slowResource = "example.com/slow"

// slowPlanner is an extender that makes a gang's plan last until the test ends it.
type slowPlanner struct {
	// asked counts the extender's calls. Those beyond the first quick ones are slow.
	asked, quick atomic.Int32
}

// slowAfter counts the calls anew.
func (p *slowPlanner) slowAfter(calls int32) (speedUp func()) {
	p.asked.Store(0)
	p.quick.Store(calls)
	return func() { p.quick.Store(math.MaxInt32) }
}

func (p *slowPlanner) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var args extenderv1.ExtenderArgs
	if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if p.asked.Add(1) > p.quick.Load() {
		time.Sleep(slowCall)
	}
	_ = json.NewEncoder(w).Encode(extenderv1.ExtenderFilterResult{NodeNames: args.NodeNames})
}

const slowCall, slowMembers = 200 * time.Millisecond, 100

func (p *slowPlanner) awaitCalls(c *cluster, calls int) {
	c.T.Helper()
	c.awaitCount("calls of the extender", calls, func() int { return min(int(p.asked.Load()), calls) })
}

func TestASlowPlan(t *testing.T) {
	c, planner := newCluster(t), &slowPlanner{}
	extender := httptest.NewServer(planner)
	defer extender.Close()
	c.Scheduler = c.StartScheduler(c.Through, c.Config(fmt.Sprintf(
		"extenders: [{urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true, managedResources: [{name: %s, ignoredByScheduler: true}]}]", extender.URL, slowResource)))

	// during runs steps within the plan of the gang "slow", which outranks every other pod, and then lets that plan end.
	during := func(c *cluster, steps func(), options ...sample.Option) {
		c.T.Helper()
		c.addMembers("slow", slowMembers, supreme, sample.Extended(slowResource, 1), sample.All(options...))
		c.waits("slow", slowMembers, "does not exist")
		defer planner.slowAfter(0)()
		c.ApplyPodGroup("slow", fmt.Sprint("minMember: ", slowMembers))
		planner.awaitCalls(c, 1)
		if steps(); planner.asked.Load() >= slowMembers {
			c.T.Fatal("the plan has ended first")
		}
	}
	c.inTurn(cases{
		"holds up neither pods nor other gangs, and is carried out": func(c *cluster) {
			c.addNodes(counts{"a": 1})
			during(c, func() {
				c.Bound(c.addPod("lower"))
				c.addGang("g", 2)
				c.AllBound(of("g"), 2)
			})
			c.AllBound(of("slow"), slowMembers)
			c.cost(slowMembers+3, 0)
		},
		"of a gang that has started keeps its room from an older gang": func(c *cluster) {
			c.addNodes(counts{"a": 1})
			c.addMembers("older", 1, supreme, sample.CPU("1"))
			c.waits("older", 1, "does not exist")
			c.addPod("runs", in("slow"), c.at("a.0"), sample.Label(memberLabel, "none"))
			c.addMembers("slow", slowMembers, supreme, sample.Extended(slowResource, 1), sample.CPU("40m"))
			c.waits("slow", slowMembers, "does not exist")
			speedUp := planner.slowAfter(0)
			c.ApplyPodGroup("slow", fmt.Sprint("minMember: ", slowMembers+1))
			planner.awaitCalls(c, 1)
			c.ApplyPodGroup("older", "minMember: 1")
			planner.awaitCalls(c, int(planner.asked.Load())+10)
			speedUp()
			c.AllBound(of("slow"), slowMembers)
			c.lacksRoom("older", 0, 1)
		},
		"binds nobody if a pod takes its room meanwhile": func(c *cluster) {
			c.addNodes(counts{"a": 1})
			during(c, func() { c.Bound(c.addPod("lower", sample.CPU("1"))) }, sample.CPU("40m"))
			c.lacksRoom("slow", 75, slowMembers)
			c.cost(1, 0)
		},
		"gives back the volume that it tried to a pod that was refused meanwhile": func(c *cluster) {
			c.addNodes(counts{"a": 1})
			c.AddStorageClass(fixture.NoProvisioner)
			c.AddVolume("only", "a")
			c.addPod("a-first", in("slow"), supreme, sample.CPU("10m"), c.AddClaim("first"))
			c.Pending("a-first", "does not exist")
			c.EditPod("a-first", sample.Label(memberLabel, "first"))
			during(c, func() {
				c.Pending(c.addPod("lower", c.AddClaim("lower")), "persistent volume")
				c.deletePodGroup("slow")
			})
			c.Bound("lower")
		},
		"gives way to a higher gang while its members take their nodes, and none of them is deleted": func(c *cluster) {
			const assigned = 20
			c.addNodes(counts{"a": 1})
			defer planner.slowAfter(slowMembers + assigned)()
			c.addGang("low", slowMembers, sample.CPU("10m"), sample.Extended(slowResource, 1))
			planner.awaitCalls(c, slowMembers+assigned)
			c.addGang("g", 1, urgent, wholeNode)
			c.AllBound(of("g"), 1)
			c.lacksRoom("low", 0, slowMembers)
			c.cost(1, 0)
		},
	})
}
