package rebalance

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// status is where a workload's pods are, and where they belong. It is computed from the caches alone.
type status struct {
	// Workload's Pods[i] is members[i].
	away.Workload
	members []member
	// away has the indexes of the members that are away, the next to move first.
	away []int

	profile   *config.Profile
	namespace *v1.Namespace
	service   zones.Service
	// sharing is nil for a workload that has no shares.
	sharing *zones.Sharing
	// groups has the index of one member of each group that has a pod with return-after.
	groups map[zones.Group]int
}

type member struct {
	pod   *v1.Pod
	rules *zones.Rules
	// home is its home zone or "", and homeFrom the setting that names it.
	home     string
	homeFrom settings.Value
}

func (m member) returns() bool { return m.rules != nil && m.rules.ReturnAfter != zones.Never }

// status computes a workload's status. It omits a pod whose node is not cached, so the workload then seems to lack a replica.
func (c *Controller) status(ctx context.Context, key workloads.Key) *status {
	s, pods := &status{}, c.tracker.podsOf(key)
	if len(pods) == 0 {
		return s
	}
	// The youngest pod's settings apply to the whole workload, as they do for deletion costs.
	newest := slices.MaxFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var err error
	s.profile = c.Config.ProfileFor(newest.Spec.SchedulerName)
	if s.namespace, err = c.namespaces.Get(key.Namespace); err != nil || s.profile.Zones == nil {
		return s
	}
	policy := s.profile.Zones
	s.service = c.Placement.Outages.Service(policy.Labels)
	if rules, err := policy.Rules(newest, s.namespace); err == nil && rules.Sharing != nil {
		s.sharing = c.Placement.Workloads.Resolve(c.Placement.ShareRequest(ctx, s.profile.Name, newest, rules.Sharing)).Including(c.zonesOf(pods, policy.Labels)...)
		if s.Shares = s.sharing.Shares; !s.sharing.Strict(false) {
			s.Shares = s.sharing.Serving(s.service)
		}
	}
	for _, pod := range pods {
		node, err := c.nodes.Get(pod.Spec.NodeName)
		if err != nil {
			continue
		}
		m, counted := member{pod: pod}, away.Of(pod)
		counted.Zone, counted.Domain = s.locate(node)
		if m.rules, err = policy.Rules(pod, s.namespace); err == nil {
			m.home, m.homeFrom = c.homeOf(s, m.rules)
			counted.Home = m.home
		}
		if m.returns() && m.rules.Group != nil {
			if s.groups == nil {
				s.groups = map[zones.Group]int{}
			}
			s.groups[*m.rules.Group] = len(s.members)
		}
		counted.Fixed = !m.returns() || away.Stays(pod, len(pods)) != "" || s.service.Out(counted.Zone) || s.service.Out(counted.Home)
		s.members, s.Pods = append(s.members, m), append(s.Pods, counted)
	}
	if s.Count() > 0 {
		c.fixByVolumes(s)
		s.away = s.Away()
	}
	return s
}

func (c *Controller) zonesOf(pods []*v1.Pod, labels zones.Labels) (names []string) {
	for _, pod := range pods {
		if node, err := c.nodes.Get(pod.Spec.NodeName); err == nil {
			names = append(names, labels.Of(node))
		}
	}
	return names
}

// locate returns where a pod on node counts.
func (s *status) locate(node *v1.Node) (zone string, domain shares.Domain) {
	if s.sharing != nil {
		domain = s.sharing.DomainOf(node)
	}
	return s.profile.Zones.Labels.Of(node), domain
}

// homeOf returns "" for a pod that has no home zone.
func (c *Controller) homeOf(s *status, rules *zones.Rules) (string, settings.Value) {
	groupZone := ""
	if rules.Group != nil {
		groupZone = c.Placement.GroupHome(s.profile.Name, *rules.Group)
	}
	return rules.Belongs(groupZone, c.Clock.Now())
}

// groupMoved reports whether a group's home has changed. No pod event signals that, so each pass asks.
func (c *Controller) groupMoved(s *status) bool {
	for _, i := range s.groups {
		if home, _ := c.homeOf(s, s.members[i].rules); home != s.Pods[i].Home {
			return true
		}
	}
	return false
}

// fixByVolumes marks as Fixed the pods whose volumes cannot follow them, so that others are chosen. It samples one node
// for each place. That estimate only picks the pod: the volume filters still run in the simulation before any eviction.
func (c *Controller) fixByVolumes(s *status) {
	var samples map[place]*v1.Node
	for i, m := range s.members {
		pod := &s.Pods[i]
		if pod.Fixed || !slices.ContainsFunc(m.pod.Spec.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil }) {
			continue
		}
		if samples == nil {
			samples = map[place]*v1.Node{}
			nodes, _ := c.nodes.List(labels.Everything()) // Listing a cache cannot fail.
			for _, node := range nodes {
				zone, domain := s.locate(node)
				samples[place{zone, domain}] = node
			}
		}
		volumes := c.volumes.Of(m.pod)
		pod.Fixed = true
		for at, node := range samples {
			if (pod.OutsideHome() || at.domain != pod.Domain) && (pod.Home == "" || pod.Home == at.zone) && volumes.Reach(node) {
				pod.Fixed = false
			}
		}
	}
}

// place is where a pod is or belongs. zone is "" where only the domain matters.
type place struct {
	zone   string
	domain shares.Domain
}

// String returns the place's key in a stored record, so its format must not change.
func (p place) String() string { return p.zone + "/" + p.domain.Zone + "/" + p.domain.Value }

// atHome counts the pods that are not away, by place.
func (s *status) atHome() map[string]int {
	counts, away := map[string]int{}, sets.New(s.away...)
	for i, pod := range s.Pods {
		if !away.Has(i) {
			counts[place{pod.Home, pod.Domain}.String()]++
		}
	}
	return counts
}

// movable lists the pods that are away and may be evicted.
func (s *status) movable() []int {
	return slices.DeleteFunc(slices.Clone(s.away), func(i int) bool { return s.Pods[i].Fixed })
}

// candidates returns the movable pods that are away, or share a domain with a surplus pod. Which pod of a domain
// counts as away changes with deletion costs, and that must not restart the wait for return-after.
func (s *status) candidates() sets.Set[types.UID] {
	domains, candidates := sets.New[shares.Domain](), sets.New[types.UID]()
	for _, i := range s.away {
		if !s.Pods[i].OutsideHome() {
			domains.Insert(s.Pods[i].Domain)
		}
	}
	for i, pod := range s.Pods {
		if !pod.Fixed && (pod.OutsideHome() || domains.Has(pod.Domain)) {
			candidates.Insert(s.members[i].pod.UID)
		}
	}
	return candidates
}

func (s *status) has(pod types.UID) bool {
	return slices.ContainsFunc(s.members, func(m member) bool { return m.pod.UID == pod })
}

// returnAfter is the shortest of the pods' settings, or 0 if none has one.
func (s *status) returnAfter() time.Duration {
	shortest := zones.Never
	for _, m := range s.members {
		if m.returns() {
			shortest = min(shortest, m.rules.ReturnAfter)
		}
	}
	if shortest == zones.Never {
		return 0
	}
	return shortest
}
