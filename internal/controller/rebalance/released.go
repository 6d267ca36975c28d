package rebalance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const (
	// parallelPatches is how many workloads are released, settled or taken back at once, when all are due.
	parallelPatches = 16
	// longestSettling is how long a pass ends moves, so that thousands of evictions cannot delay a failover.
	longestSettling = time.Second
	// evacuationBackoff is how long a workload waits after a move out of a closed zone has failed.
	evacuationBackoff = time.Minute
)

func patch(ctx context.Context, client kubernetes.Interface, pod *v1.Pod, metadata metadataPatch) error {
	body, _ := json.Marshal(map[string]metadataPatch{"metadata": metadata}) // It has nothing that could fail.
	_, err := client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}

// isLost asks the pod's node, since the pod itself is marked as not ready only a little later.
func (c *Controller) isLost(pod *v1.Pod) bool {
	node := c.State.Node(pod.Spec.NodeName)
	return node == nil || outages.Unreachable(node)
}

// release starts a move for each of the pods, which are of one workload.
func (c *Controller) release(ctx context.Context, w *workload, r release, pods ...*v1.Pod) error {
	r.By, r.Since, r.Replicas = c.Config.Profiles[0].Name, c.Clock.Now(), w.cached.Replicas
	r.Needed = c.progressOf(w.cached, w.status.pods).available - c.progressOf(w.cached, pods).available
	for _, earlier := range w.status.released {
		r.Needed = max(r.Needed, releaseOf(earlier).Needed)
	}
	for _, pod := range pods {
		r.Needed++
		err := patch(ctx, c.Client, pod, releasePatch(pod, r))
		if worker.Outdated(err) {
			c.tracker.mark(w.key, 0)
			return nil
		} else if err != nil {
			w.evacuateAfter = c.Clock.Now().Add(evacuationBackoff)
			metrics.Evictions.WithLabelValues(resultError).Inc()
			c.Recorder.Eventf(pod, w.cached.Object, v1.EventTypeWarning, "FailedComeHome", "Releasing", "It cannot be released from its ReplicaSet: %v", err)
			return err
		}
		w.unseenUntil = c.Clock.Now().Add(later)
		c.note(ctx, pod, r, stepRelease, "Released", "It runs on until its replacement is ready, and is then evicted "+causes[r.Cause]+r.Trip.Description)
	}
	return nil
}

func (c *Controller) note(ctx context.Context, pod *v1.Pod, r release, done step, reason, text string) {
	metrics.Moves.WithLabelValues(string(r.Cause), string(done)).Inc()
	klog.FromContext(ctx).Info("A move has taken a step", "pod", klog.KObj(pod), "cause", r.Cause, "step", done)
	c.Recorder.Eventf(pod, nil, v1.EventTypeNormal, reason, "Moving", "%s", text)
}

// rescue releases the pods that serve nobody where they are. That can cost nothing, so no limit applies.
func (c *Controller) rescue(ctx context.Context) {
	var due []*workload
	for _, w := range c.workloads {
		if len(w.status.lost) > 0 || len(w.status.stranded) > 0 && !c.Clock.Now().Before(w.evacuateAfter) {
			if w.cached = c.State.Workload(w.key); w.cached != nil {
				due = append(due, w)
			}
		}
	}
	workqueue.ParallelizeUntil(ctx, parallelPatches, len(due), func(i int) {
		w := due[i]
		cause, pods := failover, w.status.lost
		if len(pods) == 0 {
			cause, pods = evacuation, w.status.stranded
		}
		if w.status.lost, w.status.stranded = nil, nil; c.release(ctx, w, release{Cause: cause}, pods...) != nil {
			c.tracker.mark(w.key, later)
		}
	})
}

// progressOf takes a ReplicaSet and its pods, and fills in what all of its released pods have in common.
func (c *Controller) progressOf(set *cluster.Workload, pods []*v1.Pod) progress {
	if set == nil || set.Kind != "ReplicaSet" {
		return progress{calledOff: true}
	}
	p := progress{replicas: set.Replicas, minReady: time.Duration(set.MinReadySeconds) * time.Second}
	var lastAvailable, lastOther int64
	for _, pod := range pods {
		if created := pod.CreationTimestamp.Unix(); !c.isLost(pod) && podutil.IsPodAvailable(pod, set.MinReadySeconds, metav1.NewTime(c.Clock.Now())) {
			p.available, lastAvailable = p.available+1, max(lastAvailable, created)
		} else {
			lastOther = max(lastOther, created)
		}
	}
	p.starting = len(pods) < p.replicas || lastOther >= lastAvailable
	for _, condition := range set.Object.(*appsv1.ReplicaSet).Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && len(pods) < p.replicas {
			p.refusal = ": " + condition.Message
		}
	}
	return p
}

