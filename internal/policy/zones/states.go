package zones

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// UnusableTimeout is how long a home may have no usable node before a hold-out with "outage" gives it up. An autoscaler needs minutes to add one.
const UnusableTimeout = 5 * time.Minute

// States says which zones are out of service at one moment. It is immutable. In the zero value, every zone is in service.
type States struct {
	up, down, closed scope.Set
	// closings also has the zones that were closed under other zone labels than the profile's.
	closings []Closings
	// usable are the zones that have had a usable node within UnusableTimeout. It is nil while that is not known.
	usable *scope.Set
}

// Closings are the closed zones that one list of labels names.
type Closings struct {
	Labels Labels
	Zones  scope.Set
}

// NewStates returns the States of a profile with these zone labels. up are the zones that have nodes and are not down.
func NewStates(labels Labels, up, down []string, closings []Closings) States {
	var closed []string
	for _, c := range closings {
		if c.Labels[0] == labels[0] {
			closed = append(closed, c.Zones.Values()...)
		}
	}
	return States{up: scope.NewSet(up...), down: scope.NewSet(down...), closed: scope.NewSet(closed...), closings: closings}
}

// UnusableExcept returns a copy in which every zone but these is unusable.
func (s States) UnusableExcept(usable []string) States {
	s.usable = new(scope.NewSet(usable...))
	return s
}

// Unusable reports whether a zone, other than "", is unusable. It may still be in service: an autoscaler may have emptied it, and may grow it again.
func (s States) Unusable(zone string) bool {
	return zone != "" && s.usable != nil && !s.usable.Has(zone)
}

// Unavailable reports whether a zone is out of service or unusable. Either can end a hold-out.
func (s States) Unavailable(zone string) bool { return s.OutOfService(zone) || s.Unusable(zone) }

// SameUnusable reports whether the same zones are unusable.
func (s States) SameUnusable(other States) bool { return reflect.DeepEqual(s.usable, other.usable) }

// Down reports whether the zone has no usable node left, or most of its nodes have failed.
func (s States) Down(zone string) bool { return s.down.Has(zone) }

// Closed reports whether an operator has closed the zone.
func (s States) Closed(zone string) bool { return s.closed.Has(zone) }

// OutOfService reports whether the zone is down or closed.
func (s States) OutOfService(zone string) bool { return s.Down(zone) || s.Closed(zone) }

// AllInService reports whether every zone is in service.
func (s States) AllInService() bool { return len(s.down.Values())+len(s.closings) == 0 }

// DownZones lists the zones that are down. The caller must not change it.
func (s States) DownZones() []string { return s.down.Values() }

// ClosedZones lists the zones that are closed. The caller must not change it.
func (s States) ClosedZones() []string { return s.closed.Values() }

// Closings lists the closed zones under every list of zone labels. The caller must not change it.
func (s States) Closings() []Closings { return s.closings }

// Equal reports whether the same zones are down and closed.
func (s States) Equal(other States) bool {
	return slices.Equal(s.DownZones(), other.DownZones()) && slices.EqualFunc(s.closings, other.closings, func(a, b Closings) bool {
		return slices.Equal(a.Labels, b.Labels) && slices.Equal(a.Zones.Values(), b.Zones.Values())
	})
}

// WithoutClosed takes the nodes of closed zones out of a scope.
func (s States) WithoutClosed(within scope.Scope) scope.Scope {
	for _, c := range s.closings {
		within = within.Without(c.Labels, c.Zones, "are in a closed zone ("+message.QuoteAll(c.Zones.Values())+")")
	}
	return within
}

func (s States) withoutDown(labels Labels, within scope.Scope) scope.Scope {
	return within.Without(labels, s.down, "are in a zone that is down ("+message.QuoteAll(s.DownZones())+")")
}

// serves reports whether a scope has a zone that is in service.
func (s States) serves(within scope.Scope) bool {
	return slices.ContainsFunc(s.up.Values(), func(zone string) bool { return !s.Closed(zone) && within.Admits(zone) })
}

// Note names the zones out of service among those that allows admits, or returns "".
func (s States) Note(allows func(zone string) bool) string {
	var notes []string
	add := func(state string, zones []string) {
		if zones = slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return !allows(zone) }); len(zones) > 0 {
			notes = append(notes, state+": zone "+message.QuoteAll(zones))
		}
	}
	add("closed", s.ClosedZones())
	add("down", s.DownZones())
	return strings.Join(notes, ", and ")
}

// ClosedError is why a pod waits for a closed zone, and goes to no other.
type ClosedError struct {
	Zones []string
	// Cause says what ties the pod to Zones, and Remedy what would free it. Remedy is "" if only opening a zone helps.
	Cause, Remedy string
}

func (e *ClosedError) Error() string {
	text := "zone " + message.QuoteAll(e.Zones) + " is closed, and " + e.Cause + "; the pod waits for kubectl zone open"
	if e.Remedy != "" {
		text += ", or " + e.Remedy
	}
	return text
}
