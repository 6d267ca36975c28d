package gangs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// cluster is what the model test has for an API server and a planner. A node has some slots, and a pod takes one or two.
type cluster struct {
	clock *clocktesting.FakePassiveClock
	slots map[string]int
	pods  []*modelPod
	// departed are the bound members that have gone.
	departed []*modelPod
	groups   map[string]*modelGroup
	reserved reservedRoom
}

type modelGroup struct {
	minMember, succeeded int
	missing              bool
}

// shape is what a pod and its replacements have in common.
type shape struct {
	// gang is "" for a plain pod.
	gang     string
	size     int
	priority int32
	grace    time.Duration
	// meek never preempts.
	meek, packs bool
	// denied cannot be bound, guarded cannot be evicted, and stuck does not end once it has been.
	denied, guarded, stuck bool
}

type modelPod struct {
	shape
	// api is replaced with each change, as an informer's object is.
	api *v1.Pod
	attempt
	// lateNode is where a Binding of the last leader's is still to put it.
	lateNode string
}

func (p *modelPod) node() string { return cmp.Or(p.api.Spec.NodeName, p.assumed) }
func (p *modelPod) ending() bool { return p.api.DeletionTimestamp != nil }

func (p *modelPod) update(change func(*v1.Pod)) {
	p.api = new(*p.api)
	change(p.api)
}

func (c *cluster) pod(uid types.UID) *modelPod {
	if i := slices.IndexFunc(c.pods, func(p *modelPod) bool { return p.api.UID == uid }); i >= 0 {
		return c.pods[i]
	}
	return nil
}

func (c *cluster) where(matches func(*modelPod) bool) (pods []*modelPod) {
	for _, p := range c.pods {
		if matches(p) {
			pods = append(pods, p)
		}
	}
	return pods
}

// census returns a gang's members that have no node for good, how many have one, and how many more must.
func (c *cluster) census(gang string) (unplaced []*modelPod, placed, lacking int) {
	for _, p := range c.pods {
		switch {
		case p.gang != gang || p.ending():
		case p.api.Spec.NodeName != "" || p.stage == beingBound:
			placed++
		default:
			unplaced = append(unplaced, p)
		}
	}
	return unplaced, placed, c.groups[gang].minMember - placed - c.groups[gang].succeeded
}

// room is the free slots by node.
type room map[string]int

// roomFor counts reservations and nominations as the framework does: against pods that do not outrank them.
func (c *cluster) roomFor(priority int32, ignored func(*modelPod) bool) room {
	free := room(maps.Clone(c.slots))
	for _, p := range c.pods {
		if node := p.node(); node != "" {
			free[node] -= p.size
		} else if node := cmp.Or(c.reserved[p.api.UID], p.api.Status.NominatedNodeName); node != "" && p.priority >= priority && !ignored(p) {
			free[node] -= p.size
		}
	}
	for _, p := range c.departed {
		if node := c.reserved[p.api.UID]; node != "" && p.priority >= priority && !ignored(p) {
			free[node] -= p.size
		}
	}
	return free
}

func (c *cluster) roomForGang(member *modelPod) room {
	return c.roomFor(member.priority, func(p *modelPod) bool { return p.gang == member.gang })
}

func (r room) without(pods []*modelPod) room {
	r = maps.Clone(r)
	for _, p := range pods {
		r[p.node()] += p.size
	}
	return r
}

// pack assigns the smallest count of the members, or returns nil. With sizes of one and two, the largest first is exact.
func (r room) pack(members []*modelPod, count int) (seats []planner.Assignment) {
	if count > len(members) {
		return nil
	}
	members = slices.SortedStableFunc(slices.Values(members), func(a, b *modelPod) int { return a.size - b.size })[:count]
	slices.SortStableFunc(members, func(a, b *modelPod) int { return b.size - a.size })
	r, nodes := maps.Clone(r), slices.Sorted(maps.Keys(r))
	for _, p := range members {
		i := slices.IndexFunc(nodes, func(node string) bool { return r[node] >= p.size })
		if i < 0 {
			return nil
		}
		r[nodes[i]] -= p.size
		seats = append(seats, planner.Assignment{Pod: p.api, Node: nodes[i]})
	}
	return seats
}

func (c *cluster) seatsFit(r room, seats []planner.Assignment) bool {
	r = maps.Clone(r)
	for _, seat := range seats {
		if r[seat.Node] -= c.pod(seat.Pod.UID).size; r[seat.Node] < 0 {
			return false
		}
	}
	return true
}

