package zones

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Share is one pod's place in its workload's shares.
type Share struct {
	*Sharing
	// Home may lack its zone or value, if no zone is usable or the pod's volume is outside the shares.
	Home shares.Domain
	// Ties are the other domains that keep the shares as exact as Home does. The pod is at home in any of them.
	Ties []shares.Domain
	// Fallbacks are the domains that have nodes, starting with the one furthest below its share.
	Fallbacks []shares.Domain
	// HoldOut is how long after its creation the pod accepts only Home and Ties.
	HoldOut time.Duration
	// Strict is set if the pod waits for Home even while that is out of service.
	Strict bool
	// Why is what decided the home, if it was not the counts alone.
	Why Why
}

// Why is a reason for a home.
type Why string

// The reasons.
const (
	FurthestShort Why = "furthestShort"
	// BoundVolume is for a home among the nodes that the pod's volume reaches.
	BoundVolume Why = "boundVolume"
	// NewVolume is FurthestShort for a pod that holds out because its volume is yet to be made.
	NewVolume Why = "newVolume"
	// Gate is for a home that the gate has written into the pod's required node affinity.
	Gate Why = "gate"
)

// WaitsFor returns a *ClosedError if the pod may not leave a home that is closed.
func (s *Share) WaitsFor(service Service) error {
	if !s.Strict || !service.Closed(s.Home.Zone) {
		return nil
	}
	return s.fallback.waitsFor(s.Home.Zone, "it has the pod's share by "+s.Spread.Origin())
}

func (r *Rules) addShare(route *scope.Route, share *Share, now time.Time) {
	route.Spreads = share.Zones.Divides()
	remark := ""
	holds, end := r.HoldsOut(share, now)
	if route.Together.Changes.IsZero() {
		route.Together.Changes = end
	}
	switch {
	case !holds:
		route.Parts, route.Home = share.parts(), share.scopeOf(share.Home)
		return
	case !end.IsZero():
		remark = until(end)
	case share.Why == NewVolume:
		remark = newVolumeRemark
	}
	zones, values := share.homes()
	// A volume can put the home in a zone that the zones setting forbids. The setting wins.
	if share.Home.Zone != "" && r.Allows(share.Home.Zone) {
		route.Open = Only(r.labels, zones, "the pod's share by "+share.Spread.Origin()+remark)
	}
	if share.Home.Value != "" {
		route.Open = route.Open.With(share.SplitBy, values,
			fmt.Sprintf("lack %s (the pod's share by %s%s)", message.Quote(share.SplitBy+"="+strings.Join(values.Values(), " or ")), share.Split.Origin(), remark))
	}
	if len(share.Ties) > 0 {
		route.Parts = []scope.Scope{share.scopeOf(share.Home)}
	}
	route.HoldsOut = route.HoldsOut || share.Why != BoundVolume && share.Home != shares.Domain{}
}

// homes returns zones and values such that every pair is Home or one of Ties. They are sorted, so that the pod's unschedulable message is stable.
func (s *Share) homes() (zones, values scope.Set) {
	inZones, withValues := append(s.TiedZones(), s.Home.Zone), []string{s.Home.Value}
	for _, tie := range s.Ties {
		untied := func(zone string) bool { return !slices.Contains(s.Ties, shares.Domain{Zone: zone, Value: tie.Value}) }
		if tie.Zone == s.Home.Zone && !slices.ContainsFunc(inZones, untied) {
			withValues = append(withValues, tie.Value)
		}
	}
	slices.Sort(inZones)
	slices.Sort(withValues)
	return scope.NewSet(inZones...), scope.NewSet(withValues...)
}

// TiedZones returns the zones of those Ties that have the home's value.
func (s *Share) TiedZones() (zones []string) {
	for _, tie := range s.Ties {
		if tie.Value == s.Home.Value {
			zones = append(zones, tie.Zone)
		}
	}
	return zones
}

// maxParts bounds the searches in one scheduling cycle, however many domains the settings list.
const maxParts = 32

// parts returns the scopes to search in order: the home, the other domains with a share, then nodes that match only a zone or only a value.
func (s *Share) parts() []scope.Scope {
	var parts []scope.Scope
	seen := map[shares.Domain]bool{{}: true}
	add := func(domain shares.Domain) {
		if !seen[domain] && len(parts) < maxParts {
			parts, seen[domain] = append(parts, s.scopeOf(domain)), true
		}
	}
	add(s.Home)
	var partial []shares.Domain
	for _, domain := range s.Fallbacks {
		switch {
		case s.Zones.Divides() && !s.Zones.Lists(domain.Zone) && (!s.Zones.Even || domain.Zone == ""):
			partial = append(partial, shares.Domain{Value: domain.Value})
		case s.Values.Divides() && domain.Value == "":
			partial = append(partial, domain)
		default:
			add(domain)
		}
	}
	for _, domain := range partial {
		add(domain)
	}
	return parts
}

func (s *Share) scopeOf(domain shares.Domain) (within scope.Scope) {
	if domain.Zone != "" {
		within = scope.Of(s.Labels, scope.NewSet(domain.Zone), scope.Passing)
	}
	if domain.Value != "" {
		within = within.With(s.SplitBy, scope.NewSet(domain.Value), "have another value")
	}
	return within
}
