package groups

import (
	"maps"
	"slices"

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

// ClusterState are what a group's zone depends on, beyond its members and its record.
type ClusterState struct {
	Labels  zones.Labels
	Service zones.Service
	// Node returns nil for a node that does not exist.
	Node func(name string) *v1.Node
	// Confines reports whether a pod's volumes keep it in a zone. It may be nil.
	Confines func(pod *v1.Pod, zone string) bool

	// awaitsSuccessor is set while the volume of a member that was just deleted still keeps the group in its zone.
	awaitsSuccessor bool
}

// liveZone returns a node's zone, or "" if the node is gone or unreachable: its pods may not be running, so they do not count.
func (w ClusterState) liveZone(name string) string {
	if node := w.Node(name); node != nil && !outages.Unreachable(node) {
		return w.Labels.Of(node)
	}
	return ""
}

// Locate returns where a group is, as the scheduler would with no Binding in flight. record is nil if there is none, or it has expired.
func Locate(members *MemberSet, record *Record, w ClusterState) Answer {
	answer := Answer{Zone: members.zone(record, w), Occupied: true, Settled: true}
	if answer.Zone == "" {
		if answer = (Answer{}); record != nil {
			answer = Answer{Zone: record.Zone, Settled: true}
		}
	}
	return members.inOutage(answer, w, nil)
}

// zone returns the zone of the bound members, or "". If they are in several, the record's zone wins while any
// member is there, and else the zone with the most. Members that fell back count only in the record's zone.
func (r *MemberSet) zone(record *Record, w ClusterState) string {
	members := map[string]int{}
	for node, here := range r.perNode {
		switch zone := w.liveZone(node); {
		case zone == "":
		case record != nil && zone == record.Zone:
			return zone
		default:
			members[zone] += here.pods - here.fellBack
		}
	}
	zone := fullest(members)
	if zone != "" && record != nil && (record.Moved || w.Service.Unavailable(record.Zone) && r.anchoredIn(record.Zone, w)) {
		return ""
	}
	return zone
}

func fullest(members map[string]int) (zone string) {
	for _, other := range slices.Sorted(maps.Keys(members)) {
		if members[other] > members[zone] {
			zone = other
		}
	}
	return zone
}

func (r *MemberSet) anchoredIn(zone string, w ClusterState) bool {
	for _, pod := range r.withClaims {
		if w.Confines != nil && w.Confines(pod, zone) {
			return true
		}
	}
	return w.awaitsSuccessor
}

// inOutage sets Anchored and FallbackZone if the zone is unavailable. underWay are the zones of members that fall back but are not bound yet.
func (r *MemberSet) inOutage(answer Answer, w ClusterState, underWay map[types.UID]string) Answer {
	if !w.Service.Unavailable(answer.Zone) {
		return answer
	}
	members := map[string]int{}
	for node, here := range r.perNode {
		members[w.liveZone(node)] += here.pods
	}
	for _, zone := range underWay {
		members[zone]++
	}
	maps.DeleteFunc(members, func(zone string, _ int) bool { return zone == "" || w.Service.Unavailable(zone) })
	answer.FallbackZone, answer.Anchored = fullest(members), !answer.Occupied && r.anchoredIn(answer.Zone, w)
	return answer
}

// anyOutside reports whether a member is bound outside zone without having fallen back. Members on unreachable nodes count too.
func (r *MemberSet) anyOutside(zone string, w ClusterState) bool {
	for name, here := range r.perNode {
		if node := w.Node(name); node != nil && here.pods > here.fellBack && w.Labels.Of(node) != zone {
			return true
		}
	}
	return false
}
