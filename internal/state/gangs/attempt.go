package gangs

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Placement is what a member's zone settings mean for its gang.
type Placement struct {
	// Handle is that of the member's profile.
	Handle fwk.Handle
	// ZoneOf is nil unless the member is in a group, by the label GroupKey.
	ZoneOf   func(*v1.Node) string
	GroupKey string
	// Candidates are the zones that it may take, and Chooses is set if the choice is still open.
	Candidates scope.Scope
	Chooses    bool
	// MayScatter is set once fallback-after has passed; Widens is when it will.
	MayScatter bool
	Widens     time.Time
}

// Attempt is one member's try within a round.
type Attempt struct {
	// Zones, if any, are the only ones that the member may use.
	Zones      []string
	MayPreempt bool

	coordinator *Coordinator
	gang        *gang
	pod         *v1.Pod
	spec        *v1alpha1.PodGroupSpec
	chooses     bool
}

// Admit starts a member's try. It returns nil, nil for a pod that no gang holds
// back, and a *Refusal for one that must not try now.
func (c *Coordinator) Admit(ctx context.Context, pod *v1.Pod, placement Placement, nodes []fwk.NodeInfo) (*Attempt, error) {
	name := NameOf(pod)
	if name.Name == "" {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.gangs[name]
	if g == nil {
		g = newGang(name)
		c.gangs[name] = g
		c.queue.AddAfter(name, informerLag)
	}
	g.lastSeen, g.widens, g.priority = time.Now(), placement.Widens, corev1helpers.PodPriority(pod)
	spec, err := c.podGroups.get(name)
	if err != nil {
		g.incomplete = err
		return nil, err
	}
	members := c.census(g)
	if members.placed >= max(int(spec.MinMember), 1) {
		return nil, nil
	}
	if err := c.mayTry(g, pod, spec, members); err != nil {
		return nil, err
	}
	// Members of different groups need not share a zone.
	if key := placement.GroupKey; slices.ContainsFunc(members.pending, func(other *v1.Pod) bool { return other.Labels[key] != pod.Labels[key] }) {
		placement.ZoneOf = nil
	}
	attempt := &Attempt{coordinator: c, gang: g, pod: pod, spec: spec}
	if err := attempt.choose(ctx, placement, members, nodes); err != nil {
		return nil, err
	}
	if !g.started {
		g.started, g.deadline = true, time.Now().Add(timeoutOf(spec))
		// With members to spare, a large one could take the room of several that would do.
		g.largestFirst = members.placed+len(members.pending) <= int(spec.MinMember)
		c.wake(g)
	}
	if g.isEarly(pod, members) {
		g.heldBack = true
		return nil, refusal(name, "places its larger members first")
	}
	g.unfit.Delete(pod.UID)
	return attempt, nil
}

func (c *Coordinator) mayTry(g *gang, pod *v1.Pod, spec *v1alpha1.PodGroupSpec, members census) error {
	counted := slices.ContainsFunc(members.pending, func(member *v1.Pod) bool { return member.UID == pod.UID })
	if !counted && len(members.pending)+members.placed+1 >= int(spec.MinMember) {
		// The member informer is about to deliver this pod, and that retries it.
		g.incomplete = refusal(g.name, "is being counted")
		return g.incomplete
	}
	switch {
	case members.placed+len(members.pending) < int(spec.MinMember):
		g.incomplete = tooFew(g.name, spec.MinMember)
		return g.incomplete
	case !g.rest.until.IsZero():
		return g.rest.reason
	case len(g.leaving) > 0:
		g.wake = true
		return refusal(g.name, "is giving up its nodes to try again")
	case c.assembling != nil && c.assembling != g && len(g.preempting) == 0:
		c.awaitTurn(g)
		return refusal(g.name, "waits while another PodGroup is placed")
	}
	return nil
}

func timeoutOf(spec *v1alpha1.PodGroupSpec) time.Duration {
	if spec.ScheduleTimeoutSeconds == nil || *spec.ScheduleTimeoutSeconds <= 0 {
		return defaultTimeout
	}
	return min(time.Duration(*spec.ScheduleTimeoutSeconds)*time.Second, maxTimeout)
}

// Permit counts the member as having a node in zone. It returns how long the
// framework should hold it; zero means that the gang is complete.
func (a *Attempt) Permit(zone string) (time.Duration, error) {
	c, g := a.coordinator, a.gang
	c.mu.Lock()
	defer c.mu.Unlock()
	if !g.started || c.gangs[g.name] != g {
		c.wake(g)
		return 0, refusal(g.name, "is giving up its nodes to try again")
	}
	a.settleZone(zone)
	g.preempting.Delete(a.pod.UID)
	delete(g.deferred, a.pod.UID)
	g.waiting.Insert(a.pod.UID)
	if c.census(g).placed+len(g.waiting) >= int(a.spec.MinMember) {
		c.release(g)
		return 0, nil
	}
	if len(g.preempting) == 0 {
		c.takeTurn(g)
	}
	c.advance(g, a.minMember())
	return permitTimeout, nil
}

func (a *Attempt) minMember() int { return max(int(a.spec.MinMember), 1) }

func (a *Attempt) settleZone(zone string) {
	if a.chooses && a.gang.zone == "" {
		a.gang.zone = zone
	}
}

// Preempting notes that the member evicts pods in zone. Other gangs need not wait for those to end.
func (a *Attempt) Preempting(zone string) {
	c := a.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.gang.started {
		a.settleZone(zone)
		a.gang.preempting.Insert(a.pod.UID)
		delete(a.gang.deferred, a.pod.UID)
		c.passTurn(a.gang)
		c.advance(a.gang, a.minMember())
	}
}

// Unfit notes that the member found no node.
func (a *Attempt) Unfit(cause string) {
	c, g := a.coordinator, a.gang
	c.mu.Lock()
	defer c.mu.Unlock()
	if !g.started {
		return
	}
	g.preempting.Delete(a.pod.UID)
	if dependsOnOthers(a.pod) {
		g.deferred[a.pod.UID], g.heldBack = len(g.waiting), true
	} else {
		g.unfit.Insert(a.pod.UID)
	}
	g.misfit = refusal(g.name, "cannot place its minMember of %d pods: pod %q: %s", a.spec.MinMember, a.pod.Name, message.Clip(cause, 700))
	c.advance(g, a.minMember())
}

// Lost notes that a member has lost its node after Permit. It must be called
// once the scheduler's cache has forgotten the pod, so that the next round sees the room.
func (c *Coordinator) Lost(pod *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.gangs[NameOf(pod)]
	if g == nil {
		return
	}
	delete(g.released, pod.UID)
	if g.leaving.Has(pod.UID) {
		g.leaving.Delete(pod.UID)
		c.afterLeaving(g)
	}
}

// Unreserved gives the round up if a waiting member was deleted or preempted.
func (a *Attempt) Unreserved() {
	c, g := a.coordinator, a.gang
	c.mu.Lock()
	defer c.mu.Unlock()
	if g.waiting.Has(a.pod.UID) {
		c.abandon(g, refusal(g.name, "lost its member %q before it was complete", a.pod.Name))
		g.wake = true
	}
}
