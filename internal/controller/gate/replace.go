package gate

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// refusals remembers when this process first saw a pod unschedulable, so a restart can only lengthen a hold-out.
// The PodScheduled condition's transition time cannot tell: the condition was already false while the pod was gated.
type refusals struct {
	mu    sync.Mutex
	since map[types.UID]time.Time
}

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

// podChanged restores a back-off from the pod's record, and queues the pod.
func (c *Controller) podChanged(before, after *v1.Pod) {
	if c.timeHoldOut(before, after); after == nil {
		return
	}
	if before == nil || before.Spec.NodeName == "" {
		record, _ := shares.RecordOf(after)
		key, _ := cluster.KeyOf(after)
		c.backoffs.note(key, record.Backoff, c.Clock.Now())
	}
	c.enqueue(after)
}

func (c *Controller) timeHoldOut(before, after *v1.Pod) {
	_, waits := provisional(after)
	c.refusals.mu.Lock()
	defer c.refusals.mu.Unlock()
	switch {
	case !waits && before != nil:
		delete(c.refusals.since, before.UID)
	// An error in between, such as a failed Binding, does not begin the hold-out anew.
	case waits && unschedulable(after) && c.refusals.since[after.UID].IsZero():
		c.refusals.since[after.UID] = c.Clock.Now()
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
		if back := slices.DeleteFunc(record.Excluded, in.Situation.Service.Out); len(back) > 0 && in.Refusal == nil {
			return &verdict{cause: "because it was kept out of zone " + message.QuoteAll(back) + ", which is in service again"}
		}
		if record.Required && in.Rules.Sharing != nil {
			c.deadlines.AddAfter(name, nodesPoll)
			var hasShare bool
			switch holdOut, hasShare = c.Workloads.HoldOutFor(c.Request(ctx, in.Profile.Name, pod, in.Rules.Sharing), record.Domain); {
			case in.Refusal != nil:
				return nil
			case holdOut == 0 && !in.Situation.Service.Full():
				return &verdict{cause: "because it holds out for " + describe(record.Domain) + " while a zone is out of service", backsOff: true}
			case !hasShare:
				return &verdict{cause: "because its home, " + describe(record.Domain) + ", has lost its share"}
			}
		}
	}
	c.refusals.mu.Lock()
	defer c.refusals.mu.Unlock()
	since, seen := c.refusals.since[pod.UID]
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
	key, _ := cluster.KeyOf(pod)
	owner := c.State.Workload(key)
	if owner == nil {
		c.deadlines.AddAfter(name, time.Minute) // Nothing would replace it, unless the cache is behind.
		return nil
	}
	note, undo := "Deleted "+due.cause, func() {}
	if due.backsOff && cluster.OfReplicaSet(pod) {
		var backoff shares.Backoff
		backoff, undo = c.backoffs.begin(key, due.holdOut, c.Clock.Now())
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
