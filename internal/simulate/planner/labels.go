package planner

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

const rememberedLabels = 32

// labelValues caches one label's value for each node of the snapshot. Looking it up on thousands of nodes costs more than planning a small gang.
type labelValues struct {
	nodes  []*v1.Node
	values []string
}

// valuesOf returns the label's value for each of nodes. It reads only the nodes that have changed or moved in the list.
func (p *Planner) valuesOf(label scope.Label, nodes []fwk.NodeInfo) []string {
	c := p.labels[label.String()]
	if c == nil || len(c.nodes) != len(nodes) {
		if p.labels == nil || len(p.labels) >= rememberedLabels {
			p.labels = map[string]*labelValues{}
		}
		c = &labelValues{make([]*v1.Node, len(nodes)), make([]string, len(nodes))}
		p.labels[label.String()] = c
	}
	// Equal values share their bytes, which then stay in the processor's cache.
	shared := map[string]string{}
	for i, info := range nodes {
		if node := info.Node(); node != c.nodes[i] {
			value := label.Of(node)
			if _, seen := shared[value]; !seen {
				shared[value] = value
			}
			c.nodes[i], c.values[i] = node, shared[value]
		}
	}
	return c.values
}
