package homes

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Decision is where a pod's zone settings let it go, before shares are applied. If the pod would choose its group's zone, Plan may
// allow more zones than the scheduler, which also considers the other waiting members. Those never make it refuse the pod.
type Decision struct {
	Profile   *config.Profile
	Rules     *zones.Rules
	Situation zones.Situation
	Plan      zones.Plan
	// Refusal is set if the pod may go nowhere for now.
	Refusal error
}

// Decide applies a pod's zone settings. It returns nil if they do not apply to the pod (see Follows), or are invalid.
func (s *Survey) Decide(pod *v1.Pod) *Decision {
	profile := s.Setup.ProfileFor(pod.Spec.SchedulerName)
	if !s.Follows(pod) {
		return nil
	}
	rules := s.Rules(pod)
	if rules == nil {
		return nil
	}
	d, labels := &Decision{Profile: profile, Rules: rules, Situation: zones.Situation{Now: s.Now}}, profile.Zones.Labels
	if !settings.OfDaemonSet(pod) {
		d.Situation.Service = s.Service(labels)
	}
	if rules.Group != nil {
		d.Situation.Group = s.Locate(*rules.Group, labels).For(rules)
	}
	d.Situation.NewVolume = s.Volumes(pod).Misplaceable(rules.ByOrdinal())
	d.Situation.VolumeZones = s.VolumeZones(pod, labels, append(slices.Clone(d.Situation.Service.ClosedZones()), d.Situation.Group.Zone)...)
	d.Plan, d.Refusal = rules.Plan(d.Situation)
	return d
}

// Rules returns the pod's parsed zone settings, or nil if they are invalid or its profile has no ZonePlacement.
func (s *Survey) Rules(pod *v1.Pod) *zones.Rules {
	policy := s.Setup.ProfileFor(pod.Spec.SchedulerName).Zones
	if policy == nil {
		return nil
	}
	rules, _ := policy.Rules(pod, s.namespaceOf(pod))
	return rules
}

var blankNamespace = &v1.Namespace{}

func (s *Survey) namespaceOf(pod *v1.Pod) *v1.Namespace {
	return cmp.Or(s.namespaces[pod.Namespace], blankNamespace)
}

// Follows reports whether zone settings apply to the pod: this scheduler places it, or it goes through the gate. A lifted gate
// may leave no trace but node affinity, so a pod with both node affinity and a setting is assumed to have been gated.
func (s *Survey) Follows(pod *v1.Pod) bool {
	namespace := s.namespaceOf(pod)
	if _, resolved := shares.RecordOf(pod); resolved || s.Setup.Serves(pod.Spec.SchedulerName) || gate.Gated(pod) || namespace.Labels[manifest.GateLabel] == "true" {
		return true
	}
	isSetting := func(key string) bool { return strings.HasPrefix(key, settings.Prefix) }
	return pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil &&
		(slices.ContainsFunc(slices.Collect(maps.Keys(pod.Annotations)), isSetting) || slices.ContainsFunc(slices.Collect(maps.Keys(namespace.Annotations)), isSetting))
}

// Members returns the pods of a group.
func (s *Survey) Members(group zones.Group) []*v1.Pod {
	if all := (zones.Group{Namespace: group.Namespace, Key: group.Key}); !s.indexed[all] {
		s.indexed[all] = true
		for _, pod := range s.podsIn[group.Namespace] {
			if value, member := groups.MemberOf(pod, group.Key); member {
				all.Value = value
				s.members[all] = append(s.members[all], pod)
			}
		}
	}
	return s.members[group]
}

// Locate returns a group's zone and fallback zone, from its members and its record.
func (s *Survey) Locate(group zones.Group, labels zones.Labels) groups.Answer {
	id := groups.ID{Group: group, ZoneLabel: labels[0]}
	return memoize(s.places, id, func() groups.Answer {
		var members groups.MemberSet
		for _, pod := range s.Members(group) {
			members.Add(pod)
		}
		return groups.Locate(&members, s.records[id], groups.ClusterState{
			Labels: labels, Service: s.Service(labels), Node: s.Node,
			Confines: func(pod *v1.Pod, zone string) bool {
				return slices.Equal(s.VolumeZones(pod, labels, zone), []string{zone})
			},
		})
	})
}

// Successor approximates the pod that would replace a bound pod. It keeps the name, the UID and what the gate wrote.
func (s *Survey) Successor(pod *v1.Pod) *v1.Pod {
	next := *pod
	next.Spec.NodeName, next.DeletionTimestamp, next.CreationTimestamp, next.Status = "", nil, metav1.NewTime(s.Now), v1.PodStatus{}
	next.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(volume v1.Volume) bool { return volume.Ephemeral != nil })
	return &next
}
