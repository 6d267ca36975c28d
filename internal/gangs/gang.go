package gangs

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
)

// phase is where a gang is on its way. docs/architecture.md draws them.
type phase string

const (
	// gathering lacks its PodGroup, or enough pods to start.
	gathering phase = "gathering"
	// waiting is planned whenever the cluster has changed.
	waiting phase = "waiting"
	// evicting holds the room of its plan until the victims have gone.
	evicting phase = "evicting"
	// seating has its members take their nodes one by one, and wait at Permit for the last.
	seating phase = "seating"
	// running holds no member back.
	running phase = "running"
)

// standing is where one member is on its way.
type standing int

const (
	pending standing = iota
	// seated waits at Permit.
	seated
	// leaving has lost its node, where the scheduler's cache may still count it.
	leaving
	// released is being bound.
	released
	bound
)

type member struct {
	pod      *v1.Pod
	planned  *planner.Member
	standing standing
	// node is set unless it is pending.
	node string
	// packs is set if it has a pack-by.
	packs   bool
	arrived time.Time
	// prepared is set once its profile has been told that it is being planned.
	prepared bool
	// weighedIn are the needs that have it.
	weighedIn *planner.Needs
	// evictedFor is set while it is being bound in room that pods were evicted for.
	evictedFor bool
	// told is the last reason that it was given. inLine is set while it waits its turn to hear a newer one.
	told   string
	inLine bool
	// mended is the last one that it was given a second time.
	mended string
}

// gang is the live pods of one PodGroup.
type gang struct {
	name  podgroups.Name
	phase phase
	facts
	members map[types.UID]*member
	// counts are by standing. packing counts those that pack and have no node for good yet.
	counts  [bound + 1]int
	packing int
	// revision rises with whatever makes a plan that is under way worthless.
	revision int
	// changes counts those in the cluster that have called for a new plan.
	changes int
	// admitted is when it started.
	admitted time.Time
	// ranked is nil until it is asked for.
	ranked *rank

	// due is when it came to need a new plan, or zero. It gets none while it rests after a failure. recheck is when it needs one anyway.
	due, rests, recheck time.Time
	// busyUntil is how far its plans in vain have used up its share of the planner's time.
	busyUntil time.Time
	// excused is set once others wait for it, until its next plan in vain. That one may go beyond its share.
	excused bool
	// nextRound is the one after its last plan in vain.
	nextRound int
	// seen is the count of freedRoom at its last plan or screening, or when it began to wait.
	seen int
	// short and fit are what its counts have said since its last plan. routes counts the changes to where its members may go.
	short  shortfall
	fit    fit
	routes int
	// needs is filled and read only by the scheduling cycles.
	needs *planner.Needs
	// known is the gap that has been explained. doubted is set if the explanation may have changed since the last plan began.
	known   string
	doubted bool

	commitment
	// failures are the plans in a row that could not be carried out, from failingSince to failedAt.
	failures               int
	failingSince, failedAt time.Time
	// losses are the plans in a row that it has evicted for in vain. It evicts nobody until pause.
	losses     int
	pause      time.Time
	pauseCause string

	voice
}

// facts are what a gang's live pods do not tell.
type facts struct {
	spec podgroups.Spec
	// unusable is set if the PodGroup is missing or cannot be read.
	unusable *podgroups.Refusal
	// finished counts the succeeded pods of this run, as far as they are needed for minMember.
	finished int
}

func (g *gang) placed() int   { return g.counts[released] + g.counts[bound] }
func (g *gang) unplaced() int { return len(g.members) - g.placed() }
func (g *gang) lacking() int  { return g.spec.MinMember - g.placed() - g.finished }

// set moves a member, which may be new, and keeps the counts.
func (g *gang) set(m *member, to standing, packs bool) {
	if old := g.members[m.pod.UID]; old != nil {
		g.count(old, -1)
	}
	m.standing, m.packs, g.members[m.pod.UID] = to, packs, m
	g.count(m, 1)
}

func (g *gang) remove(uid types.UID) {
	if m := g.members[uid]; m != nil {
		g.count(m, -1)
		delete(g.members, uid)
	}
}

func (g *gang) count(m *member, by int) {
	if g.counts[m.standing] += by; m.packs && m.standing < released {
		g.packing += by
	}
	g.ranked = nil
}

// waitingMembers returns the pending ones, the oldest first.
func (g *gang) waitingMembers() (members []*member) {
	for _, m := range g.members {
		if m.standing == pending {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b *member) int {
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), zones.CompareNames(a.pod.Name, b.pod.Name))
	})
	return members
}

// placedPods returns the members that have a node for good, each naming it.
func (g *gang) placedPods() (pods []*v1.Pod) {
	for _, m := range g.members {
		if m.standing >= released {
			pods = append(pods, onNode(m.pod, m.node))
		}
	}
	return pods
}

func onNode(pod *v1.Pod, node string) *v1.Pod {
	if pod.Spec.NodeName != node {
		pod = new(*pod)
		pod.Spec.NodeName = node
	}
	return pod
}

// rank is the order in which gangs and plain pods are offered room.
type rank struct {
	priority int32
	// short is set for a gang that has started and lacks members.
	short bool
	// created has whole seconds, so arrived breaks ties. It is zero for a pod that has only just come.
	created, arrived time.Time
	// These are no part of the order. sociable is set if a pod that comes can make room for a member, and claims if one may use volumes or devices.
	sociable, claims bool
}

func rankOf(pod *v1.Pod, arrived time.Time) rank {
	return rank{priority: corev1helpers.PodPriority(pod), created: pod.CreationTimestamp.Time, arrived: arrived}
}

func (r rank) before(other rank) bool {
	switch {
	case r.priority != other.priority:
		return r.priority > other.priority
	case r.short != other.short:
		return r.short
	case !r.created.Equal(other.created):
		return r.created.Before(other.created)
	}
	return !r.arrived.IsZero() && (other.arrived.IsZero() || r.arrived.Before(other.arrived))
}

func (r rank) compare(other rank) int {
	switch {
	case r.before(other):
		return -1
	case other.before(r):
		return 1
	}
	return 0
}

// rank has the lowest priority and the greatest age of the members that have no node.
func (g *gang) rank() rank {
	if g.ranked == nil {
		for _, m := range g.members {
			if m.standing >= released {
				continue
			}
			own := rankOf(m.pod, m.arrived)
			all := *cmp.Or(g.ranked, &own)
			own.priority, all.priority = min(own.priority, all.priority), min(own.priority, all.priority)
			if own.before(all) {
				all.created, all.arrived = own.created, own.arrived
			}
			all.sociable, all.claims = all.sociable || planner.DependsOnOtherPods(m.pod), all.claims || simulate.HasClaims(m.pod)
			g.ranked = &all
		}
	}
	r := *cmp.Or(g.ranked, &rank{})
	r.short = g.placed() > 0 && g.lacking() > 0
	return r
}
