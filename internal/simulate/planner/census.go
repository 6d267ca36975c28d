package planner

import fwk "k8s.io/kube-scheduler/framework"

// Census caches nodes and their room during one round of Shortage.Lasts calls, so that gangs with alike members share the work.
type Census struct {
	read   func(name string) fwk.NodeInfo
	nodes  map[string]fwk.NodeInfo
	counts map[counted]int
}

type counted struct {
	kind, node string
	on         basis
}

// NewCensus returns an empty Census. read returns a node as it is now, or nil.
func NewCensus(read func(name string) fwk.NodeInfo) *Census {
	return &Census{read, map[string]fwk.NodeInfo{}, map[counted]int{}}
}

func (c *Census) node(name string) fwk.NodeInfo {
	if _, known := c.nodes[name]; !known {
		c.nodes[name] = c.read(name)
	}
	return c.nodes[name]
}

func (c *Census) count(kind, node string, on basis, count func() int) int {
	key := counted{kind, node, on}
	if _, known := c.counts[key]; !known {
		c.counts[key] = count()
	}
	return c.counts[key]
}
