package groups

import (
	"context"
	"time"

	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// AwaitSync returns when every record is loaded, or ctx has ended.
func (s *Store) AwaitSync(ctx context.Context) { cache.WaitForCacheSync(ctx.Done(), s.synced...) }

// Peek is Find for a simulation. It takes the members from nodes, which may differ from the cluster's, and changes nothing.
func (s *Store) Peek(group zones.Group, labels zones.Labels, nodes []fwk.NodeInfo, now time.Time) Answer {
	var members Roster
	zoneOf := map[string]string{}
	for _, node := range nodes {
		for _, info := range node.GetPods() {
			if pod := info.GetPod(); pod.Namespace == group.Namespace && pod.Labels[group.Key] == group.Value {
				if _, member := MemberOf(pod, group.Key); member {
					members.Add(pod)
					zoneOf[node.Node().Name] = labels.Of(node.Node())
				}
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(ID{Group: group, ZoneLabel: labels[0]})
	if e == nil {
		e = &entry{pods: &family{}}
	}
	switch zone := members.Zone(e.recordedZone(), func(name string) string { return zoneOf[name] }); {
	case zone != "":
		return Answer{Zone: zone, Occupied: true}
	case e.record != nil && !e.expired(now):
		return Answer{Zone: e.record.Zone}
	case e.pods.pending[e.nominee] != nil:
		return Answer{Zone: e.nomineeZone, Nominee: e.nominee}
	}
	return Answer{}
}
