package zones

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Set is some zones, in the order in which they were named. It never changes. The zero value is empty.
type Set struct {
	names   []string
	members sets.Set[string]
	key     string
}

// NewSet drops repeats.
func NewSet(zones ...string) Set {
	if len(zones) == 0 {
		return Set{}
	}
	s := Set{members: make(sets.Set[string], len(zones))}
	for _, zone := range zones {
		if !s.members.Has(zone) {
			s.members.Insert(zone)
			s.names = append(s.names, zone)
		}
	}
	s.key = strings.Join(s.names, ",")
	return s
}

// Has takes the same time however many zones there are.
func (s Set) Has(zone string) bool { return s.members.Has(zone) }

// Names returns the zones. The caller must not change them.
func (s Set) Names() []string { return s.names }

// Scope is a set of zones that a pod may use. The zero value admits every node.
type Scope struct {
	// NeedsZone excludes nodes without a zone even where Zones is empty.
	NeedsZone bool
	// Reason says why a node outside the scope is refused.
	Reason string
	// Zones lists the zones; none means all of them.
	Zones []string
	set   Set
}

// Only returns the scope of the listed zones, which origin asked for.
func Only(zones []string, origin string) Scope { return NewSet(zones...).scope(origin) }

func (s Set) scope(origin string) Scope {
	noun := "zones"
	if len(s.names) == 1 {
		noun = "zone"
	}
	return Scope{Zones: s.names, set: s, NeedsZone: true, Reason: fmt.Sprintf("node(s) are outside %s %s (%s)", noun, message.QuoteAll(s.names), origin)}
}

// Everywhere reports whether the scope admits every node.
func (s Scope) Everywhere() bool { return !s.NeedsZone }

// Admits reports whether a node in zone is in scope; "" is a node without a zone.
func (s Scope) Admits(zone string) bool {
	if len(s.Zones) > 0 {
		return s.set.Has(zone)
	}
	return zone != "" || !s.NeedsZone
}

// Key is equal for two scopes only if they admit the same nodes.
func (s Scope) Key() string {
	if s.NeedsZone && len(s.Zones) == 0 {
		return "*"
	}
	return s.set.key
}
