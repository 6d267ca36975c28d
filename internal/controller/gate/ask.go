package gate

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/placeholders"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const (
	// batchTime lets a burst of pods change their placeholders once.
	batchTime = 50 * time.Millisecond
	// askPoll is how often a backlog's wants are worked out again, since time widens them.
	askPoll = 2 * time.Second
	// widenAfter is how long room is asked for only in the best place. Widening adds no second node, because
	// an autoscaler counts the nodes that it has launched, and the wider placeholder fits on the one that is on its way.
	widenAfter = 30 * time.Second
	// gangZoneTime is how long a gang asks for one zone without a node coming there, before it asks for the next.
	gangZoneTime = 3 * time.Minute
)

// ask has placeholders ask for a backlog's room, and looks again later.
func (c *Controller) ask(_ context.Context, cause placeholders.Cause) error {
	c.mu.Lock()
	if b := c.backlogs[cause]; b != nil {
		b.asked = false
		c.asks.AddAfter(cause, askPoll)
	}
	c.mu.Unlock()
	c.askAgain(cause)
	return nil
}

// askAgain returns once the placeholders know of every waiter that has left. Pods that leave together share one call's work.
func (c *Controller) askAgain(cause placeholders.Cause) {
	c.askMu.Lock()
	defer c.askMu.Unlock()
	c.mu.Lock()
	b := cmp.Or(c.backlogs[cause], &backlog{})
	current, wants := b.asked, []placeholders.Want(nil)
	if b.asked = true; !current && len(b.waiters) > 0 && c.hasAutoscaler(b.newest.Pod) {
		wants = c.wantsOf(cause, b)
	}
	c.mu.Unlock()
	if !current {
		c.placeholders.Ask(cause, wants)
	}
}

// wantsOf needs mu held.
func (c *Controller) wantsOf(cause placeholders.Cause, b *backlog) (wants []placeholders.Want) {
	waiters := slices.DeleteFunc(slices.Collect(maps.Values(b.waiters)), func(w *waiter) bool { return !w.needsRoom() || !placeholders.CanStandFor(w.Pod) })
	if b.sample = nil; len(waiters) == 0 {
		return nil
	}
	slices.SortFunc(waiters, func(a, b *waiter) int { return workloads.CompareAge(a.Pod, b.Pod) })
	first, waiters := waiters[0], waiters[:min(len(waiters), placeholders.MostInNamespace)]
	if lack := cmp.Or(b.newest.lack(), first.lack()); lack != nil && first.together(lack) != "" {
		wants = c.gangWants(b, waiters, lack)
	} else {
		wants = c.podWants(b, waiters)
	}
	if len(wants) == 0 {
		return nil
	}
	if b.sample = &wants[0]; b.due(c.Clock.Now()) {
		b.subject = first
		c.rounds.Add(struct{}{})
	}
	c.noteRefusal(b, first.Pod, c.placeholders.Refusal(cause))
	// A missing claim is not known until the first inspection, and no node would help with that.
	if b.blocked || b.inspected.IsZero() && simulate.HasClaims(first.Pod) || !first.gated() && (!b.stranded || b.hopeless()) {
		return nil
	}
	if !b.announced {
		c.Recorder.Eventf(first.Pod, nil, v1.EventTypeNormal, "RoomRequested", "Resolving", "Placeholder pods in the scheduler's namespace ask the node autoscaler for room")
		b.announced = true
	}
	if lack := first.lack(); lack != nil {
		return append(wants, forLaterMembers(wants, lack.MinResources)...)
	}
	return wants
}

// noteRefusal tells a backlog, once, that the API server has refused its placeholder. It needs mu held.
func (c *Controller) noteRefusal(b *backlog, pod *v1.Pod, refusal error) {
	if refusal != nil && !b.refused {
		c.Recorder.Eventf(pod, nil, v1.EventTypeWarning, "FailedRequestRoom", "Resolving", "A placeholder for it was refused, so it must ask the autoscaler by itself: %v", refusal)
		b.refused = true
		c.resolveAgain(b)
	}
}

