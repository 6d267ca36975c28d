package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// shortly is when to look again at a pod that waits for something which raises no event here.
	shortly = 200 * time.Millisecond
	// claimLag is how long a new pod's claims are given to reach the cache or to be bound, since its home depends on them.
	claimLag = 3 * time.Second
)

// resolve lifts the gate of a pod that has a place or needs none, and has any other wait.
func (c *Controller) resolve(ctx context.Context, name cache.ObjectName) error {
	pod := c.toWrite(name)
	if pod == nil || !cluster.Gated(pod) {
		return c.resolveOwn(ctx, name, pod)
	}
	if lifted := c.admission(ctx, pod); lifted != nil {
		return c.lift(ctx, pod, lifted)
	}
	in, ready := c.prepare(ctx, pod)
	if !ready {
		c.leave(pod.UID)
		return nil
	}
	return c.waitOrPass(ctx, in)
}

// waitOrPass takes a pod that has no place yet.
func (c *Controller) waitOrPass(ctx context.Context, in Input) error {
	gated := cluster.Gated(in.Pod) || cluster.GateHidden(in.Pod)
	lifted, err := Preview(in)
	if err != nil {
		if c.leave(in.Pod.UID); gated {
			c.reportKept(in, err)
		}
		return nil
	}
	w := newWaiter(in, lifted)
	switch others := len(lifted.Spec.SchedulingGates) > 0; {
	case !gated:
		return c.waitUngated(ctx, w)
	// Room that is found now may be long gone when the other gate is lifted. But that gate may itself wait to be the last.
	case others && len(w.record.Excluded) > 0:
		c.warn(in.Pod, "ZoneClosed", fmt.Errorf("zone %s is out of service, so it is lifted after the pod's other gates", message.QuoteAll(w.record.Excluded)))
		return nil
	case others || !w.needsPlace() || c.join(w):
		return c.lift(ctx, in.Pod, lifted)
	}
	return nil
}

func (c *Controller) lift(ctx context.Context, pod, lifted *v1.Pod) error {
	made, err := c.write(pod, metrics.GateResolutions, func() error { return c.patch(ctx, pod, lifted, pod.ResourceVersion) })
	if made {
		c.leave(pod.UID)
	} else if err != nil {
		c.warn(pod, "FailedResolve", err)
	}
	return err
}

// prepare decides for a pod whose gate the scheduling queue sees: it gives the pod its share, and lets one member go ahead of its group.
// It reports false if it is too early. A timer or a pod update then queues the pod again.
func (c *Controller) prepare(ctx context.Context, pod *v1.Pod) (_ Input, ready bool) {
	in, known := c.decide(pod)
	name, now, rules := cache.MetaObjectToName(pod), c.Clock.Now(), in.Rules
	later := func(wait time.Duration) (Input, bool) {
		c.queue.AddAfter(name, wait)
		return in, false
	}
	if !known {
		return later(shortly)
	} else if rules == nil { // The profile has no zones, or Preview will say which setting is invalid.
		return in, true
	}
	plan, err := rules.PlanAfterHoldOut(in.Situation)
	if err == nil && rules.Group != nil && rules.StopsWaitingFor(in.Situation.Group.Zone, in.Situation.States) && plan.LeadsGroup() && !in.scheduledHere() {
		if wait := c.delayMember(*rules.Group, pod, now); wait > 0 {
			return later(wait)
		}
	}
	// A pod counts towards its share once it has a home, so it gets none while another gate or an invalid setting could block it for hours.
	if _, _, invalid := in.nodeLabels(); err != nil || invalid != nil || rules.Sharing == nil {
		return in, true
	} else if len(pod.Spec.SchedulingGates) > 1 {
		return in, false
	}
	if c.placement.AssignShare(ctx, in.Profile.Name, pod, &in.Decision); in.Share.Undecided && now.Sub(pod.CreationTimestamp.Time).Abs() < claimLag {
		return later(shortly)
	}
	c.awaitFirstNodes(pod, &in.Decision, c.awaitsNodesSince(pod, &in.Decision))
	return in, true
}

