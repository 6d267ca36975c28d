// Package capacity implements kubectl zone zones: it adds up the nodes and pods of each zone.
package capacity

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Report is the cluster by zone.
type Report struct {
	Config string `json:"configSource"`
	// Namespace is the one whose pods are counted, or "" for all.
	Namespace string `json:"namespace,omitempty"`
	// Zones is sorted by name. The nodes without a zone come last, under the name "".
	Zones            []*Zone  `json:"zones"`
	NodesWithoutZone []string `json:"nodesWithoutZone,omitempty"`
	Gaps             []Gap    `json:"missingFields,omitempty"`
	Notes            []string `json:"notes,omitempty"`

	now time.Time
}

// Zone is one zone's nodes.
type Zone struct {
	Name  string `json:"name"`
	Nodes int    `json:"nodes"`
	// Open counts the nodes that are ready and not cordoned.
	Open int `json:"openNodes"`
	// State is "" for the nodes that have no zone. Down may also be set for a zone that is closed.
	State reader.ZoneState `json:"state,omitempty"`
	Down  bool             `json:"down,omitempty"`
	// NodesCounted leaves out nodes that have never been ready or are being removed. NodesOut of them are cordoned or not ready.
	NodesCounted int `json:"nodesCounted"`
	NodesOut     int `json:"nodesOut"`
	// ClosedUntil is zero for a closing that lasts until the zone is opened.
	ClosedSince time.Time `json:"closedSince,omitzero"`
	ClosedUntil time.Time `json:"closedUntil,omitzero"`
	// Usage is nil if the user may not list the pods.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is measured by the pods' requests, as the scheduler does.
type Usage struct {
	MilliCPU    Amount `json:"milliCPU"`
	MemoryBytes Amount `json:"memoryBytes"`
	Pods        int    `json:"pods"`
	OurPods     int    `json:"zoneSchedulerPods"`
}

// Amount is one resource. Free is what is left on the open nodes. It is nil if the user may not list the pods of every namespace.
type Amount struct {
	Allocatable int64  `json:"allocatable"`
	Used        int64  `json:"used"`
	Free        *int64 `json:"free,omitempty"`
}

// Gap lists the nodes that have no value for a field, which is a node's value that the profile offers to pods.
type Gap struct {
	Key     string   `json:"key"`
	Default *string  `json:"default,omitempty"`
	Nodes   []string `json:"nodes"`
}

// Survey adds up each zone, with the pods of a namespace, or of all for "". It uses the named profile's zone labels and fields, or the first's.
func Survey(ctx context.Context, c *reader.Cluster, s *setup.Setup, profileName, namespace string, now time.Time) (*Report, error) {
	nodes, err := c.Nodes()
	if err != nil {
		return nil, err
	}
	allErr := reader.Pods.List(ctx, c, metav1.NamespaceAll)
	ownErr := reader.Pods.List(ctx, c, namespace)
	podsErr := c.Tolerate("Usage is not shown", ownErr)
	if ownErr == nil {
		podsErr = c.Tolerate("Free room is not shown", allErr)
	}
	closings, err := c.Closings(ctx)
	c.Notes = append(c.Notes, closings.Problems...)
	if err := cmp.Or(podsErr, c.Tolerate("Closed zones are not shown", err)); err != nil {
		return nil, err
	}
	report, profile := &Report{Config: s.Source, Namespace: namespace, Zones: []*Zone{}, Notes: c.Notes, now: now}, s.ProfileFor(profileName)
	labels, onNode := setup.ZoneLabels(profile), map[string][]*v1.Pod{}
	for _, pod := range c.State.PodsIn(metav1.NamespaceAll) {
		onNode[pod.Spec.NodeName] = append(onNode[pod.Spec.NodeName], pod)
	}
	state, inZone := closings.Assess(nodes, labels, now), map[string][]*v1.Node{}
	for _, name := range slices.Concat(state.ClosedZones(), state.DownZones()) {
		inZone[name] = nil
	}
	for _, node := range nodes {
		if inZone[labels.Of(node)] = append(inZone[labels.Of(node)], node); labels.Of(node) == "" {
			report.NodesWithoutZone = append(report.NodesWithoutZone, node.Name)
		}
	}
	names := slices.Sorted(maps.Keys(inZone))
	if len(report.NodesWithoutZone) > 0 {
		names = append(names[1:], "")
	}
	for _, name := range names {
		zone := &Zone{Name: name, Nodes: len(inZone[name]), Usage: &Usage{MilliCPU: Amount{Free: new(int64)}, MemoryBytes: Amount{Free: new(int64)}}}
		for _, node := range inZone[name] {
			zone.add(node, onNode[node.Name], namespace, s)
		}
		if ownErr != nil {
			zone.Usage = nil
		} else if allErr != nil {
			zone.Usage.MilliCPU.Free, zone.Usage.MemoryBytes.Free = nil, nil
		}
		if count := state.Counts[name]; name != "" {
			zone.State, zone.Down, zone.NodesCounted, zone.NodesOut = reader.StateOf(name, state.States), state.Down(name), count.Nodes, count.Out
		}
		if closing := closings.Of(name, labels[0], now); closing != nil {
			zone.ClosedSince, zone.ClosedUntil = closing.Since.UTC().Truncate(time.Second), closing.Until.UTC().Truncate(time.Second)
		}
		report.Zones = append(report.Zones, zone)
	}
	if profile.Fields != nil {
		report.Gaps = gaps(profile.Fields, nodes)
	}
	return report, nil
}

// add adds a node with its pods to the zone. Only those of namespace count as use, but all take room.
func (z *Zone) add(node *v1.Node, pods []*v1.Pod, namespace string, s *setup.Setup) {
	cpu, memory := &z.Usage.MilliCPU, &z.Usage.MemoryBytes
	freeCPU, freeMemory := node.Status.Allocatable.Cpu().MilliValue(), node.Status.Allocatable.Memory().Value()
	cpu.Allocatable, memory.Allocatable = cpu.Allocatable+freeCPU, memory.Allocatable+freeMemory
	for _, pod := range pods {
		requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true, UseDRANodeAllocatableResourceClaimStatus: true,
		})
		freeCPU, freeMemory = freeCPU-requests.Cpu().MilliValue(), freeMemory-requests.Memory().Value()
		if namespace != metav1.NamespaceAll && pod.Namespace != namespace {
			continue
		}
		cpu.Used, memory.Used = cpu.Used+requests.Cpu().MilliValue(), memory.Used+requests.Memory().Value()
		if z.Usage.Pods++; s.Serves(pod.Spec.SchedulerName) {
			z.Usage.OurPods++
		}
	}
	if !node.Spec.Unschedulable && outages.IsReady(node) {
		z.Open++
		*cpu.Free += max(freeCPU, 0)
		*memory.Free += max(freeMemory, 0)
	}
}

