package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/placeholders"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Our own pods go through the scheduling queue with their gate hidden (cluster.HideGate). So they are ordered, retried
// and given victims as any pod is, and a place that one has found cannot be lost to another of ours.

var _ placement.Gate = (*Controller)(nil)

var errFirstNode = errors.New("it waits for its share, and the autoscaler has been asked for a node in a zone that has none yet")

func (c *Controller) hasAutoscaler(pod *v1.Pod) bool {
	present, _ := c.placeholders.HasAutoscaler(c.Config.ProfileFor(pod.Spec.SchedulerName).Zones)
	return present
}

// HidesFromAutoscaler reports whether a pod that found no node must not be marked as unschedulable, since placeholders ask for its room.
// Where no autoscaler is known it is so marked, for whatever else may watch.
func (c *Controller) HidesFromAutoscaler(pod *v1.Pod) bool {
	if !cluster.GateHidden(pod) {
		return false
	}
	present, known := c.placeholders.HasAutoscaler(c.Config.ProfileFor(pod.Spec.SchedulerName).Zones)
	return present || !known
}

// Decided implements placement.Gate.
func (c *Controller) Decided(pod *v1.Pod, d *placement.Decision) {
	if cluster.Gated(pod) || cluster.GateHidden(pod) {
		asked := c.awaitsNodesSince(pod, d)
		c.awaitFirstNodes(pod, d, asked)
		c.awaitOwnNode(pod, d, asked)
	}
}

// longestOwnWait bounds the wait for arriving nodes in a cluster where nodes come all the time.
const longestOwnWait = 5 * time.Minute

// awaitsNodesSince returns when room was first asked for a pod, or zero if it must take any that comes, as it does in an outage.
func (c *Controller) awaitsNodesSince(pod *v1.Pod, d *placement.Decision) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.waiters[pod.UID]; w != nil && c.Clock.Since(w.asked) <= longestOwnWait && d.Situation.States.AllInService() {
		return w.asked
	}
	return time.Time{}
}

// awaitOwnNode keeps a pod at home while the node that was asked for it is arriving. Otherwise the first node to be ready would
// take the pods of every zone, the other nodes would be removed unused, and moving the pods home would launch them again.
func (c *Controller) awaitOwnNode(pod *v1.Pod, d *placement.Decision, asked time.Time) {
	now := c.Clock.Now()
	if _, member := podgroups.Of(pod); member || d.Refusal != nil || d.Route.HoldsOut || asked.IsZero() {
		return
	}
	labels, home, within := c.Config.ProfileFor(pod.Spec.SchedulerName).Zones.Labels, d.Plan.Home, []scope.Match(nil)
	homes := []string{home}
	if share := d.Share; share != nil && share.Home.Zone != "" {
		home, homes = share.Home.Zone, append(share.TiedZones(), share.Home.Zone)
	}
	if home != "" {
		within = append(within, scope.Match{Label: labels, Values: scope.NewSet(homes...)})
	}
	if share := d.Share; share != nil && share.Home.Value != "" {
		within = append(within, scope.Match{Label: scope.Label{share.SplitBy}, Values: scope.NewSet(share.Home.Value)})
	}
	if until := c.placeholders.Arriving(labels, home, asked); len(within) > 0 && now.Before(until) {
		d.Route, d.Narrowed = d.Route.Within(within), true
		// The node may be ready long before then, and be full.
		c.placement.RequeueAt(pod, now.Add(min(until.Sub(now), askPoll)))
	}
}

// awaitFirstNodes keeps a pod that holds out for an even share from giving a zone a second pod, while another zone may
// yet get its first node. Otherwise a StatefulSet that starts on one node would have all its volumes in that zone for good.
// Any other pod that has asked for room waits so only while that node is arriving, as it does for its own.
func (c *Controller) awaitFirstNodes(pod *v1.Pod, d *placement.Decision, asked time.Time) {
	share := d.Share
	if d.Refusal != nil || share == nil || !share.Zones.Even || !d.Route.HoldsOut && asked.IsZero() || share.Home.Zone == "" || share.Why == zones.BoundVolume {
		return
	}
	if _, member := podgroups.Of(pod); member || !c.hasAutoscaler(pod) || !placeholders.CanStandFor(pod) {
		return
	}
	growth := c.placeholders.Growth(placeholders.SpreadOf(pod, share.Sharing, d.Rules.Allowed()), d.Situation.States)
	if !slices.ContainsFunc(growth.Zones, func(zone string) bool {
		return d.Route.HoldsOut || c.Clock.Now().Before(c.placeholders.Arriving(share.Labels, zone, asked))
	}) {
		return
	}
	if placed := c.Workloads.Placed(pod); placed.InZone(share.Home.Zone) > 0 {
		if d.Refusal = errFirstNode; !d.Route.HoldsOut {
			growth.Until = c.Clock.Now().Add(askPoll)
		}
		c.placement.RequeueAt(pod, growth.Until)
	}
}

// Unplaced implements placement.Gate.
func (c *Controller) Unplaced(pod *v1.Pod, d *placement.Decision, preempts bool) {
	if preempts || !cluster.GateHidden(pod) && !metav1.HasAnnotation(pod.ObjectMeta, settings.Home) && !c.hasAutoscaler(pod) {
		c.forget(pod)
		return
	} else if d.Narrowed { // Its placeholder stays as it is.
		return
	}
	name := cache.MetaObjectToName(pod)
	c.mu.Lock()
	c.unplaced[name] = Input{Profile: c.Config.ProfileFor(pod.Spec.SchedulerName), Pod: pod, Decision: *d}
	c.mu.Unlock()
	c.queue.Add(name)
}

// resolveOwn follows the cycle in which one of our pods found no node. pod is nil if it is gone, or has just been written to.
func (c *Controller) resolveOwn(ctx context.Context, name cache.ObjectName, pod *v1.Pod) error {
	c.mu.Lock()
	in, failed := c.unplaced[name]
	c.mu.Unlock()
	switch {
	case failed && c.unbound(in.Pod) == nil:
		c.forget(in.Pod)
	case failed && pod != nil && pod.UID == in.Pod.UID:
		if !cluster.GateHidden(pod) {
			if c.outdated.Add(name); !c.hasAutoscaler(pod) {
				return nil
			}
		}
		in.Pod, in.Namespace, in.Nodes = pod, c.State.Namespace(pod.Namespace), c.State.AllNodes()
		return c.waitOrPass(ctx, in)
	}
	return nil
}

// Binding implements placement.Gate. It lifts the pod's gate.
func (c *Controller) Binding(ctx context.Context, pod *v1.Pod, d *placement.Decision, node *v1.Node) error {
	c.takeRoom(ctx, pod, node, c.forget(pod))
	if !cluster.GateHidden(pod) {
		c.tellIfUngated(pod, d)
		return nil
	}
	if _, member := podgroups.Of(pod); member {
		ctx = apiclient.ForGangs(ctx)
	}
	lifted, err := Preview(Input{
		Profile: c.Config.ProfileFor(pod.Spec.SchedulerName), Pod: pod, Namespace: c.State.Namespace(pod.Namespace), Decision: *d, Place: node, Autoscaler: c.hasAutoscaler(pod),
	})
	if err == nil {
		// The pod's version may be behind the scheduler's own status patches.
		err = c.patch(ctx, pod, lifted, "")
	}
	if metrics.GateResolutions.WithLabelValues(metrics.Result(err)).Inc(); err != nil {
		c.warn(pod, "FailedResolve", err)
		return fmt.Errorf("lifting the gate %s: %w", settings.ResolveGate, err)
	}
	return nil
}
