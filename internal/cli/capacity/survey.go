// Package capacity implements kubectl zone zones: it adds up the nodes and pods of each zone.
package capacity

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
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
	State cluster.State `json:"state,omitempty"`
	Down  bool          `json:"down,omitempty"`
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
func Survey(ctx context.Context, c *cluster.Cluster, s *setup.Setup, profileName, namespace string, now time.Time) (*Report, error) {
	nodes, err := c.Nodes()
	if err != nil {
		return nil, err
	}
	report, profile := &Report{Config: s.Source, Namespace: namespace, Zones: []*Zone{}, now: now}, s.ProfileFor(profileName)
	pods, err := report.readPods(ctx, c)
	if err != nil {
		return nil, err
	}
	closings, err := c.Closings(ctx)
	if report.Notes = append(report.Notes, closings.Problems...); apierrors.IsForbidden(err) {
		report.Notes = append(report.Notes, "Closed zones are not shown: "+err.Error()+".")
	} else if err != nil {
		return nil, err
	}
	labels, byName := setup.ZoneLabels(profile), map[string]*Zone{}
	state := closings.Assess(nodes, labels, now)
	for _, name := range slices.Concat(state.ClosedZones(), state.DownZones()) {
		byName[name] = &Zone{Name: name, Usage: pods.noUsage()}
	}
	counted := cluster.NodeInfos(nodes, pods.counted)
	all := counted
	if namespace != metav1.NamespaceAll {
		all = cluster.NodeInfos(nodes, pods.all)
	}
	for i, node := range nodes {
		name := labels.Of(node)
		if name == "" {
			report.NodesWithoutZone = append(report.NodesWithoutZone, node.Name)
		}
		if byName[name] == nil {
			byName[name] = &Zone{Name: name, Usage: pods.noUsage()}
		}
		byName[name].add(counted[i], all[i], s)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name != "" {
			byName[name].describe(state, closings.Of(name, labels[0], now))
			report.Zones = append(report.Zones, byName[name])
		}
	}
	if none := byName[""]; none != nil {
		report.Zones = append(report.Zones, none)
	}
	if profile.Fields != nil {
		report.Gaps = gaps(profile.Fields, nodes)
	}
	return report, nil
}

// visiblePods are the pods that the user may list: counted in the report's namespace, and all in the whole cluster.
type visiblePods struct {
	counted, all           []*v1.Pod
	countedKnown, allKnown bool
}

func (r *Report) readPods(ctx context.Context, c *cluster.Cluster) (visiblePods, error) {
	all, err := c.Pods()
	if err == nil {
		other := func(pod *v1.Pod) bool { return r.Namespace != metav1.NamespaceAll && pod.Namespace != r.Namespace }
		return visiblePods{slices.DeleteFunc(slices.Clone(all), other), all, true, true}, nil
	}
	if apierrors.IsForbidden(err) && r.Namespace != metav1.NamespaceAll {
		own, ownErr := c.PodsIn(ctx, r.Namespace, "")
		if ownErr == nil {
			r.Notes = append(r.Notes, "Free room is not shown: "+err.Error()+".")
			return visiblePods{counted: own, countedKnown: true}, nil
		}
		err = ownErr
	}
	if apierrors.IsForbidden(err) {
		r.Notes, err = append(r.Notes, "Usage is not shown: "+err.Error()+"."), nil
	}
	return visiblePods{}, err
}

// noUsage returns an empty Usage. Whatever cannot be known, because pods may not be listed, is nil.
func (p visiblePods) noUsage() *Usage {
	switch {
	case p.allKnown:
		return &Usage{MilliCPU: Amount{Free: new(int64)}, MemoryBytes: Amount{Free: new(int64)}}
	case p.countedKnown:
		return &Usage{}
	}
	return nil
}

// describe fills in the zone's state. closing is nil unless the zone is closed.
func (z *Zone) describe(state outages.Assessment, closing *outages.Closing) {
	count := state.Counts[z.Name]
	z.State, z.Down, z.NodesCounted, z.NodesOut = cluster.StateOf(z.Name, state.Service), state.Down(z.Name), count.Nodes, count.Out
	if closing != nil {
		z.ClosedSince, z.ClosedUntil = closing.Since.UTC().Truncate(time.Second), closing.Until.UTC().Truncate(time.Second)
	}
}

// add adds a node to the zone. counted has the node's pods in the report's namespace, and all has every pod on the node.
func (z *Zone) add(counted, all *framework.NodeInfo, s *setup.Setup) {
	open := !all.Node().Spec.Unschedulable && outages.IsReady(all.Node())
	z.Nodes++
	if open {
		z.Open++
	}
	if z.Usage == nil {
		return
	}
	z.Usage.MilliCPU.add(all.Allocatable.MilliCPU, counted.Requested.MilliCPU, all.Requested.MilliCPU, open)
	z.Usage.MemoryBytes.add(all.Allocatable.Memory, counted.Requested.Memory, all.Requested.Memory, open)
	for _, pod := range counted.Pods {
		z.Usage.Pods++
		if s.Serves(pod.GetPod().Spec.SchedulerName) {
			z.Usage.OurPods++
		}
	}
}

func (a *Amount) add(allocatable, used, usedByAll int64, open bool) {
	a.Allocatable += allocatable
	a.Used += used
	if open && a.Free != nil {
		*a.Free += max(allocatable-usedByAll, 0)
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
