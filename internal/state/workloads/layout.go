package workloads

import (
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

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

// maxRemembered bounds each of a layout's maps, since their keys come from users' settings.
const maxRemembered = 256

// layout caches which zones and domains have nodes, until a node changes.
type layout struct {
	list func() []*v1.Node

	mu      sync.Mutex
	nodes   []*v1.Node
	domains map[string][]shares.Domain
	zones   map[string][]string
}

func newLayout(list func() []*v1.Node) *layout {
	return &layout{list: list, domains: map[string][]shares.Domain{}, zones: map[string][]string{}}
}

func (l *layout) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = nil
	clear(l.domains)
	clear(l.zones)
}

func (l *layout) all() []*v1.Node {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listed()
}

func (l *layout) listed() []*v1.Node {
	if l.nodes == nil {
		l.nodes = l.list()
	}
	return l.nodes
}

func remember[T any](l *layout, memory map[string]T, key string, find func(nodes []*v1.Node) T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, known := memory[key]
	if !known {
		if len(memory) >= maxRemembered {
			clear(memory)
		}
		found = find(l.listed())
		memory[key] = found
	}
	return found
}

// existing returns the domains that have a node in a zone that the pod is allowed. The caller may change the result.
func (l *layout) existing(s *zones.Sharing) []shares.Domain {
	domains := remember(l, l.domains, s.Labels.String()+"\n"+s.SplitBy+"\n"+s.Values.String(), func(nodes []*v1.Node) []shares.Domain {
		byZone := *s
		byZone.Zones = shares.Weights{Even: true}
		return domainsOf(&byZone, nodes)
	})
	distinct := make(sets.Set[shares.Domain], len(domains))
	for _, domain := range domains {
		if s.Allows(domain.Zone) {
			distinct.Insert(s.Domain(domain.Zone, domain.Value))
		}
	}
	return distinct.UnsortedList()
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
func (l *layout) resolve(s *zones.Sharing, usable func() Usable) evenZones {
	if !s.Zones.Even {
		return evenZones{Sharing: s}
	}
	pod, labels := usable(), s.Labels.String()
	zonesWith := func(admits func(*v1.Node) bool) func([]*v1.Node) []string {
		return func(nodes []*v1.Node) []string {
			found := sets.New[string]()
			for _, node := range nodes {
				if zone := s.Labels.Of(node); zone != "" && !found.Has(zone) && admits(node) {
					found.Insert(zone)
				}
			}
			return sets.List(found)
		}
	}
	admitted := remember(l, l.zones, labels+"\n"+pod.Shape, zonesWith(pod.Admits))
	resolved := evenZones{Sharing: s.Including(admitted...)}
	resolved.unusable = slices.DeleteFunc(slices.Clone(remember(l, l.zones, labels, s.Labels.Existing)), resolved.Zones.Lists)
	if pod.HasStorage != nil {
		resolved.withStorage = zonesWith(func(node *v1.Node) bool {
			return resolved.Zones.Lists(s.Labels.Of(node)) && pod.HasStorage(node) && pod.Admits(node)
		})(l.all())
	}
	return resolved
}

// of returns the Sharing with the unusable zones added in which the workload already runs pods. wc must count by zone.
func (z evenZones) of(wc *counts) *zones.Sharing {
	return z.Including(slices.DeleteFunc(slices.Clone(z.unusable), func(zone string) bool { return wc.running[zone] == 0 })...)
}

func (c *Cache) listNodes() []*v1.Node {
	nodes, _ := c.nodes.List(labels.Everything()) // Listing a cache cannot fail.
	return nodes
}

func (c *Cache) node(name string) *v1.Node {
	node, _ := c.nodes.Get(name)
	return node
}

// nodeChanged handles a node event. before is nil for a new node, after for a deleted one.
func (c *Cache) nodeChanged(before, after *v1.Node) {
	both := before != nil && after != nil
	sameLabels := both && maps.Equal(before.Labels, after.Labels)
	sameFit := sameLabels && outages.IsReady(before) == outages.IsReady(after) &&
		maps.EqualFunc(before.Status.Allocatable, after.Status.Allocatable, resource.Quantity.Equal) &&
		slices.EqualFunc(before.Spec.Taints, after.Spec.Taints, func(a, b v1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value })
	if sameFit && fields.SameFacts(before, after) {
		return
	}
	c.layout.forget()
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
