package rebalance

import (
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// awayPods counts pods with return-after, and those without.
type awayPods struct{ returning, staying int }

// gauges sum up the latest status of each workload.
type gauges struct {
	away map[workloads.Key]awayPods
	sum  awayPods
}

// start creates every series at zero, so that queries have one to read before the first eviction.
func (g *gauges) start() {
	g.away = map[workloads.Key]awayPods{}
	for _, result := range []string{resultEvicted, resultBlocked, resultError, resultReported} {
		metrics.Evictions.WithLabelValues(result).Add(0)
	}
	for _, result := range []outcome{arrived, landedElsewhere, notReady, awayAgain} {
		metrics.EvictionOutcomes.WithLabelValues(string(result)).Add(0)
	}
}

func (g *gauges) set(key workloads.Key, s *status) {
	var is awayPods
	for _, i := range s.away {
		if s.members[i].returns() {
			is.returning++
		} else {
			is.staying++
		}
	}
	was := g.away[key]
	g.sum.returning += is.returning - was.returning
	g.sum.staying += is.staying - was.staying
	if delete(g.away, key); len(s.away) > 0 {
		g.away[key] = is
	}
}

func (g *gauges) publish(all map[workloads.Key]*workload, now time.Time) {
	count := 0
	for _, w := range all {
		if w.phase(now) == backingOff {
			count++
		}
	}
	metrics.WorkloadsResting.WithLabelValues().Set(float64(count))
	metrics.PodsAway.WithLabelValues("true").Set(float64(g.sum.returning))
	metrics.PodsAway.WithLabelValues("false").Set(float64(g.sum.staying))
}
