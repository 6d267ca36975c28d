package workloads

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Reserve counts a pod on the node that it was given after Home. It returns the annotations that must go on its Binding.
func (c *Cache) Reserve(pod *v1.Pod, node *v1.Node) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, m := c.find(pod)
	if m == nil || m.pod.Spec.NodeName != "" || w.counts == nil {
		return nil
	}
	if m.assumption == nil { // Since Home, an event with the gate's write has cleared the assumption.
		m.assumption = &assumption{home: m.countedAs.domain}
	}
	m.assumption.node = node.Name
	delete(c.holdingOut, m)
	w.changed = c.clock.Now()
	return w.assign(m, w.counts.sharing.DomainOf(node))
}

// Unreserve counts the pod at its home again.
func (c *Cache) Unreserve(pod *v1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w, m := c.find(pod); m != nil && m.assumption != nil {
		m.assumption.node, m.assumption.cost = "", 0
		c.recount(w, m)
		c.changed(w, pod)
	}
}

// HomeWithCost is Home for the gate. It also returns the annotations of the pod's deletion cost. The cache keeps
// that cost for the pod until it is written or the pod is gone.
func (c *Cache) HomeWithCost(ctx context.Context, request Request) (Answer, map[string]string) {
	q := c.newQuery(request)
	c.mu.Lock()
	defer c.mu.Unlock()
	w, m := c.awaitEvent(ctx, request.Pod)
	if m == nil || m.pod.Spec.NodeName != "" || hasRecord(m.pod) { // The caller has an old version of the pod, on which its write will fail.
		return Answer{Share: zones.Share{Sharing: q.Sharing}}, nil
	}
	answer := q.answerFor(w, m)
	delete(c.holdingOut, m) // A home that the gate writes is final, so a requeue could not change it.
	return answer, w.assign(m, answer.Home)
}

func hasRecord(pod *v1.Pod) bool {
	_, resolved := shares.RecordOf(pod)
	return resolved
}

// assign counts a member in a domain, and returns the annotations of its deletion cost, if it gets one.
func (w *workload) assign(m *member, domain shares.Domain) map[string]string {
	if !cluster.OfReplicaSet(m.pod) || shares.CostOf(m.pod).By == shares.Author {
		w.setEntry(m, entry{counted: true, domain: domain})
		return nil
	}
	if !m.countedAs.ordered || m.countedAs.domain != domain {
		w.setEntry(m, entry{counted: true, domain: domain})
		m.countedAs.ordered, m.countedAs.cost = true, w.counts.order.Insert(domain)
	}
	m.assumption.cost = m.countedAs.cost
	return shares.CostAnnotations(m.assumption.cost)
}
