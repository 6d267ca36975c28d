package zones

import (
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// Route combines a pod's plan, its share, which may be nil, and the zones' states into the sets of nodes to search.
func (r *Rules) Route(plan Plan, share *Share, s Situation) (scope.Route, error) {
	route := scope.Route{Label: r.labels, Preferred: plan.Order, Open: plan.Open, Gang: r.together(plan, s), HoldsOut: plan.Strict || !plan.HoldOutEnds.IsZero()}
	allowed := r.widest()
	counted := allowed
	if plan.Strict {
		counted = plan.Open
		// A workload pinned by ordinal has pods in other zones too, so those zones count towards its minDomains. A group's do not.
		if !r.ByOrdinal() {
			allowed = plan.Open
		}
	}
	if share != nil {
		if err := share.CheckClosed(s.States); err != nil {
			return route, err
		}
		r.addShare(&route, share, s.Now)
		if share.Strict && share.Zones.Divides() && !share.Zones.Even {
			counted = scope.Of(r.labels, scope.NewSet(share.Zones.Names()...), scope.NotPreferred)
		}
	}
	route.Open, counted = s.States.WithoutClosed(route.Open), s.States.WithoutClosed(counted)
	switch {
	case r.SpreadSkipsDownZones(route.Open, s):
		if !r.inGang {
			route.Relaxed = &scope.Relaxed{Open: route.Open, Domains: r.domains(counted, allowed, s.States)}
		}
		route.Open, counted = s.States.withoutDown(r.labels, route.Open), s.States.withoutDown(r.labels, counted)
	case slices.ContainsFunc(s.States.DownZones(), route.Open.Admits) && s.States.serves(route.Open):
		if route.First = s.States.withoutDown(r.labels, route.Open); route.Home.Everywhere() {
			route.Home = route.First
		}
	}
	if !counted.Everywhere() || !s.States.AllInService() {
		route.Domains = r.domains(counted, allowed, s.States)
	}
	return route, nil
}

func (r *Rules) domains(counted, allowed scope.Scope, states States) *scope.Domains {
	return &scope.Domains{Counted: counted, Allowed: allowed, Serving: states.withoutDown(r.labels, counted), Label: r.labels, Closed: states.ClosedZones()}
}

// SpreadSkipsDownZones reports whether the pod's hard topology spread ignores the zones that are down, as it does with "outage". No skew would
// then limit the pods in those zones, so only the relaxed search, which comes last and counts them again, may use them.
func (r *Rules) SpreadSkipsDownZones(open scope.Scope, s Situation) bool {
	volumeIsThere := len(s.VolumeZones) > 0 && !slices.ContainsFunc(s.VolumeZones, func(zone string) bool { return !s.States.OutOfService(zone) })
	return r.OnOutage && r.hardSpread && len(s.States.DownZones()) > 0 && s.States.serves(open) && !volumeIsThere
}

// together is what the pod's settings mean for its gang as a whole.
func (r *Rules) together(plan Plan, s Situation) scope.GangSettings {
	t := scope.GangSettings{Packing: r.Packing, Ordinal: r.ordinal, HoldOutEnds: plan.HoldOutEnds}
	if r.Group == nil {
		return t
	}
	t.Group, t.MayLeaveGroupZone = r.Group.String(), r.MayFallBack(s.Now)
	if t.Zone = plan.GroupZone; plan.FallsBack {
		t.Zone = plan.FallbackZone
	}
	if deadline, ends := r.Deadline(); ends && !t.MayLeaveGroupZone {
		t.HoldOutEnds = deadline
	}
	return t
}
