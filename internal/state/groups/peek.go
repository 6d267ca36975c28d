package groups

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// AwaitSync returns when every record is loaded, or ctx has ended.
func (s *Store) AwaitSync(ctx context.Context) { cache.WaitForCacheSync(ctx.Done(), s.synced...) }

// Peek is Find for a simulation. It takes the members from nodes, which may differ from the cluster's, and changes nothing.
func (s *Store) Peek(group zones.Group, labels zones.Labels, nodes []fwk.NodeInfo, now time.Time) Answer {
	var members MemberSet
	hosts := map[string]*v1.Node{}
	for _, node := range nodes {
		for _, info := range node.GetPods() {
			if pod := info.GetPod(); pod.Namespace == group.Namespace && pod.Labels[group.Key] == group.Value {
				if _, member := MemberOf(pod, group.Key); member {
					members.Add(pod)
					hosts[node.Node().Name] = node.Node()
				}
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(ID{Group: group, ZoneLabel: labels[0]})
	if e == nil {
		e = &entry{labels: labels, pods: &podSet{}}
	}
	for _, pod := range e.pods.pending {
		if _, placed := members.bound[pod.UID]; !placed {
			members.Add(pod) // A pending member's volume may keep the group in its zone.
		}
	}
	w := s.surroundings(e)
	w.Node = func(name string) *v1.Node { return hosts[name] }
	var answer Answer
	switch zone := members.zone(e.record, w); {
	case zone != "":
		answer = Answer{Zone: zone, Occupied: true}
	case e.record != nil && !e.expired(now):
		answer = Answer{Zone: e.record.Zone}
	case e.pods.pending[e.nominee] != nil:
		answer = Answer{Zone: e.nomineeZone, Nominee: e.nominee}
	}
	return s.inOutage(e, &members, answer, w)
}
