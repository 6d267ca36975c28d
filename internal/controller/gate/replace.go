package gate

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// refusals remembers when this process first saw a pod unschedulable, so a restart can only lengthen a hold-out.
// The pod's condition cannot tell: it was false already while the pod was gated.
type refusals struct {
	mu    sync.Mutex
	since map[types.UID]time.Time
}

func unschedulable(pod *v1.Pod) bool {
	_, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	return condition != nil && condition.Status == v1.ConditionFalse && condition.Reason == v1.PodReasonUnschedulable
}

// holdsOut reports whether the pod waits for a share that the gate has required for a while only.
func holdsOut(pod *v1.Pod) (shares.Record, bool) {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || !workloads.OfReplicaSet(pod) {
		return shares.Record{}, false
	}
	record, _ := shares.RecordOf(pod)
	return record, record.HoldOutSeconds > 0 || record.OnOutage
}

// followHoldOut follows the pod informer. before is nil for a new pod.
func (c *Controller) followHoldOut(before, after *v1.Pod) {
	if before == nil || before.Spec.NodeName == "" {
		if record, found := shares.RecordOf(after); found && !record.Respite.Until.IsZero() {
			key, _ := workloads.KeyOf(after)
			c.respites.note(key, record.Respite, c.Clock.Now())
		}
	}
	if _, holds := holdsOut(after); !holds {
		c.forgetHoldOut(before)
		return
	}
	if unschedulable(after) {
		c.refusals.mu.Lock()
		// An error in between, such as a failed Binding, does not begin the hold-out anew.
		if _, known := c.refusals.since[after.UID]; !known {
			c.refusals.since[after.UID] = c.Clock.Now()
		}
		c.refusals.mu.Unlock()
	}
	c.deadlines.Add(cache.MetaObjectToName(after))
}

func (c *Controller) forgetHoldOut(pod *v1.Pod) {
	if pod != nil && pod.Spec.NodeName == "" {
		c.refusals.mu.Lock()
		defer c.refusals.mu.Unlock()
		delete(c.refusals.since, pod.UID)
	}
}

// deadline is when a pod is to be deleted.
type deadline struct {
	at      time.Time
	holdOut time.Duration
	// outage is set if the state of its zone has ended the hold-out.
	outage bool
}

// due returns a pod's deadline as things stand. Whatever makes it return false raises an event when it changes.
func (c *Controller) due(pod *v1.Pod) (_ deadline, ends bool) {
	record, holds := holdsOut(pod)
	profile := c.Config.ProfileFor(pod.Spec.SchedulerName)
	if !holds || !unschedulable(pod) || pod.Status.NominatedNodeName != "" || profile.Zones == nil || !profile.Zones.ReplacesGatedPods {
		return deadline{}, false
	}
	holdOut := zones.Never
	if record.HoldOutSeconds > 0 {
		holdOut = time.Duration(min(record.HoldOutSeconds, int64(zones.Never/time.Second))) * time.Second
	}
	if namespace, err := c.namespaces.Get(pod.Namespace); err == nil {
		if rules, err := profile.Zones.Rules(pod, namespace); err == nil && rules.Sharing != nil {
			holdOut = rules.Sharing.HoldOut(false)
			// Its replacement would gain nothing if that, too, had to wait.
			if situation, _ := c.Situations(profile.Name, pod, namespace); rules.Leaves(record.Zone, situation.Service) {
				if _, err := rules.Plan(situation); err == nil {
					return deadline{outage: true}, true
				}
			}
		}
	}
	c.refusals.mu.Lock()
	defer c.refusals.mu.Unlock()
	since, seen := c.refusals.since[pod.UID]
	return deadline{at: since.Add(holdOut), holdOut: holdOut}, seen && holdOut != zones.Never
}

// longestWait bounds how long the queue keeps the name of a pod that may be gone.
const longestWait = 10 * time.Minute

// replace deletes a pod that has been unschedulable for its whole hold-out, or whose zone has gone out of service, so that its ReplicaSet makes one that requires no share.
func (c *Controller) replace(ctx context.Context, name cache.ObjectName) error {
	pod, err := c.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || c.writes.has(pod) {
		return nil
	}
	due, ends := c.due(pod)
	if !ends {
		return nil
	}
	now := c.Clock.Now()
	if now.Before(due.at) {
		c.deadlines.AddAfter(name, min(due.at.Sub(now), longestWait))
		return nil
	}
	key, _ := workloads.KeyOf(pod)
	set, err := c.replicaSets.ReplicaSets(key.Namespace).Get(key.Name)
	if err != nil || set.UID != key.UID || set.DeletionTimestamp != nil {
		c.deadlines.AddAfter(name, time.Minute) // Nothing would replace it, unless the cache is behind.
		return nil
	}
	respite, end := c.respites.begin(key, due.holdOut, now)
	// A Binding or a nomination changes the version, so the API server settles any race with one.
	unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}}
	err = c.writes.send(pod, func() error { return c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, unchanged) })
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	end(!answered || refusal.Status().Code >= http.StatusInternalServerError)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The change that we missed queues the pod again.
	}
	metrics.GatedPodsReplaced.WithLabelValues(metrics.Result(err)).Inc()
	if err != nil {
		c.Recorder.Eventf(pod, set, v1.EventTypeWarning, "FailedReplace", "Deleting", "Its hold-out has ended, but it cannot be deleted: %v", err)
		return err
	}
	klog.FromContext(ctx).V(2).Info("Deleted a gated pod whose hold-out had ended", "pod", klog.KObj(pod), "respiteUntil", respite.Until, "round", respite.Round)
	cause := "after " + due.holdOut.String() + " without room in its share, " + describe(pod)
	if due.outage {
		cause = "because its share, " + describe(pod) + ", is out of service"
	}
	c.Recorder.Eventf(pod, set, v1.EventTypeNormal, "HoldOutEnded", "Deleting",
		"Deleted %s. Until %s, new pods of ReplicaSet %s only prefer their share", cause, respite.Until.Format(time.RFC3339), set.Name)
	return nil
}

func describe(pod *v1.Pod) string {
	record, _ := shares.RecordOf(pod)
	var parts []string
	if record.Value != "" {
		parts = append(parts, message.Quote(record.Value))
	}
	if record.Zone != "" {
		parts = append(parts, "zone "+message.Quote(record.Zone))
	}
	return strings.Join(parts, " in ")
}