func gaps(catalog *fields.Catalog, nodes []*v1.Node) []Gap {
	var found []Gap
	for _, offer := range catalog.Fields() {
		gap := Gap{Key: offer.Key, Default: offer.Default}
		for _, node := range nodes {
			if offer.OnNode(node) == "" {
				gap.Nodes = append(gap.Nodes, node.Name)
			}
		}
		if len(gap.Nodes) > 0 {
			found = append(found, gap)
		}
	}
	return found
}

// NotReady lists the nodes of one zone that are not ready. kubectl's selectors cannot select nodes by condition.
type NotReady struct {
	Nodes []string `json:"nodes"`
}

// FindNotReady lists a zone's nodes that are not ready. It fails if the zone has no node at all.
func FindNotReady(c *reader.Cluster, labels zones.Labels, zone string) (*NotReady, error) {
	nodes, err := c.Nodes()
	if err != nil {
		return nil, err
	}
	found := &NotReady{Nodes: []string{}}
	for _, node := range nodes {
		if labels.Of(node) == zone && !outages.IsReady(node) {
			found.Nodes = append(found.Nodes, node.Name)
		}
	}
	return found, reader.CheckZone(zone, labels.Existing(nodes), labels)
}

// Print prints the names and nothing else.
func (n *NotReady) Print(p *output.Printer) {
	for _, name := range n.Nodes {
		p.Linef("%s", name)
	}
}
