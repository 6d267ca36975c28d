package outages

import "github.com/zone-scheduler/zone-scheduler/internal/metrics"

type series struct{ zone, state string }

// gauge publishes metrics.ZoneOutOfService. The first profile's zones always have a series; other zones only while out of service.
type gauge struct{ published map[series]float64 }

func (g *gauge) publish(all []labelled) {
	const down, closed = "down", "closed"
	values := map[series]float64{}
	for i, a := range all {
		if i == 0 {
			for zone := range a.Counts {
				values[series{zone, down}], values[series{zone, closed}] = 0, 0
			}
		}
		for _, zone := range a.DownZones() {
			values[series{zone, down}] = 1
		}
		for _, closings := range a.Closings() {
			for _, zone := range closings.Zones.Values() {
				values[series{zone, closed}] = 1
			}
		}
	}
	for s := range g.published {
		if _, kept := values[s]; !kept {
			metrics.ZoneOutOfService.DeleteLabelValues(s.zone, s.state)
		}
	}
	for s, value := range values {
		metrics.ZoneOutOfService.WithLabelValues(s.zone, s.state).Set(value)
	}
	g.published = values
}
