package zones

import (
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// Route combines a pod's plan, its share, which may be nil, and the zones' states into the sets of nodes to search.
func (r *Rules) Route(plan Plan, share *Share, s Situation) (scope.Route, error) {
	route := scope.Route{Label: r.labels, Preferred: plan.Order, Open: plan.Open, Together: r.together(plan, s), HoldsOut: plan.Strict || !plan.Changes.IsZero()}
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
		if err := share.WaitsFor(s.Service); err != nil {
			return route, err
		}
		r.addShare(&route, share, s.Now)
		if share.Strict && share.Zones.Divides() && !share.Zones.Even {
			counted = scope.Of(r.labels, scope.NewSet(share.Zones.Names()...), scope.Passing)
		}
	}
	route.Open, counted = s.Service.WithoutClosed(route.Open), s.Service.WithoutClosed(counted)
	switch {
	case r.ShunsDown(route.Open, s):
		if !r.inGang {
			route.Relaxed = &scope.Relaxed{Open: route.Open, Domains: r.domains(counted, allowed, s.Service)}
		}
		route.Open, counted = s.Service.withoutDown(r.labels, route.Open), s.Service.withoutDown(r.labels, counted)
	case slices.ContainsFunc(s.Service.DownZones(), route.Open.Admits) && s.Service.serves(route.Open):
		if route.First = s.Service.withoutDown(r.labels, route.Open); route.Home.Everywhere() {
			route.Home = route.First
		}
	}
	if !counted.Everywhere() || !s.Service.Full() {
		route.Domains = r.domains(counted, allowed, s.Service)
	}
	return route, nil
}

func (r *Rules) domains(counted, allowed scope.Scope, service Service) *scope.Domains {
	return &scope.Domains{Counted: counted, Allowed: allowed, Serving: service.withoutDown(r.labels, counted), Label: r.labels, Closed: service.ClosedZones()}
}

// ShunsDown reports whether the pod's hard topology spread ignores the zones that are down, as it does with "outage". No skew would
// then limit the pods in those zones, so only the relaxed search, which comes last and counts them again, may use them.
func (r *Rules) ShunsDown(open scope.Scope, s Situation) bool {
	volumeIsThere := len(s.VolumeZones) > 0 && !slices.ContainsFunc(s.VolumeZones, func(zone string) bool { return !s.Service.Out(zone) })
	return r.OnOutage && r.hardSpread && len(s.Service.DownZones()) > 0 && s.Service.serves(open) && !volumeIsThere
}

// together is what the pod's settings mean for its gang as a whole.
func (r *Rules) together(plan Plan, s Situation) scope.Together {
	t := scope.Together{Packing: r.Packing, Ordinal: r.ordinal, Changes: plan.Changes}
	if r.Group == nil {
		return t
	}
	t.Group, t.Scatters = r.Group.String(), r.MayFallBack(s.Now)
	if t.Zone = plan.GroupZone; plan.FallsBack {
		t.Zone = plan.FallbackZone
	}
	if deadline, ends := r.Deadline(); ends && !t.Scatters {
		t.Changes = deadline
	}
	return t
}
