package capacity

import (
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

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
