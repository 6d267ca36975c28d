package zones

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Situation is what a pod's plan depends on, beyond its settings.
type Situation struct {
	Now    time.Time
	States States
	Group  GroupPlace
	// NewVolume is set if the pod belongs to a StatefulSet or is pinned by ordinal, and its volume will be created where it lands.
	NewVolume bool
	// VolumeZones are the zones from which the pod's volumes can be used. It is empty if they do not limit the pod.
	VolumeZones []string
}

// VolumesReach reports whether the pod's volumes let it run in a zone.
func (s Situation) VolumesReach(zone string) bool {
	return len(s.VolumeZones) == 0 || slices.Contains(s.VolumeZones, zone)
}

// GroupPlace is where a pod's group is.
type GroupPlace struct {
	// Zone is "" for a group that has none yet.
	Zone string
	// Held is set if a member runs in Zone, or has a volume there. Held and FallbackZone matter only while Zone is out of service.
	Held bool
	// FallbackZone is where the members that have left Zone are, or "".
	FallbackZone string
}

// Plan is where a pod may go at one moment. It may include closed zones, which Route removes.
type Plan struct {
	// Home is the zone that the pod belongs in, or "", and HomeFrom the setting that says so.
	Home     string
	HomeFrom settings.Value
	// Order lists zones to try one at a time, before Open as a whole.
	Order []string
	// Open is every zone that the pod may use, or preempt in.
	Open scope.Scope
	// HoldOutEnds is when the hold-out ends by time, or zero. Strict is set if the pod holds out with no deadline.
	HoldOutEnds time.Time
	Strict      bool
	// EndedBy is set if the hold-out has ended before its deadline.
	EndedBy Ending
	// GroupZone is the zone of the pod's group, or the zone that the group moves to with this pod.
	GroupZone string
	// ChoosesGroupZone is set if wherever the pod lands becomes its group's zone.
	ChoosesGroupZone bool
	// FallsBack is set if the pod leaves GroupZone, which is out of service, while the group keeps that zone.
	// The pod joins the members in FallbackZone. If that is "", later members follow this pod.
	FallsBack    bool
	FallbackZone string
}

// LeadsGroup reports whether the rest of the pod's group follows it to wherever it lands.
func (p Plan) LeadsGroup() bool { return p.ChoosesGroupZone || p.FallsBack && p.FallbackZone == "" }

// Plan applies the rules. Its error is a *ClosedError for a pod that waits for a zone to be opened.
func (r *Rules) Plan(s Situation) (Plan, error) { return r.plan(s, r.MayFallBack(s.Now)) }

// NormalHome returns the pod's home when every zone is in service, or "", and the setting that names it.
func (r *Rules) NormalHome(groupZone string, now time.Time) (string, settings.Value) {
	plan, err := r.Plan(Situation{Now: now, Group: GroupPlace{Zone: groupZone}})
	// While a group has no zone, its first preferred zone is not a home: the members must stay together wherever they land.
	if err != nil || plan.ChoosesGroupZone || !r.Allows(plan.Home) {
		return "", settings.Value{}
	}
	return plan.Home, plan.HomeFrom
}

// PlanAfterHoldOut returns the plan that applies after the hold-out, if time or an outage can end that.
func (r *Rules) PlanAfterHoldOut(s Situation) (Plan, error) {
	return r.plan(s, r.FallbackAfter != Never || r.OnOutage && !r.keepsNewVolume(s.NewVolume))
}

func (r *Rules) plan(s Situation, holdOutEnded bool) (Plan, error) {
	plan := Plan{Order: r.Preferred(), Open: r.widest()}
	r.placeGroup(&plan, s)
	switch {
	case r.ByOrdinal():
		plan.Home, plan.HomeFrom = r.ordinalZone, r.byOrdinal.Value
	case plan.GroupZone != "":
		plan.Home, plan.HomeFrom = plan.GroupZone, r.groupBy
	// "never" ties members to their group. It does not tie a new group to the first preference.
	case len(plan.Order) > 0 && (!plan.ChoosesGroupZone || r.FallbackAfter != Never):
		plan.Home, plan.HomeFrom = plan.Order[0], r.preferred.Value
	}
	if err := r.checkClosed(s); err != nil {
		return plan, err
	}
	target := plan.Home
	if plan.FallsBack {
		target = plan.FallbackZone
	}
	if target == "" {
		return plan, nil
	}
	if !holdOutEnded {
		plan.EndedBy = r.endOfHoldOut(plan, target, s)
	}
	if holdOutEnded || plan.EndedBy != "" {
		if r.Allows(target) {
			plan.Order = append([]string{target}, slices.DeleteFunc(plan.Order, func(zone string) bool { return zone == target })...)
		}
		return plan, nil
	}
	plan.HoldOutEnds, _ = r.Deadline()
	switch {
	case !r.Allows(target):
		return plan, r.groupBy.Errorf("group %s has members in zone %s, which contradicts %s (%s)",
			message.Quote(r.Group.String()), message.Quote(target), r.allowed.Origin(), message.QuoteAll(r.allowed.Entries))
	case s.States.Closed(target):
		return plan, r.waitsFor(target, "it is the pod's home by "+plan.HomeFrom.Origin())
	}
	plan.Order, plan.Open, plan.Strict = nil, Only(r.labels, scope.NewSet(target), r.homeOrigin(plan, s)), plan.HoldOutEnds.IsZero()
	return plan, nil
}

