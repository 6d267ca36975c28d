package rebalance

import (
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// A changed workload is refreshed after one of these delays, so that a burst of events costs one refresh.
const (
	soon = 500 * time.Millisecond
	// later is for workloads that only count towards a gauge, and for events that affect many workloads.
	later = 5 * time.Second
)

// tracker collects informer events for the loop: each workload's pods, and what has changed.
type tracker struct {
	clock  clock.PassiveClock
	serves func(schedulerName string) bool
	// notify signals the loop that something is due sooner than it knows.
	notify chan struct{}

	mu   sync.Mutex
	pods map[workloads.Key]map[types.UID]*v1.Pod
	due  map[workloads.Key]time.Time
	// even are the workloads whose shares depend on which nodes there are.
	even sets.Set[workloads.Key]
	// relabelled are the nodes whose pods may count somewhere else now.
	relabelled sets.Set[string]
	// allDue is when to refresh every workload, and nodesDue those that node changes affect. Zero means not due.
	allDue, nodesDue time.Time
	// changes counts the events that can make or take room.
	changes uint64
	// budgets are the namespaces in which a PodDisruptionBudget has begun to allow an eviction.
	budgets sets.Set[string]
}

func newTracker(clock clock.PassiveClock, serves func(string) bool) *tracker {
	return &tracker{
		clock: clock, serves: serves, notify: make(chan struct{}, 1),
		pods: map[workloads.Key]map[types.UID]*v1.Pod{}, due: map[workloads.Key]time.Time{}, even: sets.New[workloads.Key](),
		relabelled: sets.New[string](), budgets: sets.New[string](),
	}
}

func asksToReturn(pod *v1.Pod) bool { return pod.Annotations[settings.ReturnAfter.Key()] != "" }

// keyOf returns a pod's workload, or false for a pod that rebalancing ignores. A pod with no controller is a workload of its own.
func (r *tracker) keyOf(pod *v1.Pod) (workloads.Key, bool) {
	if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil || podutil.IsPodTerminal(pod) || settings.OfDaemonSet(pod) {
		return workloads.Key{}, false
	}
	// Another scheduler's pod may have come through the gate without a record, so it is also tracked if it has return-after.
	if _, gated := pod.Annotations[settings.Home]; !gated && !r.serves(pod.Spec.SchedulerName) && !asksToReturn(pod) {
		return workloads.Key{}, false
	}
	if key, owned := workloads.KeyOf(pod); owned {
		return key, true
	}
	return workloads.Key{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, true
}

// podChanged follows the pod informer. before is nil for a new pod, after for a deleted one.
func (r *tracker) podChanged(before, after *v1.Pod) {
	was, left := r.keyOf(before)
	is, counts := r.keyOf(after)
	stays := left && counts && was == is && before.UID == after.UID
	r.mu.Lock()
	defer r.mu.Unlock()
	if before == nil || after == nil || before.Spec.NodeName != after.Spec.NodeName {
		r.changes++
	}
	if left && !stays {
		if delete(r.pods[was], before.UID); len(r.pods[was]) == 0 {
			delete(r.pods, was)
		}
		r.mark(was, delayFor(before))
	}
	if !counts {
		return
	}
	if r.pods[is] == nil {
		r.pods[is] = map[types.UID]*v1.Pod{}
	}
	r.pods[is][after.UID] = after
	if !stays || asksToReturn(after) && isReady(before) != isReady(after) || !maps.Equal(before.Annotations, after.Annotations) || !maps.Equal(before.Labels, after.Labels) {
		r.mark(is, delayFor(after))
	}
}

func delayFor(pod *v1.Pod) time.Duration {
	if asksToReturn(pod) {
		return soon
	}
	return later
}

// isReady assumes that a pod without return-after is ready, since the cache drops such a pod's Ready condition.
func isReady(pod *v1.Pod) bool { return !asksToReturn(pod) || podutil.IsPodReady(pod) }

func (r *tracker) mark(key workloads.Key, delay time.Duration) {
	due := r.due[key]
	if r.advance(&due, delay) {
		r.due[key] = due
	}
}

func (r *tracker) advance(due *time.Time, delay time.Duration) bool {
	at := r.clock.Now().Add(delay)
	if !due.IsZero() && !at.Before(*due) {
		return false
	}
	*due = at
	select {
	case r.notify <- struct{}{}:
	default:
	}
	return true
}

func sameForScheduling(a, b *v1.Node) bool {
	return a.Spec.Unschedulable == b.Spec.Unschedulable && maps.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(a, b v1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }) &&
		maps.EqualFunc(a.Status.Allocatable, b.Status.Allocatable, resource.Quantity.Equal)
}

// nodeChanged follows the node informer. before is nil for a new node, after for a deleted one.
func (r *tracker) nodeChanged(before, after *v1.Node) {
	if before != nil && after != nil && sameForScheduling(before, after) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changes++; after != nil && (before == nil || !maps.Equal(before.Labels, after.Labels)) {
		r.relabelled.Insert(after.Name)
	}
	r.advance(&r.nodesDue, later)
}

func (r *tracker) serviceChanged() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
	r.advance(&r.allDue, 0)
}

func (r *tracker) namespaceChanged(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.pods {
		if key.Namespace == namespace {
			r.mark(key, soon)
		}
	}
}

func (r *tracker) budgetAllows(namespace string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.budgets.Insert(namespace)
}

func (r *tracker) setEven(key workloads.Key, even bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.even.Delete(key); even {
		r.even.Insert(key)
	}
}

type updates struct {
	due     []workloads.Key
	budgets sets.Set[string]
	changes uint64
	// next is when more is due, or zero.
	next time.Time
}

func (r *tracker) take(now time.Time) updates {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := updates{budgets: r.budgets, changes: r.changes}
	r.budgets = sets.New[string]()
	isDue := func(at time.Time) bool {
		if at.After(now) {
			n.next = earliest(n.next, at)
		}
		return !at.IsZero() && !at.After(now)
	}
	if isDue(r.allDue) {
		for key := range r.pods {
			r.due[key] = now
		}
		r.allDue = time.Time{}
	}
	if isDue(r.nodesDue) {
		for key, pods := range r.pods {
			if r.even.Has(key) || r.anyOnRelabelled(pods) {
				r.due[key] = now
			}
		}
		r.nodesDue, r.relabelled = time.Time{}, sets.New[string]()
	}
	for key, at := range r.due {
		if isDue(at) {
			n.due = append(n.due, key)
			delete(r.due, key)
		}
	}
	return n
}

func (r *tracker) anyOnRelabelled(pods map[types.UID]*v1.Pod) bool {
	for _, pod := range pods {
		if r.relabelled.Has(pod.Spec.NodeName) {
			return true
		}
	}
	return false
}

// earliest returns the earlier time, where the zero time means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (r *tracker) podsOf(key workloads.Key) []*v1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.pods[key]))
}
