package workloads

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// maxOvertaken is how far a pod can be ahead of lower ordinals: a StatefulSet creates at most 500 at once.
const maxOvertaken = 512

// takeOrdinalHome returns the home reserved for a StatefulSet's pod. If there is none, it reserves homes for the lower ordinals
// and returns nil. A StatefulSet scales down from the highest, so homes must be given in ordinal order, whichever pod comes first.
func (q *query) takeOrdinalHome(w *workload, owner *cluster.Workload, ties shares.TieBreak) *shares.Domain {
	ordinal, numbered := zones.Ordinal(q.Pod)
	set, known := owner.Object.(*appsv1.StatefulSet)
	if !numbered || !known || set.UID != w.key.UID {
		return nil
	}
	wc := w.counts
	if reserved, found := wc.reserved[ordinal]; found {
		wc.release(ordinal)
		return &reserved
	}
	first := uint64(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	end := first + uint64(owner.Replicas)
	if ordinal < end { // Otherwise the informer has not seen a scale-up yet.
		for other := range wc.reserved {
			if other < first || other >= end {
				wc.release(other)
			}
		}
	}
	for lower := max(first, ordinal-min(ordinal, maxOvertaken)); lower < ordinal; lower++ {
		name := set.Name + "-" + strconv.FormatUint(lower, 10)
		if _, reserved := wc.reserved[lower]; reserved || q.isCounted(w, name) {
			continue
		}
		home := q.due.Home(&wc.tally, q.domainsWithin(q.state.Storage.OfSibling(q.Pod, name)), nil, ties)
		wc.reserved[lower] = home
		wc.tally.Add(home, 1)
	}
	return nil
}

func (q *query) isCounted(w *workload, name string) bool {
	pod, err := q.state.Pods.Pods(w.key.Namespace).Get(name)
	return err == nil && w.members[pod.UID] != nil && w.members[pod.UID].countedAs.counted
}

// releaseOrdinal drops the home reserved for the pod's ordinal, now that the pod itself is counted.
func (w *workload) releaseOrdinal(pod *v1.Pod) {
	if w.counts != nil && len(w.counts.reserved) > 0 {
		if ordinal, numbered := zones.Ordinal(pod); numbered {
			w.counts.release(ordinal)
		}
	}
}

func (wc *counts) release(ordinal uint64) {
	if home, reserved := wc.reserved[ordinal]; reserved {
		wc.tally.Add(home, -1)
		delete(wc.reserved, ordinal)
	}
}