// reportKept records why a pod keeps its gate, in an Event and the metric.
func (c *Controller) reportKept(in Input, cause error) {
	result, reason := "invalid", "InvalidSetting"
	if _, closed := errors.AsType[*zones.ClosedError](cause); closed {
		result, reason = "closed", "ZoneClosed"
	}
	metrics.GateResolutions.WithLabelValues(result).Inc()
	c.warn(in.Pod, reason, cause)
	// The cause may be group members in a forbidden zone, or a claim. No event tells us when those go, so poll.
	switch name := cache.MetaObjectToName(in.Pod); {
	case cluster.GateHidden(in.Pod): // The scheduling queue retries it.
	case in.Situation.Group.Zone != "":
		c.queue.AddAfter(name, 5*time.Second)
	case len(in.Situation.VolumeZones) > 0 || in.Situation.NewVolume:
		c.queue.AddAfter(name, 30*time.Second)
	}
}

func (c *Controller) warn(pod *v1.Pod, reason string, cause error) {
	c.Recorder.Eventf(pod, nil, v1.EventTypeWarning, reason, "Resolving", "Keeping the gate %s: %v", settings.ResolveGate, cause)
}

// patch sends what lifted changes. A merge patch replaces lists whole, so without a version it relies on the
// API server, which refuses a change that loosens required affinity, or any change of affinity once the gate is gone.
func (c *Controller) patch(ctx context.Context, pod, lifted *v1.Pod, version string) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Affinity        *v1.Affinity           `json:"affinity,omitempty"`
			SchedulingGates []v1.PodSchedulingGate `json:"schedulingGates"`
		} `json:"spec"`
	}
	patch.Metadata = metav1.ObjectMeta{UID: pod.UID, ResourceVersion: version, Annotations: maps.Clone(lifted.Annotations)}
	maps.DeleteFunc(patch.Metadata.Annotations, func(key, value string) bool { return pod.Annotations[key] == value })
	if patch.Spec.SchedulingGates = lifted.Spec.SchedulingGates; !equality.Semantic.DeepEqual(lifted.Spec.Affinity, pod.Spec.Affinity) {
		patch.Spec.Affinity = &v1.Affinity{NodeAffinity: lifted.Spec.Affinity.NodeAffinity}
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return err
}

const (
	// firstMemberWait is how long a group's other members keep their gate while the first is unbound. An autoscaler may have to add its node.
	firstMemberWait = 3 * time.Minute
	// firstMemberMemory is how long after the first member's release no other is chosen, unless the first stops waiting within firstMemberWait.
	firstMemberMemory = 10 * time.Minute
)

// firstMember is ungated first when a group leaves its zone, and the others follow it. Another scheduler would scatter members that it got all at once.
type firstMember struct {
	pod *v1.Pod
	// at is when the pod was released, and gone when it was first seen bound or deleted.
	at, gone time.Time
}

// delayMember is for a member of a group that has no new zone yet. It returns how long to wait before asking again, or 0 if the pod may go.
func (c *Controller) delayMember(group zones.Group, pod *v1.Pod, now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch first := c.firstMembers[group]; {
	case first == nil || now.Sub(first.at) >= firstMemberMemory:
	case first.pod.UID == pod.UID || now.Sub(first.at) >= firstMemberWait:
		return 0
	case c.unbound(first.pod) != nil:
		return min(max(now.Sub(first.at)/4, shortly), 5*time.Second)
	default:
		// The first member may have been bound a moment ago, so give the group's state a second to show its zone.
		if first.gone = cmp.Or(first.gone, now); now.Sub(first.gone) < time.Second {
			return shortly
		}
	}
	maps.DeleteFunc(c.firstMembers, func(_ zones.Group, old *firstMember) bool { return now.Sub(old.at) >= firstMemberMemory })
	c.firstMembers[group] = &firstMember{pod: pod, at: now}
	return 0
}
