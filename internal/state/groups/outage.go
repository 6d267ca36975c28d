package groups

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// successorLag is how long a deleted member's volume still keeps its group in the zone, since the pod is likely to be created again.
const successorLag = 30 * time.Second

// Outages is what a Store needs to know about zones out of service.
type Outages interface {
	Service(labels zones.Labels) zones.Service
	// Confines reports whether a pod's volumes keep it in a zone.
	Confines(pod *v1.Pod, labels zones.Labels, zone string) bool
	// Leaves reports whether a pod's settings let it leave a zone that is out of service.
	Leaves(pod *v1.Pod, zone string) bool
}

func (s *Store) surroundings(e *entry) ClusterState {
	return ClusterState{
		Labels: e.labels, Service: s.outages.Service(e.labels), awaitsSuccessor: s.clock.Now().Before(e.anchoredUntil),
		Node: func(name string) *v1.Node {
			node, _ := s.nodes.Get(name)
			return node
		},
		Confines: func(pod *v1.Pod, zone string) bool { return s.outages.Confines(pod, e.labels, zone) },
	}
}

// inOutage completes the answer for an unavailable zone with what only this process knows: Bindings in flight, and the nominee.
func (s *Store) inOutage(e *entry, members *MemberSet, answer Answer, w ClusterState) Answer {
	if !w.Service.Unavailable(answer.Zone) {
		return answer
	}
	answer = members.inOutage(answer, w, e.fallingBack)
	if answer.FallbackZone == "" && e.pods.pending[e.nominee] != nil && !w.Service.Out(e.nomineeZone) {
		answer.FallbackZone, answer.Nominee = e.nomineeZone, e.nominee
	}
	return answer
}

// noteDeparture starts the successorLag if a member that has gone had a volume in the group's zone, and that zone is unavailable.
func (s *Store) noteDeparture(f *podSet, pod *v1.Pod) {
	for _, e := range f.entries {
		if zone := e.recordedZone(); f.withClaims[pod.UID] != nil && s.outages.Service(e.labels).Unavailable(zone) && s.outages.Confines(pod, e.labels, zone) {
			e.anchoredUntil = s.clock.Now().Add(successorLag)
		}
	}
}

// movesTo returns the fallback zone if it should become the group's zone, now that no member or volume is left in the old one, or "".
func (s *Store) movesTo(e *entry, answer Answer) string {
	if wait := e.anchoredUntil.Sub(s.clock.Now()); wait > 0 {
		s.queue.AddAfter(e.id, wait)
	}
	if answer.Occupied || answer.Anchored || answer.FallbackZone == "" {
		return ""
	}
	w := s.surroundings(e)
	for _, pod := range e.pods.fellBack {
		if w.liveZone(pod.Spec.NodeName) == answer.FallbackZone && s.outages.Leaves(pod, answer.Zone) {
			return answer.FallbackZone
		}
	}
	return ""
}

// ReserveFallback counts the pod in zone, as its group's fallback zone, at once, so that the next member goes there too.
// That lasts until the informer shows the pod bound, or failed is called.
func (s *Store) ReserveFallback(group zones.Group, labels zones.Labels, pod types.UID, zone string) (failed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, labels)
	if e.lastAnswer.FallbackZone != zone {
		s.log(e, zone).V(2).Info("Chose a refuge for the group", "cause", "its zone is out of service", "podUID", pod)
	}
	put(&e.fallingBack, pod, zone)
	s.refresh(e)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, found := take(&e.fallingBack, pod); found && s.find(e.id) == e {
			s.changed(e)
		}
	}
}

// ServiceChanged must be called when a zone goes out of service or returns.
func (s *Store) ServiceChanged() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.podSets {
		// A copy, because changed may drop the entry from the list.
		for _, e := range slices.Clone(f.entries) {
			if !f.empty() {
				s.changed(e)
			}
		}
	}
}