// settle ends the moves of a workload that are done or have failed. now is when the pass began to do that.
// It runs for several workloads at once, so it changes only w.
func (c *Controller) settle(ctx context.Context, w *workload, now time.Time) {
	common := c.progressOf(w.cached, w.status.pods)
	s := w.status.observation(common.replicas, nil)
	w.status.released = slices.DeleteFunc(w.status.released, func(pod *v1.Pod) bool {
		r, p, policy := releaseOf(pod), common, c.Config.ProfileFor(pod.Spec.SchedulerName).Zones
		if !c.owns(r) && now.Sub(r.Since).Abs() < 2*arrivalTime {
			return false
		}
		p.calledOff = p.calledOff || !c.owns(r) || policy == nil || policy.ComingHome != zones.Evict || away.WhyProtected(pod, r.Replicas) != ""
		p.ready, p.lost, p.evacuating, p.blocked = podutil.IsPodReady(pod), c.isLost(pod), c.evacuationOf(pod) != nil, w.evictionFailed
		p.elsewhere = r.Cause == comingHome && w.madeNoProgress(now, s, &r.Trip)
		next, result := r.next(now, p)
		if next == stepWait || now.Before(w.settleAt) && next == w.failedStep || c.Clock.Since(now) >= longestSettling {
			return false
		}
		var err error
		if next == stepEvict {
			err = c.evictReleased(ctx, w, pod, r, p)
		} else if err = c.takeBack(ctx, w, pod, p); err == nil {
			c.note(ctx, pod, r, next, "TakenBack", "It is back in its ReplicaSet. "+cmp.Or(backoffCauses[result], "Its move is no longer wanted")+p.refusal)
		}
		if err != nil {
			if w.failedStep, w.settleAt = next, now.Add(soon); !worker.Outdated(err) && !errors.Is(err, errNotReplaced) {
				w.settleAt, w.evictionFailed = now.Add(min(w.retries.When(w.key), time.Minute)), w.evictionFailed || next == stepEvict
			}
			klog.FromContext(ctx).V(2).Info("A move cannot end for now", "pod", klog.KObj(pod), "step", next, "cause", err)
			return false
		}
		c.finish(ctx, w, r, result, s)
		return true
	})
}

func (c *Controller) owns(r release) bool { return r.By == "" || r.By == c.Config.Profiles[0].Name }

// finish tells the workload's state machine how a move has ended.
func (c *Controller) finish(ctx context.Context, w *workload, r release, result outcome, s observation) {
	w.evictionFailed, w.blocked, w.reservation = false, false, nil
	w.retryNow()
	c.tracker.mark(w.key, soon)
	switch now := c.Clock.Now(); {
	case result == overtaken:
	case r.Cause == comingHome && result == arrived:
		w.arrive(now, s, &r.Trip)
		c.conclude(ctx, w, result)
	case r.Cause == comingHome:
		c.conclude(ctx, w, w.backOff(now, s, result))
	case result != arrived:
		w.evacuateAfter = now.Add(evacuationBackoff)
	}
}

var errNotReplaced = errors.New("the cache is behind: its replacement is not available")

// evictReleased checks with the API server that the pod is replaced, unless it serves nobody anyway, and evicts it.
func (c *Controller) evictReleased(ctx context.Context, w *workload, pod *v1.Pod, r release, cached progress) error {
	if cached.ready || !cached.lost {
		set, err := c.readLive(ctx, w.cached)
		if err != nil {
			return err
		}
		pods, err := listPods(ctx, c.Client, set.Namespace, metav1.FormatLabelSelector(set.Selector))
		if err != nil {
			return err
		}
		live := c.progressOf(set, slices.DeleteFunc(pods, func(other *v1.Pod) bool { return !counts(other) || cluster.KeyOf(other) != w.key }))
		if live.ready = cached.ready; !r.isReplaced(live) {
			return errNotReplaced
		}
	}
	if err := c.evict(ctx, pod); err != nil {
		c.reportFailure(w, pod, err)
		return err
	}
	if r.Cause == comingHome {
		metrics.Evictions.WithLabelValues(resultEvicted).Inc()
		c.note(ctx, pod, r, stepEvict, "ComingHome", "Evicted "+r.Trip.Description)
	} else {
		c.note(ctx, pod, r, stepEvict, "Replaced", "Evicted "+causes[r.Cause])
	}
	return nil
}

// takeBack returns a pod to its ReplicaSet.
func (c *Controller) takeBack(ctx context.Context, w *workload, pod *v1.Pod, p progress) error {
	// Among ready pods the ReplicaSet deletes the one with the lowest cost, which must be the replacement.
	if p.ready && p.available > 0 && p.available == p.replicas {
		cheapest := metadataPatch{Annotations: map[string]*string{v1.PodDeletionCost: new(strconv.Itoa(math.MinInt32))}}
		utilruntime.HandleError(patch(ctx, c.Client, slices.MaxFunc(w.status.pods, workloads.CompareAge), cheapest)) // Without it, another pod may go, but no more than one.
	}
	return patch(ctx, c.Client, pod, takeBackPatch(pod))
}

// stop ends the loop and takes back its moves, since no leader may follow. One that does starts them again.
// A lost pod stays released, or a handover during an outage would delete the replacements that are starting.
func (c *Controller) stop(ctx context.Context) {
	c.passing.Lock()
	defer c.passing.Unlock()
	if !c.leading {
		return
	}
	c.leading = false
	if err := TakeBack(ctx, c.Client, func(pod *v1.Pod) bool { return c.owns(releaseOf(pod)) && !c.isLost(pod) }); err != nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Released pods may be left behind", "remedy", "if no leader follows, run kubectl zone adopt --undo --all -A")
	}
}

// TakeBack returns each of the cluster's released pods for which wanted is true to its ReplicaSet. It needs no leader.
func TakeBack(ctx context.Context, client kubernetes.Interface, wanted func(*v1.Pod) bool) error {
	return retry.OnError(retry.DefaultRetry, worker.Outdated, func() error {
		pods, err := listPods(ctx, client, metav1.NamespaceAll, settings.Released)
		pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !counts(pod) || !cluster.Released(pod) || !wanted(pod) })
		errs := make([]error, len(pods))
		workqueue.ParallelizeUntil(ctx, parallelPatches, len(pods), func(i int) { errs[i] = patch(ctx, client, pods[i], takeBackPatch(pods[i])) })
		return cmp.Or(err, cmp.Or(errs...), ctx.Err())
	})
}
