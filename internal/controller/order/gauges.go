package order

import (
	"sync"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// gauges publish how many workloads have shares, and how many of their pods are beyond their share.
type gauges struct {
	mu     sync.Mutex
	beyond map[workloads.Key]int64
	sum    int64
}

// start creates the series, so that queries find them before anything has happened.
func (g *gauges) start() {
	for _, result := range []string{"success", "error"} {
		metrics.CostPatches.WithLabelValues(result).Add(0)
		metrics.GatedPodsReplaced.WithLabelValues(result).Add(0)
	}
	g.forget(workloads.Key{})
}

func (g *gauges) set(key workloads.Key, beyond int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sum += beyond - g.beyond[key]
	g.beyond[key] = beyond
	g.publish()
}

func (g *gauges) forget(key workloads.Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sum -= g.beyond[key]
	delete(g.beyond, key)
	g.publish()
}

func (g *gauges) publish() {
	metrics.ShareWorkloads.WithLabelValues().Set(float64(len(g.beyond)))
	metrics.PodsBeyondShare.WithLabelValues().Set(float64(g.sum))
}
