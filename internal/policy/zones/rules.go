package zones

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Group names the pods of one namespace that share a label's value.
type Group struct {
	Namespace, Key, Value string
}

func (g Group) String() string { return g.Key + "=" + g.Value }

// Rules are a pod's zone settings, with their conflicts settled.
type Rules struct {
	*parsed
	// Group is nil for a pod in no group.
	Group *Group
	// FallbackAfter is how long after its creation the pod accepts only its home.
	FallbackAfter time.Duration
	// OnOutage is set if it also stops holding out while its home zone is down.
	OnOutage bool
	// ReturnAfter is how long the pod must have been away, with room at home, before it is evicted.
	ReturnAfter time.Duration
	// Sharing is nil for a pod that has no share.
	Sharing *Sharing
	// Packing is empty for a pod that is in no gang.
	Packing scope.Packing

	labels      Labels
	ordinal     uint64
	numbered    bool
	ordinalZone string
	hardSpread  bool
	inGang      bool
	created     time.Time
}

// Rules reads a pod's zone settings.
func (p *Policy) Rules(pod *v1.Pod, namespace *v1.Namespace) (*Rules, error) {
	sources := p.Sources(pod, namespace)
	if err := sources.CheckNames(); err != nil {
		return nil, err
	}
	written, err := p.parse(sources)
	if err != nil {
		return nil, err
	}
	rules := &Rules{parsed: written, labels: p.Labels, created: pod.CreationTimestamp.Time, hardSpread: HasHardSpread(pod)}
	if rules.ReturnAfter, err = parseReturn(pod.Annotations); err != nil {
		return nil, err
	}
	_, rules.inGang = podgroups.Of(pod)
	rules.ordinal, rules.numbered = written.ordinalOf(pod)
	if err := rules.applyPacking(); err != nil {
		return nil, err
	}
	if err := rules.applyShares(pod); err != nil {
		return nil, err
	}
	if err := rules.applyOrdinal(); err != nil {
		return nil, err
	}
	if rules.ordinalZone == "" && rules.groupBy.Text != "" {
		if value, member := pod.Labels[rules.groupBy.Text]; member {
			rules.Group = &Group{Namespace: pod.Namespace, Key: rules.groupBy.Text, Value: value}
		}
	}
	// A Namespace's fallback-after must not loosen a pod's own pin.
	if pin, pinned := rules.pin(); pinned && (rules.fallback.Text == "" || rules.fallback.Level > pin.Level) {
		rules.fallback = fallback{after: Never}
	}
	rules.FallbackAfter, rules.OnOutage = rules.fallback.after, rules.fallback.onOutage
	if err := rules.checkOrdinalZone(); err != nil {
		return nil, err
	}
	return rules, nil
}

// HasHardSpread reports whether the pod has a topology spread constraint that can refuse a node.
func HasHardSpread(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == v1.DoNotSchedule
	})
}

// pin returns the setting that ties the pod to one zone.
func (r *Rules) pin() (settings.Value, bool) {
	if r.Group != nil {
		return r.groupBy, true
	}
	return r.byOrdinal.Value, r.ordinalZone != ""
}

// Allows reports whether the zones setting admits zone.
func (r *Rules) Allows(zone string) bool { return r.allows(zone) }

// Allowed returns the entries of the zones setting. An empty list allows any zone.
func (r *Rules) Allowed() []string { return r.allowed.zones }

// Preferred returns the entries of prefer-zones that zones allows, once each.
func (r *Rules) Preferred() []string {
	return slices.DeleteFunc(slices.Clone(r.preferred.distinct.Values()), func(zone string) bool { return !r.allows(zone) })
}

// Deadline returns when the pod stops holding out for its home, if it ever does.
func (r *Rules) Deadline() (time.Time, bool) {
	if r.FallbackAfter == Never {
		return time.Time{}, false
	}
	return r.created.Add(r.FallbackAfter), true
}

// Leaves reports whether the pod stops holding out for a zone because that zone is out of service or unusable.
func (r *Rules) Leaves(zone string, service Service) bool { return r.fallback.leaves(zone, service) }

// MayFallBack reports whether the pod's deadline has passed.
func (r *Rules) MayFallBack(now time.Time) bool {
	deadline, ends := r.Deadline()
	// The API server's clock may be ahead of ours, and zero must still mean at once.
	return ends && (r.FallbackAfter == 0 || !now.Before(deadline))
}
