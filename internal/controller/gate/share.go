package gate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// shareRecord decides whether the pod's home is required or preferred. Affinity cannot be loosened later, so a home is
// required only if the pod never falls back, or if deleting the pod brings a replacement that need not require it.
func (in Input) shareRecord() shares.Record {
	s, record := in.Share, shares.Record{Pod: in.Pod.UID, Domain: in.Share.Home}
	spreadsOverHome := func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule && (slices.Contains(s.Labels, c.TopologyKey) || c.TopologyKey == v1.LabelTopologyZone || c.TopologyKey == s.SplitBy)
	}
	switch {
	// Only prefer: a hard spread counts only the zones that a pod requires, and a volume bound elsewhere would leave the pod unschedulable.
	case slices.ContainsFunc(in.Pod.Spec.TopologySpreadConstraints, spreadsOverHome), s.Undecided, s.Home == shares.Domain{}:
	case s.Strict:
		record.Required = true
	case s.HoldOut == zones.Never && s.Home.Zone == "": // Only an outage ends this hold-out, but the record would name no zone to watch.
	case s.HoldOut <= 0, !cluster.OfReplicaSet(in.Pod), !in.Profile.Zones.ReplacesGatedPods:
	case in.Backoff != nil:
		record.Backoff = *in.Backoff
	default:
		record.Required, record.Lifted, record.OnOutage = true, in.Situation.Now.UTC().Truncate(time.Millisecond), s.OnOutage
		if s.HoldOut != zones.Never {
			record.HoldOutSeconds = int64((s.HoldOut-1)/time.Second) + 1
		}
	}
	if record.Required {
		// The spare zones are required together with the home, so that the pod does not wait while one of them has room.
		record.Ties, record.SoleZone = s.SpareZones, s.Zones.Even && len(s.Zones.Names()) == 1
	}
	return record
}

// addShare expresses a home in node labels.
func (a *affinity) addShare(zoneKey string, s zones.Share, record shares.Record) {
	var zone, value []v1.NodeSelectorRequirement
	if s.Home.Zone != "" && s.Allows(s.Home.Zone) {
		zone = oneOf(zoneKey, s.Home.Zone)
	}
	if s.Home.Value != "" {
		value = oneOf(s.SplitBy, s.Home.Value)
	}
	if record.Required {
		if len(zone) > 0 && len(record.Ties) > 0 {
			a.prefer(100, zone...)
			zone = oneOf(zoneKey, record.Zones()...)
		}
		a.require(slices.Concat(zone, value)...)
		return
	}
	// Scores are normalized to the best feasible node. So the weights fall steeply: the home wins clearly, and if it is full, the next choice does.
	if len(a.preferred) > 0 {
		a.prefer(5, value...) // The pod's order of zones must outweigh its share.
	} else {
		a.prefer(100, slices.Concat(zone, value)...)
	}
	if len(zone) > 0 && len(value) > 0 {
		a.prefer(20, value...)
		a.prefer(10, zone...)
	}
	if names := s.Values.Names(); len(names) > 1 {
		a.prefer(2, oneOf(s.SplitBy, names...)...)
	}
	if names := s.Zones.Names(); len(names) > 1 && !s.Zones.Even {
		a.prefer(2, oneOf(zoneKey, names...)...)
	}
}
