package explain

import (
	"context"
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// readClosings copies the Leases of closed and failed zones. The simulator works out each zone's state from them and the nodes.
func (f *facts) readClosings(context.Context) {
	if f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones == nil {
		return
	}
	closings, err := f.closings()
	f.sees("whether a zone is closed", err)
	f.Unchecked = append(f.Unchecked, closings.Problems...)
	for _, lease := range closings.Leases {
		cluster.Leases.Put(f.copy, lease)
	}
	for _, failure := range closings.Failures {
		cluster.Leases.Put(f.copy, failure.Lease(f.recordNamespace))
	}
}

func (e *explainer) listOutages() {
	closings, _ := e.closings()
	service := e.situation.Service
	for _, zone := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(service.ClosedZones(), service.DownZones())))) {
		outage := Outage{Zone: zone, State: cluster.StateOf(zone, service)}
		if closing := closings.Of(zone, e.labels[0], e.Now); closing != nil {
			outage.Until = closing.Until.UTC()
		}
		e.out.OutOfService = append(e.out.OutOfService, outage)
	}
}

// whyHoldOutEnded returns what has ended the hold-out for the home zone before its deadline.
func (e *explainer) whyHoldOutEnded() Ending {
	home, s := e.plan.Home, e.situation
	switch {
	case e.rules.Leaves(home, s.Service):
		return Ending(cluster.StateOf(home, s.Service))
	case e.plan.FallsBack && e.rules.Leaves(e.plan.FallbackZone, s.Service):
		return Ending(cluster.StateOf(e.plan.FallbackZone, s.Service))
	case !e.rules.Allows(home):
		return ByZones
	case e.plan.HomeFrom.Name == settings.GroupBy:
		return ByVolume
	}
	return e.outageEnding()
}

// outageEnding is whyHoldOutEnded for a pod that is not pinned. Any zone that is out of service can end its hold-out.
func (e *explainer) outageEnding() Ending {
	if len(e.situation.Service.Closings()) > 0 {
		return ByClosing
	}
	return ByOutage
}

// describeGroupInOutage records whether the group uses a fallback zone, or moves as a whole, while its zone is out of service.
func (e *explainer) describeGroupInOutage(home *Home) {
	if was := e.situation.Group.Zone; e.plan.FallsBack {
		home.FallsBack, home.FallbackZone = true, e.plan.FallbackZone
	} else if was != "" && was != e.plan.GroupZone {
		home.GroupLeaves = was
	}
}

func (e *explainer) adviseOnClosing(closed *zones.ClosedError) {
	for _, zone := range closed.Zones {
		e.advisef("Once zone %s is well again: kubectl zone open %s", message.Quote(zone), zone)
	}
	if closed.Remedy != "" {
		e.advisef("To run elsewhere meanwhile, it waits %s.", closed.Remedy)
	} else {
		e.advisef("To run elsewhere meanwhile, it needs a new claim: restore its data in another zone, or start it with an empty volume.")
	}
}

// adviseOnOutage advises on a zone out of service that the pod's settings allow, when the pod fits nowhere.
func (e *explainer) adviseOnOutage(zone string) {
	name, s := message.Quote(zone), e.situation
	holdsOut := e.out.Home != nil && e.out.Home.Zone == zone && e.out.Home.Fallback != open && !e.plan.FallsBack
	switch {
	case s.Service.Closed(zone):
		e.advisef("Zone %s is closed. Once it is well again: kubectl zone open %s", name, zone)
	case slices.Equal(s.VolumeZones, []string{zone}):
		e.advisef("Zone %s is down, and the pod's volume is there: mend its nodes, or replace the volume.", name)
	case holdsOut && s.NewVolume:
		e.advisef("Zone %s is down, and the pod's new volume belongs there: mend its nodes, or set %s on the pod to a duration.", name, settings.FallbackAfter.Key())
	case holdsOut && !e.rules.Leaves(zone, zones.NewService(e.labels, nil, nil, []zones.Closings{{Labels: e.labels, Zones: scope.NewSet(zone)}})):
		e.advisef("Zone %s is down, and with %s set to never the pod waits even if it is closed: mend its nodes, or change that to a duration.", name, settings.FallbackAfter.Key())
	case holdsOut:
		e.advisef("Zone %s is down. To end every hold-out for it now: kubectl zone close %s. With a duration in %s, the pod leaves by itself next time.", name, zone, settings.FallbackAfter.Key())
	default:
		e.advisef("Zone %s is down: mend its nodes, or make room in another zone.", name)
	}
}
