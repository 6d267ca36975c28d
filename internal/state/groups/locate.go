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
	// Occupied is set if members run in Zone, or are on their way there.
	Occupied bool
	// Settled is set once a failed bind can no longer take Zone away.
	Settled bool
	// Nominee is set if the group has Zone, or FallbackZone, only because this member preempts there.
	// Other members must follow it, but the nominee itself may still go elsewhere.
	Nominee types.UID

	// Anchored is set if no member runs in Zone but one has a volume there, and FallbackZone is where
	// the members that have left it are. Both are filled in only while Zone is out of service.
	Anchored     bool
	FallbackZone string
}

// For returns the group's place for a pod with these rules. If they forbid its zone and no
// member is there, it has none, so that the pod founds the group anew elsewhere.
func (a Answer) For(rules *zones.Rules) zones.GroupPlace {
	if !a.Occupied && !rules.Allows(a.Zone) {
		return zones.GroupPlace{}
	}
	return zones.GroupPlace{Zone: a.Zone, Held: a.Occupied || a.Anchored, FallbackZone: a.FallbackZone}
}

// SeenBy leaves out what follows only from the pod's own nomination.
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

// Surroundings are what a group's place depends on, beyond its members and its record.
type Surroundings struct {
	Labels  zones.Labels
	Service zones.Service
	// Node returns nil for one that is gone.
	Node func(name string) *v1.Node
	// Confines reports whether a pod's volumes keep it in a zone. It may be nil.
	Confines func(pod *v1.Pod, zone string) bool

	// awaitsSuccessor is set while the volume of a member that has just gone still holds the group.
	awaitsSuccessor bool
}

// liveZone is "" for a node whose pods hold no group, since they may not run at all.
func (w Surroundings) liveZone(name string) string {
	if node := w.Node(name); node != nil && !outages.Unreachable(node) {
		return w.Labels.Of(node)
	}
	return ""
}

// Locate answers as the scheduler does when no bind is under way. record is nil if there is none, or it has expired.
func Locate(members *Roster, record *Record, w Surroundings) Answer {
	answer := Answer{Zone: members.zone(record, w), Occupied: true, Settled: true}
	if answer.Zone == "" {
		if answer = (Answer{}); record != nil {
			answer = Answer{Zone: record.Zone, Settled: true}
		}
	}
	return members.inOutage(answer, w, nil)
}

// zone returns where members hold the group, or "". Where they disagree, the record's zone wins while
// any member is there, and else the fullest. Those that fell back count only in the record's zone.
func (r *Roster) zone(record *Record, w Surroundings) string {
	members := map[string]int{}
	for node, here := range r.perNode {
		switch zone := w.liveZone(node); {
		case zone == "":
		case record != nil && zone == record.Zone:
			return zone
		default:
			members[zone] += here.pods - here.strays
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

func (r *Roster) anchoredIn(zone string, w Surroundings) bool {
	for _, pod := range r.withClaims {
		if w.Confines != nil && w.Confines(pod, zone) {
			return true
		}
	}
	return w.awaitsSuccessor
}

// inOutage completes the answer for a zone that is out of service or vacant. underWay are the zones of members on their way to a refuge.
func (r *Roster) inOutage(answer Answer, w Surroundings, underWay map[types.UID]string) Answer {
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

// anyOutside reports whether a member could draw the group out of a zone, now or once its node is back.
func (r *Roster) anyOutside(zone string, w Surroundings) bool {
	for name, here := range r.perNode {
		if node := w.Node(name); node != nil && here.pods > here.strays && w.Labels.Of(node) != zone {
			return true
		}
	}
	return false
}
