package workloads

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Usable tells which nodes a pod could use if they were empty and in service.
type Usable struct {
	// Shape is a cache key: it is equal for two pods only if Admits accepts the same nodes.
	Shape  string
	Admits func(*v1.Node) bool
	// HasStorage tells on which nodes the pod's missing volumes can be provided right now. It is nil if none is missing.
	HasStorage func(*v1.Node) bool
}

func (c *Cache) allNodes() []*v1.Node { return c.layout.Get("", c.listNodes) }

// oneEach returns, for each zone and value of a split, one of the nodes that admits accepts.
func oneEach(nodes []*v1.Node, s *zones.Sharing, admits func(*v1.Node) bool) []*v1.Node {
	found := map[shares.Domain]*v1.Node{}
	for _, node := range nodes {
		if domain := (shares.Domain{Zone: s.Labels.Of(node), Value: s.DomainOf(node).Value}); found[domain] == nil && admits(node) {
			found[domain] = node
		}
	}
	return slices.Collect(maps.Values(found))
}

// SampleNodes returns one node for each zone and value of a split. The caller must not change the result.
func (c *Cache) SampleNodes(s *zones.Sharing) []*v1.Node {
	return c.layout.Get("samples\n"+s.Labels.String()+"\n"+s.SplitBy+"\n"+s.Values.String(), func() []*v1.Node {
		return oneEach(c.listNodes(), s, func(*v1.Node) bool { return true })
	})
}

// existing returns the domains that have a node in a zone that the pod is allowed. The caller may change the result.
func (c *Cache) existing(s *zones.Sharing) []shares.Domain {
	return domainsOf(s, slices.DeleteFunc(slices.Clone(c.SampleNodes(s)), func(node *v1.Node) bool { return !s.Allows(s.Labels.Of(node)) }))
}

func domainsOf(s *zones.Sharing, nodes []*v1.Node) []shares.Domain {
	domains := sets.New[shares.Domain]()
	for _, node := range nodes {
		domains.Insert(s.DomainOf(node))
	}
	return domains.UnsortedList()
}

// evenZones sorts the cluster's zones for a pod with an even spread.
type evenZones struct {
	// Sharing has the zones with a node that the pod could use.
	*zones.Sharing
	// unusable are the other zones that have nodes.
	unusable []string
	// withStorage are the zones that can provide the pod's new volumes. It is empty if the pod needs none, or no zone can.
	withStorage []string
}

// resolve gives an even spread its zones.
func (c *Cache) resolve(request Request) evenZones {
	s := request.Sharing
	if !s.Zones.Even {
		return evenZones{Sharing: s}
	}
	pod, byZone := request.Usable(), &zones.Sharing{Labels: s.Labels}
	admitted := c.layout.Get("usable\n"+s.Labels.String()+"\n"+pod.Shape, func() []*v1.Node { return oneEach(c.listNodes(), byZone, pod.Admits) })
	resolved := evenZones{Sharing: s.WithZones(s.Labels.Existing(admitted)...)}
	resolved.unusable = slices.DeleteFunc(s.Labels.Existing(c.SampleNodes(byZone)), resolved.Zones.Lists)
	if pod.HasStorage != nil {
		resolved.withStorage = s.Labels.Existing(oneEach(c.allNodes(), byZone, func(node *v1.Node) bool {
			return resolved.Zones.Lists(s.Labels.Of(node)) && pod.HasStorage(node) && pod.Admits(node)
		}))
	}
	return resolved
}

// Resolve returns the request's Sharing, in which an even spread has the zones that the pod could use, and not those where its workload merely runs.
func (c *Cache) Resolve(request Request) *zones.Sharing { return c.resolve(request).Sharing }

// of returns the Sharing with the unusable zones added in which the workload already runs pods. wc must count by zone.
func (z evenZones) of(wc *counts) *zones.Sharing {
	return z.WithZones(slices.DeleteFunc(slices.Clone(z.unusable), func(zone string) bool { return wc.running[zone] == 0 })...)
}

// nodeChanged handles a node event. before is nil for a new node, after for a deleted one.
func (c *Cache) nodeChanged(before, after *v1.Node) {
	sameLabels := before != nil && after != nil && maps.Equal(before.Labels, after.Labels)
	sameFit := sameLabels && cluster.SameFit(before, after) && outages.IsReady(before) == outages.IsReady(after)
	if sameFit && fields.SameNodeData(before, after) {
		return
	}
	c.layout.Clear()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !sameLabels && after != nil && c.bound[after.Name] > 0 {
		c.relabellings++
	}
	if !sameLabels && c.watcher != nil {
		c.watcher.NodesChanged()
	}
	// A new node requeues the pod through the queueing hints.
	if before == nil || sameFit {
		return
	}
	// A home may have lost its share, or another zone gained one. No filter has seen that zone's nodes, so no hint tells.
	var concerned []*v1.Pod
	for m, among := range c.holdingOut {
		if zone := among.labels.Of(before); zone == m.countedAs.domain.Zone || after != nil && !among.zones.Lists(zone) {
			concerned = append(concerned, m.pod)
		}
	}
	c.requeue(concerned)
}

// choice is the zones that had a share when a pod got its home.
type choice struct {
	labels zones.Labels
	zones  shares.Weights
}
