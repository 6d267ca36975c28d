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

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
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
	return workloads.OfReplicaSet(pod) || owner != nil && owner.Kind == "StatefulSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()
}

// provisional reports whether a replaceable pod is pending with required affinity from the gate that may become outdated:
// its share, or the exclusion of zones that are out of service.
func provisional(pod *v1.Pod) (shares.Record, bool) {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || !replaceable(pod) {
		return shares.Record{}, false
	}
	record, _ := shares.RecordOf(pod)
	return record, record.Required || len(record.Excluded) > 0
}

// followHoldOut handles a pod event: it restores back-offs from the record, and starts or ends the hold-out. before is nil for a new pod.
func (c *Controller) followHoldOut(before, after *v1.Pod) {
	if before == nil || before.Spec.NodeName == "" {
		if record, found := shares.RecordOf(after); found && !record.Backoff.Until.IsZero() {
			key, _ := workloads.KeyOf(after)
			c.backoffs.note(key, record.Backoff, c.Clock.Now())
		}
	}
	if _, waits := provisional(after); !waits {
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
	// cause is set if something other than time makes the pod due. It follows "because" in the Event.
	cause string
	// keepsShare is set if the deletion starts no back-off, so the replacement may require its share.
	keepsShare bool
}

// due returns a pod's current deadline; ends is false if it has none. lookAgain is set if that may change without an event here.
func (c *Controller) due(ctx context.Context, pod *v1.Pod) (_ deadline, ends, lookAgain bool) {
	record, waits := provisional(pod)
	profile := c.Config.ProfileFor(pod.Spec.SchedulerName)
	if !waits || !unschedulable(pod) || pod.Status.NominatedNodeName != "" || profile.Zones == nil || !profile.Zones.ReplacesGatedPods {
		return deadline{}, false, false
	}
	holdOut := zones.Never
	if record.HoldOutSeconds > 0 {
		holdOut = time.Duration(min(record.HoldOutSeconds, int64(zones.Never/time.Second))) * time.Second
	}
	if rules, situation, known := c.rulesOf(profile, pod); known {
		// If the plan fails, a replacement would have to wait too, so deleting the pod gains nothing.
		_, refusal := rules.Plan(situation)
		back := slices.DeleteFunc(record.Excluded, situation.Service.Out)
		if len(back) > 0 && refusal == nil {
			return deadline{cause: "it was kept out of zone " + message.QuoteAll(back) + ", which is in service again", keepsShare: true}, true, false
		}
		if lookAgain = record.Required && rules.Sharing != nil; lookAgain {
			var hasShare bool
			switch holdOut, hasShare = c.Workloads.HoldOutFor(c.Request(ctx, profile.Name, pod, rules.Sharing), record.Domain); {
			case refusal != nil:
				return deadline{}, false, true
			case holdOut == 0 && !situation.Service.Full():
				return deadline{cause: "it holds out for " + describe(pod) + " while a zone is out of service"}, true, false
			case !hasShare:
				return deadline{cause: "its home, " + describe(pod) + ", has lost its share", keepsShare: true}, true, false
			}
		}
	}
	c.refusals.mu.Lock()
	defer c.refusals.mu.Unlock()
	since, seen := c.refusals.since[pod.UID]
	return deadline{at: since.Add(holdOut), holdOut: holdOut}, seen && holdOut != zones.Never, lookAgain
}

func (c *Controller) rulesOf(profile *config.Profile, pod *v1.Pod) (_ *zones.Rules, _ zones.Situation, known bool) {
	namespace, err := c.namespaces.Get(pod.Namespace)
	if err != nil {
		return nil, zones.Situation{}, false
	}
	rules, err := profile.Zones.Rules(pod, namespace)
	if err != nil {
		return nil, zones.Situation{}, false
	}
	situation, known := c.Situations(profile.Name, pod, namespace)
	return rules, situation, known
}

// nodesPoll is how often the deadline of a pod with a required share is recomputed, since nodes may have changed.
const nodesPoll = 10 * time.Second

// longestWait bounds how long the queue keeps the name of a pod that may be gone.
const longestWait = 10 * time.Minute

// replace deletes an unschedulable pod whose required affinity is outdated, since affinity cannot be loosened.
func (c *Controller) replace(ctx context.Context, name cache.ObjectName) error {
	pod, err := c.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || c.writes.has(pod) {
		return nil
	}
	due, ends, lookAgain := c.due(ctx, pod)
	if lookAgain {
		c.deadlines.AddAfter(name, nodesPoll)
	}
	if !ends {
		return nil
	}
	now := c.Clock.Now()
	if now.Before(due.at) {
		c.deadlines.AddAfter(name, min(due.at.Sub(now), longestWait))
		return nil
	}
	key, _ := workloads.KeyOf(pod)
	set := c.owners.Set(key.Namespace, key.Name, key.UID)
	if set == nil {
		c.deadlines.AddAfter(name, time.Minute) // Nothing would replace it, unless the cache is behind.
		return nil
	}
	backoff, end := shares.Backoff{}, func(bool) {}
	if due.keepsShare = due.keepsShare || !workloads.OfReplicaSet(pod); !due.keepsShare {
		backoff, end = c.backoffs.begin(key, due.holdOut, now)
	}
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
		c.Recorder.Eventf(pod, set, v1.EventTypeWarning, "FailedReplace", "Deleting", "It waits with node affinity that no longer holds, but cannot be deleted: %v", err)
		return err
	}
	note := "Deleted after " + due.holdOut.String() + " without room in its share, " + describe(pod)
	if due.cause != "" {
		note = "Deleted because " + due.cause
	}
	if !due.keepsShare {
		note += ". Until " + backoff.Until.Format(time.RFC3339) + ", new pods of ReplicaSet " + key.Name + " only prefer their share"
	}
	klog.FromContext(ctx).Info("Replaced a gated pod", "pod", klog.KObj(pod), "note", note)
	c.Recorder.Eventf(pod, set, v1.EventTypeNormal, "HoldOutEnded", "Deleting", "%s", note)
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
