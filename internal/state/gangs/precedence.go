package gangs

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// Ahead implements search.Precedence.
func (c *Coordinator) Ahead(pod *v1.Pod) (ready <-chan struct{}, until time.Time) {
	c.mu.Lock()
	alone := len(c.active) == 0 || !c.leading
	c.mu.Unlock()
	if alone {
		return nil, time.Time{}
	}
	c.Search.Queue.AwaitTold()
	arrived := c.Search.Queue.Arrived(pod.UID)
	c.mu.Lock()
	defer c.mu.Unlock()
	own, first := rankOf(pod, arrived), c.first()
	if g := c.gangOf[pod.UID]; c.holdsBack(pod) {
		// A member that was queued before it could be held back waits for its own gang's plan, which may give it a seat.
		if g.reason != nil || g != first && (c.current == nil || c.current.gang != g) {
			return nil, time.Time{}
		}
	} else if (first == nil || !first.rank().before(own)) && (c.current == nil || !c.current.rank.before(own)) {
		return nil, time.Time{}
	}
	if until = time.Now().Add(moment); !c.busySince.IsZero() {
		until = c.busySince.Add(moment)
	}
	if !time.Now().Before(until) {
		return nil, time.Time{}
	}
	c.blocking = true
	c.poke()
	return c.finishedPlan, until
}

// Deferring implements search.Precedence.
func (c *Coordinator) Deferring(pod *v1.Pod) sets.Set[types.UID] {
	arrived := c.Search.Queue.Arrived(pod.UID)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deferringTo(rankOf(pod, arrived))
}

// OnOffer implements search.Precedence.
func (c *Coordinator) OnOffer(pod *v1.Pod) search.Offers {
	own := rankOf(pod, c.Search.Queue.Arrived(pod.UID))
	if simulate.HasClaims(pod) {
		c.lookAtSupply(func(g *gang) bool { return g.rank().before(own) })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if gangs := c.offeredBefore(own); len(gangs) > 0 {
		return offers{c, pod, gangs, map[*gang]*planner.Needs{}}
	}
	return nil
}

// lookAtSupply notes the volumes and devices that have come free. That is dear, so it is done only for a gang that may use some.
func (c *Coordinator) lookAtSupply(among func(*gang) bool) {
	c.mu.Lock()
	wanted := false
	for g := range c.active {
		wanted = wanted || g.phase != gathering && g.rank().claims && among(g)
	}
	c.mu.Unlock()
	if wanted {
		c.supply.Look(c.Handle, c.RoomFreed)
	}
}

// offers implements search.Offers.
type offers struct {
	*Coordinator
	pod   *v1.Pod
	ahead []*gang
	// needs are those that have been brought up to date.
	needs map[*gang]*planner.Needs
}

func (o offers) Cover(node fwk.NodeInfo) bool { return len(o.takers(node)) > 0 }

func (o offers) Await(node fwk.NodeInfo) {
	takers := o.takers(node)
	o.do(func() { o.setAside(o.pod, takers) })
}

// takers returns the gangs to which a node is on offer.
func (o offers) takers(node fwk.NodeInfo) (gangs []*gang) {
	o.mu.Lock()
	for _, g := range o.ahead {
		if o.isNewTo(g, node.Node().Name) {
			gangs = append(gangs, g)
		}
	}
	o.mu.Unlock()
	return slices.DeleteFunc(gangs, func(g *gang) bool {
		if o.needs[g] == nil {
			o.needs[g] = o.needsOf(g)
		}
		return !o.needs[g].MayUse(node)
	})
}

// needsOf adds the members that have come or changed. Those that have gone stay, which errs on the gang's side.
func (c *Coordinator) needsOf(g *gang) *planner.Needs {
	var unweighed []*v1.Pod
	c.mu.Lock()
	needs := g.needs
	for _, mem := range g.members {
		if mem.standing < released && (mem.weighed != mem.planned || mem.weighedIn != needs) {
			unweighed, mem.weighed, mem.weighedIn = append(unweighed, mem.pod), mem.planned, needs
		}
	}
	c.mu.Unlock()
	for _, pod := range unweighed {
		needs.Add(c.ctx, c.Profile(pod.Spec.SchedulerName).Handle().(framework.Framework), pod)
	}
	return needs
}