// serving returns where a pod may go now, without the zones that are down if it has another.
func (w *waiter) serving() []v1.NodeSelectorRequirement {
	if !w.Route.First.Everywhere() {
		return w.Route.First.Requirements()
	}
	return w.Route.Open.Requirements()
}

// podWants asks for each pod's home. The homes come from the counts as they are now, since a pod's own is only as new as its last attempt.
func (c *Controller) podWants(b *backlog, waiters []*waiter) (wants []placeholders.Want) {
	now, newest, growth := c.Clock.Now(), b.newest, placeholders.Growth{}
	nextHome, splitBy := func() shares.Domain { return shares.Domain{} }, ""
	if share, states := newest.Share, newest.Situation.States; share != nil {
		due := share.Shares
		if !share.Strict {
			due = share.SharesInService(states)
		}
		if share.Zones.Even && newest.gated() {
			growth = c.placeholders.Growth(placeholders.SpreadOf(newest.Pod, share.Sharing, newest.Rules.Allowed()), states)
		}
		nextHome, splitBy = growth.Assign(due, new(c.Workloads.Placed(newest.Pod)), newest.cause.String()), share.SplitBy
		// When the zones change, so do the homes, and each is given its time anew.
		if zones := strings.Join(due.Zones.Names(), ","); zones != b.zones {
			b.zones, b.zonesAt = zones, now
		}
	}
	for _, w := range waiters {
		w.asked = cmp.Or(w.asked, now)
		home, key, preferred := nextHome(), w.Profile.Zones.Labels[0], slices.DeleteFunc(slices.Clone(w.Route.Preferred), w.Situation.States.OutOfService)
		step, within := min(now.Sub(w.asked), now.Sub(b.zonesAt))/widenAfter, w.serving()
		narrow, sayable := growth.Requires(key, splitBy, home)
		switch {
		case !sayable:
			continue
		case w.Route.HoldsOut && home.Zone != "" && (step == 0 || slices.Contains(growth.Zones, home.Zone)):
			within = nil
		case w.Route.HoldsOut || step > 1:
			narrow, preferred = nil, nil
		case step == 1:
			narrow, _ = growth.Requires(key, splitBy, shares.Domain{Value: home.Value})
			if home.Zone == "" && len(preferred) <= 1 {
				narrow, preferred = nil, nil
			}
		default:
			preferred = preferred[:min(len(preferred), 1)]
		}
		if len(preferred) > 0 {
			narrow = append(narrow, oneOf(key, preferred...)...)
		}
		wants = append(wants, placeholders.Want{Pod: w.spec, Requires: slices.Concat(within, narrow)})
	}
	return wants
}

// together returns the node label whose value a gang's members must share, or "".
func (w *waiter) together(lack *podgroups.Lack) string {
	switch gang := w.Route.Gang; {
	case len(gang.Keys) > 0:
		return gang.Keys[len(gang.Keys)-1]
	case lack.TopologyKey == "" && gang.Group != "":
		return w.Profile.Zones.Labels[0]
	}
	return lack.TopologyKey
}

// gangWants asks for all members in one topology domain. A zone is named, since an autoscaler that is left to choose may choose another
// each time that it looks. Of any other label, such as a rack, only the autoscaler knows which values can grow.
func (c *Controller) gangWants(b *backlog, waiters []*waiter, lack *podgroups.Lack) (wants []placeholders.Want) {
	first := waiters[0]
	key, value := first.together(lack), ""
	if lack.Started && lack.Near != nil {
		value = lack.Near.Labels[key]
	}
	if value == "" && slices.Contains(first.Profile.Zones.Labels, key) {
		value = c.gangZone(b, first, lack)
	}
	for _, w := range waiters {
		want := placeholders.Want{Pod: w.spec, Requires: w.serving(), Together: key}
		if value != "" {
			want.Requires, want.Together = append(want.Requires, oneOf(key, value)...), ""
		}
		wants = append(wants, want)
	}
	return wants
}