// plan keeps the real planner's promises, and takes its steps in the same order.
func (c *cluster) plan(request planner.Request, members []*modelPod) planner.Outcome {
	lacking, kept := request.Lacking(), request.Previous
	need, want, evictFor := lacking, len(members), lacking
	if lacking <= 0 {
		need, evictFor = 1, 1
	} else if len(request.Bound) > 0 {
		need, want, evictFor = 1, min(lacking, want), min(lacking, want)
	}
	if kept != nil && (len(kept.Assignments) < need || slices.ContainsFunc(kept.Assignments, func(s planner.Assignment) bool { return !slices.Contains(members, c.pod(s.Pod.UID)) })) {
		kept = nil
	}
	free := c.roomForGang(members[0])
	if kept != nil && c.seatsFit(free, kept.Assignments) {
		return planner.Outcome{Plan: &planner.Plan{Assignments: kept.Assignments, Same: true}}
	}
	for count := want; count >= need; count-- {
		if seats := free.pack(members, count); seats != nil {
			return planner.Outcome{Plan: &planner.Plan{Assignments: seats}}
		}
	}

	lower := c.where(func(p *modelPod) bool {
		return !members[0].meek && p.node() != "" && p.priority < members[0].priority &&
			(!p.ending() || c.clock.Now().Before(p.api.DeletionTimestamp.Add(planner.OverdueAfter)))
	})
	if kept != nil {
		doomed := slices.DeleteFunc(slices.Clone(lower), func(p *modelPod) bool {
			return !p.ending() && !slices.ContainsFunc(kept.Victims, func(victim *v1.Pod) bool { return victim.UID == p.api.UID })
		})
		if c.seatsFit(free.without(doomed), kept.Assignments) {
			return withVictims(kept.Assignments, doomed, true)
		}
	}
	gap := &planner.Gap{}
	if free.without(lower).pack(members, evictFor) != nil {
		for _, p := range slices.Clone(lower) {
			if rest := slices.DeleteFunc(slices.Clone(lower), func(other *modelPod) bool { return other == p }); !p.ending() && free.without(rest).pack(members, evictFor) != nil {
				lower = rest
			}
		}
		if gap.NeedsEvictions = request.NoEvictions && slices.ContainsFunc(lower, func(p *modelPod) bool { return !p.ending() }); !gap.NeedsEvictions {
			return withVictims(free.without(lower).pack(members, evictFor), lower, false)
		}
	}
	for free.pack(members, gap.Room+1) != nil {
		gap.Room++
	}
	if gap.Brief = fmt.Sprint(gap.Room, evictFor, gap.NeedsEvictions); gap.Brief != request.Known {
		gap.Reason = request.Name.Refusal(fmt.Sprintf("does not fit: the cluster has room for %d of %d", gap.Room, evictFor))
	}
	return planner.Outcome{Gap: gap}
}

func withVictims(seats []planner.Assignment, victims []*modelPod, same bool) planner.Outcome {
	plan := &planner.Plan{Assignments: seats, Same: same}
	for _, p := range victims {
		if slices.ContainsFunc(seats, func(seat planner.Assignment) bool { return seat.Node == p.node() }) {
			plan.Victims = append(plan.Victims, p.api)
		}
	}
	return planner.Outcome{Plan: plan}
}

// learn answers as the Coordinator's lookUp does.
func (c *cluster) learn(g *gang) facts {
	group := c.groups[g.name.Name]
	if group.missing {
		return facts{unusable: g.name.Missing()}
	}
	known := facts{spec: podgroups.Spec{MinMember: group.minMember, Timeout: timeout}}
	if g.unplaced()+len(g.vacancies) > 0 && g.placed() < group.minMember {
		known.finished = min(group.succeeded, group.minMember)
	}
	return known
}

func (c *cluster) newPod(serial int, of shape) *modelPod {
	api := podNamed(fmt.Sprint(cmp.Or(of.gang, "plain"), "-", serial), controlled)
	// No two are of one age, so that a seed has one course.
	api.CreationTimestamp = metav1.NewTime(c.clock.Now().Add(time.Duration(serial)))
	api.Spec.Priority, api.Spec.TerminationGracePeriodSeconds = &of.priority, new(int64(of.grace.Seconds()))
	c.pods = append(c.pods, &modelPod{shape: of, api: api})
	return c.pods[len(c.pods)-1]
}