// placeGroup decides whether a group whose zone is out of service moves with this pod, or keeps its zone while the pod falls back.
func (r *Rules) placeGroup(plan *Plan, s Situation) {
	if r.Group == nil {
		return
	}
	fallbackZone := s.Group.FallbackZone
	if !r.Allows(fallbackZone) {
		fallbackZone = ""
	}
	switch plan.GroupZone = s.Group.Zone; {
	case !r.StopsWaitingFor(s.Group.Zone, s.States) || slices.Equal(s.VolumeZones, []string{s.Group.Zone}):
	case !s.Group.Held:
		plan.GroupZone = fallbackZone
	case !r.keepsNewVolume(s.NewVolume):
		plan.FallsBack, plan.FallbackZone = true, fallbackZone
	}
	plan.ChoosesGroupZone = plan.GroupZone == ""
}

// Ending is something other than time that ends a hold-out.
type Ending string

// The endings. ByVolume is for a group's member whose volume is outside the group's zone, and ByZones for a home that the zones setting forbids.
const (
	ByClosing Ending = "closed"
	ByOutage  Ending = "down"
	ByVolume  Ending = "volume"
	ByZones   Ending = "zones"
)

// Ending is what ends the hold-out of a pod that is not pinned, whichever zone is out of service.
func (s States) Ending() Ending {
	if len(s.Closings()) > 0 {
		return ByClosing
	}
	return ByOutage
}

// endOfHoldOut returns what has ended the hold-out for a zone, or "".
func (r *Rules) endOfHoldOut(plan Plan, zone string, s Situation) Ending {
	_, pinned := r.pin()
	switch leaves := r.StopsWaitingFor(zone, s.States) && !r.keepsNewVolume(s.NewVolume); {
	case leaves && s.States.Closed(zone):
		return ByClosing
	case leaves:
		return ByOutage
	case plan.HomeFrom.Name == settings.ZoneByOrdinal && !r.Allows(zone): // Rules has made sure that it may fall back.
		return ByZones
	case plan.HomeFrom.Name == settings.GroupBy && !s.VolumesReach(zone):
		return ByVolume
	case !pinned && r.OutageEndsHoldOut(zone, s.States, s.NewVolume):
		return s.States.Ending()
	}
	return ""
}

// checkClosed returns a *ClosedError if every zone that the pod's volumes, or its zones setting, allow is closed.
func (r *Rules) checkClosed(s Situation) error {
	allClosed := func(zones []string) bool {
		return len(zones) > 0 && !slices.ContainsFunc(zones, func(zone string) bool { return !s.States.Closed(zone) })
	}
	switch {
	case allClosed(s.VolumeZones):
		return &ClosedError{Zones: s.VolumeZones, Cause: "the pod's volume is there"}
	case allClosed(r.allowed.Entries):
		return &ClosedError{Zones: r.allowed.Distinct.Values(), Cause: r.allowed.Origin() + " allows no other", Remedy: "for another zone to be added there"}
	}
	return nil
}

// widest is where the pod may go once it no longer holds out for its home.
func (r *Rules) widest() scope.Scope {
	if len(r.allowed.Entries) > 0 {
		return Only(r.labels, r.allowed.Distinct, r.allowed.Origin())
	}
	if pin, pinned := r.pin(); pinned {
		return scope.Of(r.labels, scope.Set{}, fmt.Sprintf("node(s) have no zone (%s needs one)", pin.Origin()))
	}
	return scope.Scope{}
}

// Only returns the scope of the nodes in these zones. origin names the setting, for the reason that other nodes get.
func Only(labels Labels, zones scope.Set, origin string) scope.Scope {
	noun := "zones"
	if len(zones.Values()) == 1 {
		noun = "zone"
	}
	return scope.Of(labels, zones, fmt.Sprintf("node(s) are outside %s %s (%s)", noun, message.QuoteAll(zones.Values()), origin))
}

func (r *Rules) homeOrigin(plan Plan, s Situation) string {
	origin := plan.HomeFrom.Origin()
	if plan.HomeFrom.Name == settings.GroupBy {
		origin += ", group " + message.Quote(r.Group.String())
	}
	if plan.FallsBack {
		origin += ", which gathers there while zone " + message.Quote(plan.Home) + " is out of service"
	} else if r.StopsWaitingFor(plan.Home, s.States) {
		origin += newVolumeRemark
	}
	if !plan.HoldOutEnds.IsZero() {
		origin += until(plan.HoldOutEnds)
	}
	return origin
}

// until words a deadline as a time of day, not as the time left: a changing reason would cost a status patch on every attempt.
func until(deadline time.Time) string {
	return ", until " + settings.FallbackAfter.Key() + " ends at " + deadline.UTC().Format(time.RFC3339)
}

// AbsentZonesNote names the plan's zones that have no nodes, and the zones that exist. It returns "" if none is absent.
func (p Plan) AbsentZonesNote(existing []string) string {
	exists := sets.New(existing...).Has
	absent := scope.NewSet(slices.DeleteFunc(slices.Concat(p.Open.Values(), p.Order), exists)...).Values()
	switch {
	case len(absent) == 0:
		return ""
	case len(existing) == 0:
		return fmt.Sprintf("no node is in zone %s, and no node has a zone at all", message.QuoteAll(absent))
	}
	return fmt.Sprintf("no node is in zone %s; the zones that exist are %s", message.QuoteAll(absent), message.QuoteAll(existing))
}
