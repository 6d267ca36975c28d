// Package capacity adds up the nodes and pods of each zone.
package capacity

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
)

// Report is the cluster by zone.
type Report struct {
	Config string `json:"configSource"`
	// Zones ends with the nodes that have none, under the name "".
	Zones            []*Zone  `json:"zones"`
	NodesWithoutZone []string `json:"nodesWithoutZone,omitempty"`
	Gaps             []Gap    `json:"missingFields,omitempty"`
	Notes            []string `json:"notes,omitempty"`
}

// Zone is one zone's nodes.
type Zone struct {
	Name  string `json:"name"`
	Nodes int    `json:"nodes"`
	// Open counts the nodes that are ready and not cordoned.
	Open int `json:"openNodes"`
	// Usage is nil if the user may not list every pod.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage goes by requests, as the scheduler does.
type Usage struct {
	MilliCPU    Amount `json:"milliCPU"`
	MemoryBytes Amount `json:"memoryBytes"`
	Pods        int    `json:"pods"`
	OurPods     int    `json:"zoneSchedulerPods"`
}

// Amount is one resource. Free counts open nodes only.
type Amount struct {
	Allocatable int64 `json:"allocatable"`
	Used        int64 `json:"used"`
	Free        int64 `json:"free"`
}

// Gap is the nodes that have no value of their own for a field.
type Gap struct {
	Key     string   `json:"key"`
	Default *string  `json:"default,omitempty"`
	Nodes   []string `json:"nodes"`
}

// Survey uses the zone labels and fields of the named profile, or of the first.
func Survey(c *cluster.Cluster, s *setup.Setup, profileName string) (*Report, error) {
	nodes, err := c.Nodes()
	if err != nil {
		return nil, err
	}
	report, profile := &Report{Config: s.Source, Zones: []*Zone{}}, s.ProfileFor(profileName)
	pods, podsErr := c.Pods()
	if apierrors.IsForbidden(podsErr) {
		report.Notes = append(report.Notes, "Usage is not shown: "+podsErr.Error()+".")
	} else if podsErr != nil {
		return nil, podsErr
	}
	labels, byName := setup.ZoneLabels(profile), map[string]*Zone{}
	for _, info := range cluster.NodeInfos(nodes, pods) {
		name := labels.Of(info.Node())
		if name == "" {
			report.NodesWithoutZone = append(report.NodesWithoutZone, info.Node().Name)
		}
		byName[name] = cmp.Or(byName[name], &Zone{Name: name})
		byName[name].add(info, s, podsErr == nil)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name != "" {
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

func (z *Zone) add(info *framework.NodeInfo, s *setup.Setup, podsKnown bool) {
	open := !info.Node().Spec.Unschedulable && slices.ContainsFunc(info.Node().Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
	z.Nodes++
	if open {
		z.Open++
	}
	if !podsKnown {
		return
	}
	z.Usage = cmp.Or(z.Usage, &Usage{})
	z.Usage.MilliCPU.add(info.Allocatable.MilliCPU, info.Requested.MilliCPU, open)
	z.Usage.MemoryBytes.add(info.Allocatable.Memory, info.Requested.Memory, open)
	for _, pod := range info.Pods {
		z.Usage.Pods++
		if s.Serves(pod.GetPod().Spec.SchedulerName) {
			z.Usage.OurPods++
		}
	}
}

func (a *Amount) add(allocatable, used int64, open bool) {
	a.Allocatable += allocatable
	a.Used += used
	if open {
		a.Free += max(allocatable-used, 0)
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
