package workloads

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// Watcher hears of changes that may spoil a workload's order. It is called under the cache's lock.
type Watcher interface {
	PodChanged(key Key, pod *v1.Pod)
	NodesChanged()
}

// Watch sets the one watcher.
func (l *Cache) Watch(watcher Watcher) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watcher = watcher
}

// Keys lists the workloads for which keep is true. It is told whether one has had a pod with a share.
func (l *Cache) Keys(keep func(key Key, shared bool) bool) (keys []Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, w := range l.workloads {
		if keep(key, w.books != nil) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Changed returns when one of a workload's pods last came, went, was bound or was annotated.
func (l *Cache) Changed(key Key) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.workloads[key]; w != nil {
		return w.changed
	}
	return time.Time{}
}

// Newest returns the youngest of a workload's pods for which ours is true, or nil. Its settings speak for the workload.
func (l *Cache) Newest(key Key, ours func(*v1.Pod) bool) (newest *v1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.workloads[key]; w != nil {
		for _, m := range w.members {
			younger := newest == nil || newest.CreationTimestamp.Before(&m.pod.CreationTimestamp) ||
				newest.CreationTimestamp.Equal(&m.pod.CreationTimestamp) && newest.Name < m.pod.Name
			if younger && ours(m.pod) {
				newest = m.pod
			}
		}
	}
	return newest
}

// Review is a copy of what the cache knows of one workload.
type Review struct {
	// Size counts all of its pods, and Beyond those that are beyond their share.
	Size   int
	Beyond int64
	// Shares, Seed and Order are what shares.Mend takes. Pods[i] is the pod behind Order[i], or nil while its cost is on its way.
	Shares shares.Shares
	Seed   string
	Order  []shares.Pod
	Pods   []*v1.Pod
}

// Review looks at the workload of a pod that Newest returned.
func (l *Cache) Review(request Request) (r Review) {
	resolved := l.layout.resolve(request.Sharing, request.Usable)
	var tally shares.Tally
	occupied := sets.New[string]()
	l.mu.Lock()
	sharing := resolved.Sharing
	if w, _ := l.find(request.Pod); w != nil {
		sharing = resolved.of(l.openByZone(w, sharing))
		l.open(w, sharing)
		r.Size, r.Seed = len(w.members), w.seed()
		for _, m := range w.members {
			if !m.posted.counted {
				continue
			}
			tally.Add(m.posted.domain, 1)
			pod, cost := m.pod, shares.CostOf(m.pod)
			if m.posted.ordered && m.posted.cost != cost.Value {
				pod, cost = nil, shares.Cost{Value: m.posted.cost, By: shares.Scheduler}
			} else if pod.Spec.NodeName == "" && !m.posted.ordered {
				continue
			}
			r.Order, r.Pods = append(r.Order, shares.Pod{Domain: m.posted.domain, Cost: cost}), append(r.Pods, pod)
			if zone := m.posted.domain.Zone; zone != "" && sharing.Allows(zone) {
				occupied.Insert(zone)
			}
		}
	}
	l.mu.Unlock()
	// An order can only choose among the zones that have pods, whether or not they could take another.
	r.Shares = shares.Shares{Zones: request.Sharing.Zones.Over(sets.List(occupied)), Values: sharing.Values}
	r.Beyond = sharing.Beyond(&tally)
	return r
}
