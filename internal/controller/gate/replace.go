package gate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func unschedulable(pod *v1.Pod) bool {
	_, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	return condition != nil && condition.Status == v1.ConditionFalse && condition.Reason == v1.PodReasonUnschedulable
}

// replaceable reports whether the pod's controller makes another at no cost. A Job would count the deletion as a failure.
func replaceable(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return cluster.OfReplicaSet(pod) || owner != nil && owner.Kind == "StatefulSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

// provisional reports whether a replaceable pod is pending with required affinity from the gate that may become outdated:
// its share, or the exclusion of zones that are out of service.
func provisional(pod *v1.Pod) (shares.Record, bool) {
	if pod == nil || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || !replaceable(pod) {
		return shares.Record{}, false
	}
	record, _ := shares.RecordOf(pod)
	return record, record.Required || len(record.Excluded) > 0
}

// podChanged times a pod's hold-out, restores a back-off from its record, and queues it.
func (c *Controller) podChanged(before, after *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, waits := provisional(after)
	if before != nil && (!waits || before.UID != after.UID) {
		delete(c.refusedSince, before.UID)
	}
	if waits && unschedulable(after) { // An error in between, such as a failed Binding, does not begin the hold-out anew.
		c.refusedSince[after.UID] = cmp.Or(c.refusedSince[after.UID], c.Clock.Now())
	}
	if after != nil && (before == nil || before.Spec.NodeName == "" || before.UID != after.UID) {
		record, _ := shares.RecordOf(after)
		key := cluster.KeyOf(after)
		c.noteBackoff(key, record.Backoff, c.Clock.Now())
		c.enqueue(after)
	}
}

const (
	// nodesPoll is how often the hold-out of a pod with a required share is recomputed, since nodes may have changed.
	nodesPoll = 10 * time.Second
	// longestWait bounds how long the queue keeps the name of a pod that may be gone.
	longestWait = 10 * time.Minute
)

// verdict is why a pod is deleted.
type verdict struct {
	// cause follows "Deleted" in the Event.
	cause string
	// backsOff is set if the workload's next pods should only prefer their share, for a time that depends on holdOut.
	backsOff bool
	holdOut  time.Duration
}

// judge returns nil if the pod is not to be deleted now, and queues it for when that may have changed.
func (c *Controller) judge(ctx context.Context, pod *v1.Pod) *verdict {
	record, waits := provisional(pod)
	policy := c.Config.ProfileFor(pod.Spec.SchedulerName).Zones
	if !waits || !unschedulable(pod) || pod.Status.NominatedNodeName != "" || policy == nil || !policy.ReplacesGatedPods {
		return nil
	}
	name, holdOut := cache.MetaObjectToName(pod), zones.Never
	if record.HoldOutSeconds > 0 {
		holdOut = time.Duration(min(record.HoldOutSeconds, int64(zones.Never/time.Second))) * time.Second
	}
	if in, known := c.decide(pod); known && in.Rules != nil {
		// With a refusal, a replacement would have to wait too, so deleting the pod gains nothing.
		if back := slices.DeleteFunc(record.Excluded, in.Situation.States.OutOfService); len(back) > 0 && in.Refusal == nil {
			return &verdict{cause: "because it was kept out of zone " + message.QuoteAll(back) + ", which is in service again"}
		}
		if record.Required && in.Rules.Sharing != nil {
			c.deadlines.AddAfter(name, nodesPoll)
			var hasShare bool
			switch holdOut, hasShare = c.Workloads.HoldOutFor(c.Request(ctx, in.Profile.Name, pod, in.Rules.Sharing), record.Domain); {
			case in.Refusal != nil:
				return nil
			case holdOut == 0 && !in.Situation.States.AllInService():
				return &verdict{cause: "because it holds out for " + describe(record.Domain) + " while a zone is out of service", backsOff: true}
			case !hasShare:
				return &verdict{cause: "because its home, " + describe(record.Domain) + ", has lost its share"}
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	since, seen := c.refusedSince[pod.UID]
	if !seen || holdOut == zones.Never {
		return nil
	}
	if left := holdOut - c.Clock.Since(since); left > 0 {
		c.deadlines.AddAfter(name, min(left, longestWait))
		return nil
	}
	return &verdict{cause: "after " + holdOut.String() + " without room in its share, " + describe(record.Domain), backsOff: true, holdOut: holdOut}
}

// replace deletes an unschedulable pod whose required affinity is outdated, since affinity cannot be loosened.
func (c *Controller) replace(ctx context.Context, name cache.ObjectName) error {
	pod := c.toWrite(name)
	if pod == nil {
		return nil
	}
	due := c.judge(ctx, pod)
	if due == nil {
		return nil
	}
	key := cluster.KeyOf(pod)
	owner := c.State.Workload(key)
	if owner == nil {
		c.deadlines.AddAfter(name, time.Minute) // Nothing would replace it, unless the cache is behind.
		return nil
	}
	note, undo := "Deleted "+due.cause, func() {}
	if due.backsOff && cluster.OfReplicaSet(pod) {
		var backoff shares.Backoff
		backoff, undo = c.beginBackoff(key, due.holdOut, c.Clock.Now())
		note += ". Until " + backoff.Until.Format(time.RFC3339) + ", new pods of ReplicaSet " + key.Name + " only prefer their share"
	}
	// A Binding or a nomination changes the version, so the API server settles any race with one.
	unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}}
	err := c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, unchanged)
	if refusal, answered := errors.AsType[*apierrors.StatusError](err); answered && refusal.Status().Code < http.StatusInternalServerError {
		undo() // After any other error the pod may be gone.
	}
	deleted, err := c.wrote(pod, metrics.GatedPodsReplaced, err)
	if err != nil {
		c.Recorder.Eventf(pod, owner.Object, v1.EventTypeWarning, "FailedReplace", "Deleting", "It waits with node affinity that no longer holds, but cannot be deleted: %v", err)
	} else if deleted {
		klog.FromContext(ctx).Info("Replaced a gated pod", "pod", klog.KObj(pod), "note", note)
		c.Recorder.Eventf(pod, owner.Object, v1.EventTypeNormal, "HoldOutEnded", "Deleting", "%s", note)
	}
	return err
}

func describe(home shares.Domain) string {
	var parts []string
	if home.Value != "" {
		parts = append(parts, message.Quote(home.Value))
	}
	if home.Zone != "" {
		parts = append(parts, "zone "+message.Quote(home.Zone))
	}
	return strings.Join(parts, " in ")
}

const (
	shortestBackoff = time.Minute
	// longestBackoff is also how long after its end a back-off still makes the next one longer.
	longestBackoff = time.Hour
)

// backoffOf returns nil unless the workload is in a back-off.
func (c *Controller) backoffOf(key cluster.Key, now time.Time) *shares.Backoff {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := c.backoffs[key]; now.Before(last.Until) {
		return &last
	}
	return nil
}

// beginBackoff comes before a pod is deleted, since its replacement can arrive before the response.
// undo is for a deletion that was refused. It is only right if no other deletion has begun meanwhile.
func (c *Controller) beginBackoff(key cluster.Key, holdOut time.Duration, now time.Time) (next shares.Backoff, undo func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.backoffs[key]
	switch {
	case now.Before(last.Until): // Pods that were created together are deleted together.
		next.Round = last.Round
	case now.Before(last.Until.Add(longestBackoff)):
		next.Round = last.Round + 1
	}
	length := wait.Backoff{Duration: max(2*min(holdOut, longestBackoff/2), shortestBackoff), Factor: 2, Steps: next.Round, Cap: longestBackoff}
	for length.Steps > 0 {
		length.Step()
	}
	next.Until = now.Add(length.Duration).UTC().Truncate(time.Second)
	c.noteBackoff(key, next, now)
	return next, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.backoffs[key] = last
	}
}

// noteBackoff needs mu held. It also gets the back-offs in pods' records, so that a new leader continues them.
func (c *Controller) noteBackoff(key cluster.Key, backoff shares.Backoff, now time.Time) {
	over := func(_ cluster.Key, old shares.Backoff) bool { return !now.Before(old.Until.Add(longestBackoff)) }
	if backoff.Until.After(c.backoffs[key].Until) && !over(key, backoff) && backoff.Until.Before(now.Add(2*longestBackoff)) {
		maps.DeleteFunc(c.backoffs, over)
		c.backoffs[key] = backoff
	}
}
