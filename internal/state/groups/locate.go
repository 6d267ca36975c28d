package groups

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Answer is where a group is.
type Answer struct {
	// Zone is "" for a group that has none yet.
	Zone string
	// Occupied is set if members run in Zone, or have been given a node there.
	Occupied bool
	// Settled is set once the group would keep Zone even if a Binding in flight failed.
	Settled bool
	// Nominee is set if the group has Zone, or FallbackZone, only because this member preempts there.
	// Other members must follow it, but the nominee itself may still go elsewhere.
	Nominee types.UID

	// Anchored is set if no member runs in Zone but one has a volume there. FallbackZone is where the members that
	// have left Zone are. Both are set only while Zone is out of service or has no usable node.
	Anchored     bool
	FallbackZone string
}

// For returns where the group is for a pod with these rules. If they forbid the group's zone and no member is
// there, it returns no zone, so that the pod founds the group again elsewhere.
func (a Answer) For(rules *zones.Rules) zones.GroupPlace {
	if !a.Occupied && !rules.Allows(a.Zone) {
		return zones.GroupPlace{}
	}
	return zones.GroupPlace{Zone: a.Zone, Held: a.Occupied || a.Anchored, FallbackZone: a.FallbackZone}
}

// SeenBy returns the answer without a zone that comes only from this pod's own nomination.
func (a Answer) SeenBy(pod types.UID) Answer {
	switch {
	case a.Nominee != pod || pod == "":
	case a.FallbackZone != "":
		a.FallbackZone = ""
	default:
		return Answer{}
	}
	return a
}

// locator is a group with all else that its location depends on. Its methods change nothing.
type locator struct {
	*entry
	now     time.Time
	states  zones.States
	outages Outages
	// node returns nil for a node that does not exist.
	node func(name string) *v1.Node
}

func (s *Store) locator(e *entry) locator {
	return locator{entry: e, now: s.clock.Now(), states: s.outages.States(e.labels), outages: s.outages, node: s.cluster.Node}
}

// liveZone returns a node's zone, or "" if the node is gone or unreachable: its pods may not be running, so they do not count.
func (l locator) liveZone(name string) string {
	if node := l.node(name); node != nil && !outages.Unreachable(node) {
		return l.labels.Of(node)
	}
	return ""
}

// membersZone returns the zone of the bound members, or "". If they are in several, the record's zone wins while any
// member is there, and else the zone with the most. Members that fell back count only in the record's zone.
func (l locator) membersZone() string {
	members, recorded := map[string]int{}, l.recordedZone()
	for node, here := range l.pods.perNode {
		switch zone := l.liveZone(node); zone {
		case "":
		case recorded:
			return zone
		default:
			members[zone] += here.pods - here.fellBack
		}
	}
	zone := fullest(members)
	if zone != "" && l.record != nil && (l.record.Moved || l.states.Unavailable(recorded) && l.anchoredIn(recorded)) {
		return ""
	}
	return zone
}

// locate returns where the group is, given its membersZone.
func (l locator) locate(membersZone string) (answer Answer) {
	nominated := l.pods.pending[l.nominee] != nil
	switch {
	case len(l.reserved) > 0:
		answer = Answer{Zone: l.reservedZone, Occupied: true, Settled: membersZone == l.reservedZone || l.provenIn(l.reservedZone)}
	case membersZone != "":
		answer = Answer{Zone: membersZone, Occupied: true, Settled: true}
	case l.record != nil && !l.expired(l.now):
		answer = Answer{Zone: l.record.Zone, Settled: l.verification == proven}
	case nominated:
		answer = Answer{Zone: l.nomineeZone, Nominee: l.nominee}
	}
	if !l.states.Unavailable(answer.Zone) {
		return answer
	}
	members := map[string]int{}
	for node, here := range l.pods.perNode {
		members[l.liveZone(node)] += here.pods
	}
	for _, zone := range l.fallingBack {
		members[zone]++
	}
	maps.DeleteFunc(members, func(zone string, _ int) bool { return zone == "" || l.states.Unavailable(zone) })
	answer.FallbackZone, answer.Anchored = fullest(members), !answer.Occupied && l.anchoredIn(answer.Zone)
	if answer.FallbackZone == "" && nominated && !l.states.OutOfService(l.nomineeZone) {
		answer.FallbackZone, answer.Nominee = l.nomineeZone, l.nominee
	}
	return answer
}

func fullest(members map[string]int) (zone string) {
	for _, other := range slices.Sorted(maps.Keys(members)) {
		if members[other] > members[zone] {
			zone = other
		}
	}
	return zone
}

func (l locator) anchoredIn(zone string) bool {
	for _, pod := range l.pods.withClaims {
		if l.outages.Confines(pod, l.labels, zone) {
			return true
		}
	}
	return l.now.Before(l.anchoredUntil)
}

// anyOutside reports whether a member is bound outside zone without having fallen back. Members on unreachable nodes count too.
func (l locator) anyOutside(zone string) bool {
	for name, here := range l.pods.perNode {
		if node := l.node(name); node != nil && here.pods > here.fellBack && l.labels.Of(node) != zone {
			return true
		}
	}
	return false
}

// moves reports whether the fallback zone should become the group's zone, now that no member or volume is left in the old one.
func (l locator) moves(answer Answer) bool {
	if answer.Occupied || answer.Anchored || answer.FallbackZone == "" {
		return false
	}
	for _, pod := range l.pods.bound {
		if fellBack(pod) && l.liveZone(pod.Spec.NodeName) == answer.FallbackZone && l.outages.Leaves(pod, answer.Zone) {
			return true
		}
	}
	return false
}