// gangZone takes the zones that the gang may use in turn: those that it prefers, the one that comes closest to holding it, then the others.
// It returns "" for the last turn, which leaves the choice to the autoscaler.
func (c *Controller) gangZone(b *backlog, w *waiter, lack *podgroups.Lack) string {
	labels, now := w.Profile.Zones.Labels, c.Clock.Now()
	order := slices.Concat([]string{w.Route.Gang.Zone}, w.Route.Preferred, []string{labels.Of(cmp.Or(lack.Near, &v1.Node{}))}, w.Route.Open.Values(), c.placeholders.Zones(labels))
	order = append(slices.DeleteFunc(scope.NewSet(order...).Values(), func(zone string) bool {
		return zone == "" || !w.Route.Open.Admits(zone) || w.Situation.States.OutOfService(zone)
	}), "")
	at := slices.Index(order, b.gangZone)
	switch {
	case at < 0 || b.gangZoneAt.IsZero():
		b.gangZone, b.gangZoneAt = order[0], now
	// The nodes that come may be for other pods, so they prolong its time only so far.
	case now.Sub(b.gangZoneAt) >= 3*gangZoneTime, min(now.Sub(b.gangZoneAt), now.Sub(c.placeholders.NewestNode(labels, b.gangZone))) >= gangZoneTime:
		b.gangZone, b.gangZoneAt = order[(at+1)%len(order)], now
	}
	return b.gangZone
}

// forLaterMembers asks for what a gang's minResources has beyond its members, such as a Spark driver's executors. Their size is unknown, so it takes the first member's.
func forLaterMembers(members []placeholders.Want, minResources v1.ResourceList) []placeholders.Want {
	rest, size := minResources, placeholders.Requests(members[0].Pod)
	for _, member := range members {
		rest = quota.SubtractWithNonNegativeResult(rest, placeholders.Requests(member.Pod))
	}
	rest = quota.RemoveZeros(rest)
	maps.DeleteFunc(rest, func(name v1.ResourceName, _ resource.Quantity) bool {
		return name == v1.ResourcePods || v1helper.IsHugePageResourceName(name) // No container can ask for the one, nor for part of a page.
	})
	pods, most := int64(1), int64(placeholders.MostInNamespace-len(members))
	for name, amount := range rest {
		if each := size[name]; !each.IsZero() {
			pods = max(pods, int64(min(math.Ceil(amount.AsApproximateFloat64()/each.AsApproximateFloat64()), float64(most))))
		}
		if !v1helper.IsOvercommitAllowed(name) { // A device cannot be shared.
			most = min(most, amount.Value())
		}
	}
	if pods = min(pods, most); len(rest) == 0 || pods <= 0 {
		return nil
	}
	want := members[0]
	want.Requests = v1.ResourceList{}
	for name, amount := range rest {
		if want.Requests[name] = *resource.NewQuantity((amount.Value()+pods-1)/pods, amount.Format); name == v1.ResourceCPU {
			want.Requests[name] = *resource.NewMilliQuantity((amount.MilliValue()+pods-1)/pods, amount.Format)
		}
	}
	return slices.Repeat([]placeholders.Want{want}, int(pods))
}

// takeRoom withdraws what was asked for a pod that is about to be bound. w is nil unless the pod has waited.
func (c *Controller) takeRoom(ctx context.Context, pod *v1.Pod, node *v1.Node, w *waiter) {
	if w != nil {
		c.askAgain(w.cause)
		c.placeholders.Answered(w.cause)
	}
	if taken := c.placeholders.Taken(cluster.KeyOf(pod), node); taken && c.hasAutoscaler(pod) || w != nil && !w.asked.IsZero() {
		c.placeholders.AwaitDeletions(ctx)
	}
}
