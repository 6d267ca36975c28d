package rebalance

import (
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// awayPods counts pods with return-after, and those without.
type awayPods struct{ returning, staying int }

// gauges sum up the last survey of each workload.
type gauges struct {
	away map[workloads.Key]awayPods
	sum  awayPods
}

// start gives queries a series to read before anything has happened.
func (g *gauges) start() {
	g.away = map[workloads.Key]awayPods{}
	for _, result := range []string{resultEvicted, resultBlocked, resultError, resultReported} {
		metrics.Evictions.WithLabelValues(result).Add(0)
	}
	for _, result := range []outcome{arrived, strayed, notReady, awayAgain} {
		metrics.EvictionOutcomes.WithLabelValues(string(result)).Add(0)
	}
}

func (g *gauges) set(key workloads.Key, s *survey) {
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
	rest := 0
	for _, w := range all {
		if w.phase(now) == resting {
			rest++
		}
	}
	metrics.WorkloadsResting.WithLabelValues().Set(float64(rest))
	metrics.PodsAway.WithLabelValues("true").Set(float64(g.sum.returning))
	metrics.PodsAway.WithLabelValues("false").Set(float64(g.sum.staying))
}
