package gate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// Share is a pod's share, and how the gate writes it into node affinity.
type Share struct {
	zones.Share
	// Required is set if the home goes into the required node affinity. Otherwise it is preferred.
	Required bool
	// Replaces is set if the pod is deleted once it has been unschedulable for its hold-out.
	Replaces bool
	// spareZones are required together with the home, so that the pod does not wait while one of them has room.
	spareZones []string
	// backedOff is set if Required and Replaces are false only because the workload is in a back-off.
	backedOff bool
}

// ShareOf decides whether a home is required or preferred. Affinity cannot be loosened later, so a home is required
// only if the pod never falls back, or if deleting the pod brings a replacement that need not require it.
func ShareOf(pod *v1.Pod, answer workloads.Answer, policy *zones.Policy, inBackoff bool) *Share {
	s := &Share{Share: answer.Share, spareZones: answer.SpareZones}
	switch {
	// Only prefer: a hard spread counts only the zones that a pod requires, and a volume bound elsewhere would leave the pod unschedulable.
	case hasHardSpreadOver(pod, s.Labels, s.SplitBy), answer.Undecided, s.Home == shares.Domain{}:
	case s.Strict:
		s.Required = true
	case s.HoldOut == zones.Never && s.Home.Zone == "": // Only an outage ends this hold-out, but the record would name no zone to watch.
	case s.HoldOut > 0 && workloads.OfReplicaSet(pod) && policy.ReplacesGatedPods:
		s.Required, s.Replaces, s.backedOff = !inBackoff, !inBackoff, inBackoff
	}
	return s
}

func hasHardSpreadOver(pod *v1.Pod, zoneLabels zones.Labels, splitBy string) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule && (slices.Contains(zoneLabels, c.TopologyKey) || c.TopologyKey == v1.LabelTopologyZone || c.TopologyKey == splitBy)
	})
}

// Record returns what is stored on the pod, so that the next leader can count the pod and end its hold-out.
func (s *Share) Record(pod *v1.Pod, now time.Time, backoff shares.Backoff) shares.Record {
	record := shares.Record{Pod: pod.UID, Domain: s.Home, Required: s.Required, SoleZone: s.Required && s.Zones.Even && len(s.Zones.Names()) == 1}
	if s.Required {
		record.Ties = s.spareZones
	}
	if s.Replaces {
		if record.Lifted, record.OnOutage = now.UTC().Truncate(time.Millisecond), s.OnOutage(); s.HoldOut != zones.Never {
			record.HoldOutSeconds = int64((s.HoldOut-1)/time.Second) + 1
		}
	}
	if s.backedOff {
		record.Backoff = backoff
	}
	return record
}

// affinity expresses the home in node labels. afterZones is set if the pod has other zone preferences, which must outweigh these.
func (s *Share) affinity(zoneKey string, afterZones bool) (required []v1.NodeSelectorRequirement, preferred []v1.PreferredSchedulingTerm) {
	var zone, value []v1.NodeSelectorRequirement
	if s.Home.Zone != "" && s.Allows(s.Home.Zone) {
		zone = oneOf(zoneKey, s.Home.Zone)
	}
	if s.Home.Value != "" {
		value = oneOf(s.SplitBy, s.Home.Value)
	}
	prefer := func(weight int32, requirements []v1.NodeSelectorRequirement) {
		if len(requirements) > 0 {
			preferred = append(preferred, v1.PreferredSchedulingTerm{Weight: weight, Preference: v1.NodeSelectorTerm{MatchExpressions: requirements}})
		}
	}
	if s.Required {
		if len(zone) > 0 && len(s.spareZones) > 0 {
			prefer(100, zone)
			zone = oneOf(zoneKey, append([]string{s.Home.Zone}, s.spareZones...)...)
		}
		return slices.Concat(zone, value), preferred
	}
	// Scores are normalized to the best feasible node. So the weights fall steeply: the home wins clearly, and if it is full, the next choice does.
	if afterZones {
		prefer(5, value)
	} else {
		prefer(100, slices.Concat(zone, value))
	}
	if len(zone) > 0 && len(value) > 0 {
		prefer(20, value)
		prefer(10, zone)
	}
	if names := s.Values.Names(); len(names) > 1 {
		prefer(2, oneOf(s.SplitBy, names...))
	}
	if names := s.Zones.Names(); len(names) > 1 && !s.Zones.Even {
		prefer(2, oneOf(zoneKey, names...))
	}
	return nil, preferred
}
