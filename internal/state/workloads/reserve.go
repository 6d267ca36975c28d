package workloads

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// Reserve counts a pod on the node that it was given after Home. It returns the annotations that must go on its Binding.
func (l *Cache) Reserve(pod *v1.Pod, node *v1.Node) map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	w, m := l.find(pod)
	if m == nil || m.pod.Spec.NodeName != "" || w.books == nil {
		return nil
	}
	if m.promise == nil { // The gate's write has reached the cache only now.
		m.promise = &promise{home: m.posted.domain}
	}
	m.promise.node = node.Name
	delete(l.holders, m)
	w.changed = l.clock.Now()
	return w.seat(m, w.books.sharing.DomainOf(node))
}

// Unreserve counts the pod at its home again.
func (l *Cache) Unreserve(pod *v1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w, m := l.find(pod); m != nil && m.promise != nil {
		m.promise.node, m.promise.cost = "", 0
		l.recount(w, m)
		l.changed(w, pod)
	}
}

// HomeWithCost is Home for the gate. It also returns the annotations of the pod's cost, which stays
// the pod's until it is written or the pod has gone.
func (l *Cache) HomeWithCost(ctx context.Context, request Request) (Answer, map[string]string) {
	q := l.inquire(request, l.layout)
	w, m := l.lockAt(ctx, request.Pod)
	defer l.mu.Unlock()
	if m != nil {
		if _, resolved := shares.RecordOf(m.pod); resolved { // The caller has an old version, on which its write will fail.
			m = nil
		}
	}
	answer := q.answerFor(w, m)
	if m == nil || m.promise == nil {
		return answer, nil
	}
	delete(l.holders, m) // What the gate writes is final.
	return answer, w.seat(m, answer.Home)
}

// seat counts a member in a domain, and gives it its place in the order.
func (w *workload) seat(m *member, domain shares.Domain) map[string]string {
	if !OfReplicaSet(m.pod) || shares.CostOf(m.pod).By == shares.Author {
		w.post(m, entry{counted: true, domain: domain})
		return nil
	}
	if !m.posted.ordered || m.posted.domain != domain {
		w.post(m, entry{counted: true, domain: domain})
		m.posted.ordered, m.posted.cost = true, w.books.order.Insert(domain)
	}
	m.promise.cost = m.posted.cost
	return shares.CostAnnotations(m.promise.cost)
}
