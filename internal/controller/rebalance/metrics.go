package rebalance

import (
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

// startMetrics creates every series at zero, so that queries have one to read before the first eviction.
func startMetrics() {
	for _, result := range []string{resultEvicted, resultBlocked, resultError, resultReported} {
		metrics.Evictions.WithLabelValues(result).Add(0)
	}
	for _, result := range []outcome{arrived, landedElsewhere, notReady, awayAgain} {
		metrics.EvictionOutcomes.WithLabelValues(string(result)).Add(0)
	}
}

// awayPods counts pods with return-after, and those without.
type awayPods struct{ returning, staying int }

// gauges sum up the latest status of each workload.
type gauges struct {
	away map[cluster.Key]awayPods
	sum  awayPods
}

func (g *gauges) set(key cluster.Key, s *status) {
	staying := len(slices.DeleteFunc(slices.Clone(s.Away), func(i int) bool { return s.Members[i].Returns() }))
	is, was := awayPods{len(s.Away) - staying, staying}, g.away[key]
	g.sum = awayPods{g.sum.returning + is.returning - was.returning, g.sum.staying + is.staying - was.staying}
	if delete(g.away, key); len(s.Away) > 0 {
		g.away[key] = is
	}
}

func (g *gauges) publish(inBackoff int) {
	metrics.WorkloadsResting.WithLabelValues().Set(float64(inBackoff))
	metrics.PodsAway.WithLabelValues("true").Set(float64(g.sum.returning))
	metrics.PodsAway.WithLabelValues("false").Set(float64(g.sum.staying))
}
