package zones

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Sharing is how a pod's workload is divided.
type Sharing struct {
	// Shares of an even spread have no zones until Including adds them.
	shares.Shares
	Labels Labels
	// SplitBy is the node label that has the values, or "".
	SplitBy string
	// Spread and Split are the settings behind each part of the shares.
	Spread, Split settings.Value
	// Allows reports whether the zones setting admits a zone.
	Allows func(zone string) bool

	fallback fallback
}

// DomainOf returns where a pod on node counts.
func (s *Sharing) DomainOf(node *v1.Node) shares.Domain {
	return s.Domain(s.Labels.Of(node), node.Labels[s.SplitBy])
}

// HoldOut returns how long a pod accepts only its share. newVolume is as in Situation.
func (s *Sharing) HoldOut(newVolume bool) time.Duration {
	if s.Strict(newVolume) {
		return Never
	}
	return s.fallback.after
}

// Strict reports whether a pod waits for its share even while that is out of service.
func (s *Sharing) Strict(newVolume bool) bool {
	return s.fallback.explicitNever() || s.fallback.keepsNewVolume(newVolume)
}

// OnOutage reports whether a pod stops holding out while its home zone is down.
func (s *Sharing) OnOutage() bool { return s.fallback.onOutage }

// Serving returns the shares divided among only the zones in service. If none of those has a share, it changes nothing.
func (s *Sharing) Serving(service Service) shares.Shares {
	serving := s.Shares
	if !service.Full() {
		if left := s.Zones.Only(func(zone string) bool { return !service.Out(zone) }); left.Divides() {
			serving.Zones = left
		}
	}
	return serving
}

// LetsGo reports whether the state of the zones ends a pod's hold-out for its share in that zone, which may be "".
func (s *Sharing) LetsGo(zone string, service Service, newVolume bool) bool {
	return s.fallback.endsHoldOut(zone, service, newVolume)
}

// Including adds zones to an even spread, as far as the zones setting allows them. Other shares are returned as they are. Callers add
// the zones where the workload runs, whatever the state of their nodes, or a brief taint would make the pods there count as away.
func (s *Sharing) Including(zones ...string) *Sharing {
	if !s.Zones.Even {
		return s
	}
	added := slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return zone == "" || !s.Allows(zone) || s.Zones.Lists(zone) })
	if len(added) == 0 {
		return s
	}
	wider := *s
	wider.Zones = s.Zones.Over(sets.List(sets.New(added...).Insert(s.Zones.Names()...)))
	return &wider
}

// Describe puts a domain into words.
func (s *Sharing) Describe(domain shares.Domain) string {
	zone, value := "zone "+message.Quote(domain.Zone), message.Quote(s.SplitBy+"="+domain.Value)
	if domain.Zone == "" {
		zone = "no zone"
	}
	if domain.Value == "" {
		value = "no listed value of " + message.Quote(s.SplitBy)
	}
	switch {
	case !s.Values.Divides():
		return zone
	case !s.Zones.Divides():
		return value
	}
	return zone + " with " + value
}
