package cluster

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Leases lists the records of a namespace's groups, or of all groups.
func (c *Cluster) Leases(ctx context.Context, namespace string) ([]*coordinationv1.Lease, error) {
	selector := groups.NamespaceLabel
	if namespace != metav1.NamespaceAll {
		selector += "=" + namespace
	}
	leases, err := list[*coordinationv1.Lease](ctx, c.Client.CoordinationV1().Leases(c.RecordNamespace).List, metav1.ListOptions{LabelSelector: selector})
	return leases, Denied(err, "list leases in "+Scope(c.RecordNamespace))
}

// Members returns the pods that are in group.
func Members(group zones.Group, pods []*v1.Pod) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool {
		value, member := groups.MemberOf(pod, group.Key)
		return !member || value != group.Value || pod.Namespace != group.Namespace
	})
}

// GroupZone answers as the scheduler does when no bind is under way. record may be nil.
func GroupZone(record *groups.Record, members []*v1.Pod, nodes []*v1.Node, labels zones.Labels, now time.Time) groups.Answer {
	var roster groups.Roster
	for _, pod := range members {
		roster.Add(pod)
	}
	byName := map[string]*v1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	if record != nil && record.Expired(now) {
		record = nil
	}
	return groups.Locate(&roster, record, groups.Surroundings{Labels: labels, Node: func(name string) *v1.Node { return byName[name] }})
}
