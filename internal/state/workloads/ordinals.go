package workloads

import (
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// maxOvertaken is how far a pod can be ahead of lower ordinals: a StatefulSet creates at most 500 at once.
const maxOvertaken = 512

// claimOrdinal returns the home that was held for a StatefulSet's pod, or nil. Otherwise it holds homes for the lower
// ordinals that have none. A StatefulSet scales down from the highest, so homes must be given in that order, whichever pod comes first.
func (q *inquiry) claimOrdinal(w *workload, ties shares.Ties) *shares.Domain {
	ordinal, numbered := zones.Ordinal(q.pod)
	set, err := q.statefulSets.StatefulSets(w.key.Namespace).Get(w.key.Name)
	if !numbered || err != nil || set.UID != w.key.UID {
		return nil
	}
	b := w.books
	if held, found := b.held[ordinal]; found {
		w.releaseOrdinal(q.pod)
		return &held
	}
	var first uint64
	if set.Spec.Ordinals != nil {
		first = uint64(set.Spec.Ordinals.Start)
	}
	end := first + uint64(ptr.Deref(set.Spec.Replicas, 1))
	if ordinal < end { // Else the cache is behind on a scale-up.
		for other := range b.held {
			if other < first || other >= end {
				b.release(other)
			}
		}
	}
	for lower := max(first, ordinal-min(ordinal, maxOvertaken)); lower < ordinal; lower++ {
		name := set.Name + "-" + strconv.FormatUint(lower, 10)
		if _, held := b.held[lower]; held || q.isCounted(w, name) {
			continue
		}
		home := q.due.Home(&b.tally, q.domainsWithin(q.claims.OfSibling(q.pod, name)), nil, ties)
		if b.held == nil {
			b.held = map[uint64]shares.Domain{}
		}
		b.held[lower] = home
		b.tally.Add(home, 1)
	}
	return nil
}

func (q *inquiry) isCounted(w *workload, name string) bool {
	pod, err := q.pods.Pods(w.key.Namespace).Get(name)
	return err == nil && w.members[pod.UID] != nil && w.members[pod.UID].posted.counted
}

// releaseOrdinal follows a pod that now counts by itself.
func (w *workload) releaseOrdinal(pod *v1.Pod) {
	if w.books != nil && len(w.books.held) > 0 {
		if ordinal, numbered := zones.Ordinal(pod); numbered {
			w.books.release(ordinal)
		}
	}
}

func (b *books) release(ordinal uint64) {
	if home, held := b.held[ordinal]; held {
		b.tally.Add(home, -1)
		delete(b.held, ordinal)
	}
}
