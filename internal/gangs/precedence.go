package gangs

import (
	"iter"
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
	if c.noGangWaits() {
		return nil, time.Time{}
	}
	c.Search.Queue.AwaitTold()
	c.screen()
	arrived := c.Search.Queue.Arrived(pod.UID)
	c.mu.Lock()
	c.lapseOffers()
	ready, until = c.ahead(pod, arrived)
	todo := c.takeEffects()
	c.mu.Unlock()
	c.carryOut(todo)
	return ready, until
}

func (c *Coordinator) noGangWaits() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.active) == 0 || !c.leading
}

func (c *Coordinator) ahead(pod *v1.Pod, arrived time.Time) (ready <-chan struct{}, until time.Time) {
	own, first := rankOf(pod, arrived), c.first()
	if g := c.gangOf[pod.UID]; c.holdsBack(pod) {
		// A member that was queued before it could be held back waits for its own gang's plan, which may give it a seat.
		if g.reason != nil || g != first && (c.current == nil || c.current.gang != g) {
			return nil, time.Time{}
		}
	} else if !c.stopsFor(first, own) && (c.current == nil || !c.stopsFor(c.current.gang, own)) {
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

// stopsFor leaves out a gang that is beyond its share, or one that never fits could stop all cycles most of the time. Its offers guard it.
func (c *Coordinator) stopsFor(g *gang, own rank) bool {
	return g != nil && g.rank().before(own) && !c.isRuledOut(g) && !g.withinShare().After(c.clock.Now())
}

// Deferring implements search.Precedence.
func (c *Coordinator) Deferring(pod *v1.Pod) sets.Set[types.UID] {
	if c.noGangWaits() {
		return nil
	}
	arrived := c.Search.Queue.Arrived(pod.UID)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deferringTo(rankOf(pod, arrived))
}

// OnOffer implements search.Precedence.
func (c *Coordinator) OnOffer(pod *v1.Pod) search.Offers {
	if c.noGangWaits() {
		return nil
	}
	own := rankOf(pod, c.Search.Queue.Arrived(pod.UID))
	claims := simulate.HasClaims(pod)
	if claims {
		c.lookAtSupply(func(g *gang) bool { return g.rank().before(own) })
	}
	c.screen()
	c.mu.Lock()
	defer c.mu.Unlock()
	var ahead []offer
	for _, g := range c.offeredBefore(own) {
		ahead = append(ahead, offer{gang: g, seen: g.seen, kept: g.fit.at(c.freed.asOf)})
	}
	var everywhere []*gang
	if claims {
		everywhere = c.takingSupplyBefore(own)
	}
	if len(ahead)+len(everywhere) == 0 {
		return nil
	}
	slices.SortFunc(ahead, func(a, b offer) int { return a.seen - b.seen })
	return offers{c, pod, ahead, everywhere}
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
		c.supply.Look(c.Handle, c.foundSupply)
	}
}

// offers implements search.Offers.
type offers struct {
	*Coordinator
	pod *v1.Pod
	// ahead are the gangs that come before it, the one that has seen the least first.
	ahead []offer
	// everywhere are those to which every node is on offer.
	everywhere []*gang
}

type offer struct {
	gang *gang
	seen int
	kept sets.Set[string]
	// needs is nil until it has been brought up to date.
	needs *planner.Needs
}

func (o offers) Cover(node fwk.NodeInfo) bool {
	for range o.takers(node) {
		return true
	}
	return false
}

func (o offers) Await(node fwk.NodeInfo) {
	takers := slices.Collect(o.takers(node))
	o.do(func() { o.setAside(o.pod, takers) })
}

// Patience has the pod look again after a moment in any case, when the other offers of its node have lapsed.
func (o offers) Patience(node string, waited time.Duration) time.Duration {
	if waited >= moment && slices.ContainsFunc(o.ahead, func(to offer) bool { return to.kept.Has(node) }) {
		return longestOffer - waited
	}
	return moment - waited
}

func (o offers) End(node string) (ended bool) {
	o.do(func() { ended = o.endForPods(node) })
	return ended
}

// takers yields the gangs to which a node is on offer. A search asks about every node, so most must cost only one lookup.
func (o offers) takers(node fwk.NodeInfo) iter.Seq[*gang] {
	return func(yield func(*gang) bool) {
		for _, g := range o.everywhere {
			if !yield(g) {
				return
			}
		}
		name := node.Node().Name
		o.mu.Lock()
		lastFreed, mayBeKept := o.freedForPods(name), o.freed.kept.Has(name)
		o.mu.Unlock()
		for i := 0; i < len(o.ahead) && (o.ahead[i].seen < lastFreed || mayBeKept); i++ {
			to := &o.ahead[i]
			if to.seen >= lastFreed && !to.kept.Has(name) {
				continue
			}
			if to.needs == nil {
				to.needs = o.needsOf(to.gang)
			}
			if to.needs.MayUse(node) && !yield(to.gang) {
				return
			}
		}
	}
}

// needsOf adds the members that have come. Those that have gone stay, which errs on the gang's side.
func (c *Coordinator) needsOf(g *gang) *planner.Needs {
	var unweighed []*v1.Pod
	c.mu.Lock()
	needs := g.needs
	for _, mem := range g.members {
		if mem.standing < released && mem.weighedIn != needs {
			unweighed, mem.weighedIn = append(unweighed, mem.pod), needs
		}
	}
	c.mu.Unlock()
	for _, pod := range unweighed {
		needs.Add(c.ctx, c.Profile(pod.Spec.SchedulerName).Handle().(framework.Framework), pod)
	}
	return needs
}
