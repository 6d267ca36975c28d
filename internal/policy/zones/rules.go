package zones

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Group names the pods of one namespace that share a label's value.
type Group struct {
	Namespace, Key, Value string
}

func (g Group) String() string { return g.Key + "=" + g.Value }

// Rules are a pod's zone settings, with their conflicts settled.
type Rules struct {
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

	// The settings as written. One that another overrides is reset.
	allowed, preferred, byOrdinal settings.List
	groupBy, ordinalFrom, splitBy settings.Value
	spread, split                 weightList
	packBy                        packList
	fallback                      fallback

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
	r, err := parse(p.Sources(pod, namespace).Reader())
	if err != nil {
		return nil, err
	}
	if r.ReturnAfter, err = parseReturn(pod.Annotations); err != nil {
		return nil, err
	}
	r.labels, r.created, r.hardSpread = p.Labels, pod.CreationTimestamp.Time, HasHardSpread(pod)
	_, r.inGang = podgroups.Of(pod)
	r.ordinal, r.numbered = r.ordinalOf(pod)
	// In this order: a gang's packing can override its shares, and a spread its pin.
	if err := cmp.Or(r.applyPacking(), r.applyShares(pod), r.applyPin(pod)); err != nil {
		return nil, err
	}
	return r, nil
}

// applyPacking sets r.Packing and drops the shares, unless one of those outranks pack-by.
func (r *Rules) applyPacking() error {
	switch pack := r.packBy.Value; {
	case !pack.On():
	case !r.inGang:
		return inapplicable(pack, "the pod is in no PodGroup, so there is no gang to pack: give it the label "+podgroups.Label+", or spec.schedulingGroup")
	case !r.spread.Outranks(pack) && !r.split.Outranks(pack):
		r.Packing, r.spread, r.split = r.packBy.Packing, weightList{}, weightList{}
	}
	return nil
}

// applyShares sets r.Sharing. A spread drops the other settings that give a home, unless one of those outranks it.
func (r *Rules) applyShares(pod *v1.Pod) error {
	spread := r.spread.Value
	if metav1.GetControllerOfNoCopy(pod) == nil {
		const cause = "the pod has no controller, so there is no workload to divide: create it with a Deployment, StatefulSet or Job"
		return cmp.Or(inapplicable(spread, cause), inapplicable(r.split.Value, cause))
	}
	_, member := pod.Labels[r.groupBy.Text]
	pinned := member && r.groupBy.Outranks(spread) || r.byOrdinal.Outranks(spread) && (r.numbered || r.byOrdinal.Level == settings.PodLevel)
	spreads := spread.On() && !pinned && !r.preferred.Outranks(spread)
	if !spreads && !r.split.On() {
		return nil
	}
	s := &Sharing{Labels: r.labels, Allows: r.Allows, fallback: r.fallback}
	if r.split.On() {
		s.Values, s.Split, s.SplitBy = r.split.Weights, r.split.Value, r.splitBy.Text
	}
	if r.Sharing = s; !spreads {
		return nil
	}
	r.preferred, r.byOrdinal, r.groupBy = settings.List{}, settings.List{}, settings.Value{}
	if s.Zones, s.Spread = r.spread.Only(r.Allows), spread; !s.Zones.Usable() {
		return spread.Errorf("it gives no share to a zone of %s (%s), so they contradict each other", r.allowed.Origin(), message.QuoteAll(r.allowed.Entries))
	}
	return nil
}

// applyPin ties the pod to its ordinal's zone or to its group, and settles when it may fall back.
func (r *Rules) applyPin(pod *v1.Pod) error {
	if list := r.byOrdinal; list.On() && !r.groupBy.Outranks(list.Value) {
		if r.numbered {
			r.ordinalZone = list.Entries[r.ordinal%uint64(len(list.Entries))]
		} else if err := inapplicable(list.Value, "the pod has no ordinal: "+r.ordinalRemedy()); err != nil {
			return err
		}
	}
	if value, member := pod.Labels[r.groupBy.Text]; member && r.groupBy.On() && !r.ByOrdinal() {
		r.Group = &Group{Namespace: pod.Namespace, Key: r.groupBy.Text, Value: value}
	}
	// A Namespace's fallback-after must not loosen a pod's own pin.
	if pin, pinned := r.pin(); pinned && (!r.fallback.On() || pin.Outranks(r.fallback.Value)) {
		r.fallback = fallback{after: Never}
	}
	r.FallbackAfter, r.OnOutage = r.fallback.after, r.fallback.onOutage
	if r.ByOrdinal() && !r.Allows(r.ordinalZone) && r.FallbackAfter == Never && !r.OnOutage {
		return r.byOrdinal.Errorf("ordinal %d belongs in zone %s, which contradicts %s (%s)",
			r.ordinal, message.Quote(r.ordinalZone), r.allowed.Origin(), message.QuoteAll(r.allowed.Entries))
	}
	return nil
}

// inapplicable returns the error for a setting that cannot apply to the pod. It is nil if the pod only inherits the setting, which is then ignored.
func inapplicable(setting settings.Value, cause string) error {
	if setting.On() && setting.Level == settings.PodLevel {
		return setting.Errorf("%s", cause)
	}
	return nil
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
	return r.byOrdinal.Value, r.ByOrdinal()
}

// Allows reports whether the zones setting admits zone.
func (r *Rules) Allows(zone string) bool {
	return len(r.allowed.Entries) == 0 || r.allowed.Distinct.Has(zone)
}

// Allowed returns the entries of the zones setting. An empty list allows any zone.
func (r *Rules) Allowed() []string { return r.allowed.Entries }

// Preferred returns the entries of prefer-zones that zones allows, once each.
func (r *Rules) Preferred() []string {
	return slices.DeleteFunc(slices.Clone(r.preferred.Distinct.Values()), func(zone string) bool { return !r.Allows(zone) })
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
	holds, _ := r.holdsOutFor(r.FallbackAfter, now)
	return !holds
}

// HoldsOut reports whether the pod accepts only its share's home. until is zero if that never ends.
func (r *Rules) HoldsOut(share *Share, now time.Time) (holds bool, until time.Time) {
	return r.holdsOutFor(share.HoldOut, now)
}

func (r *Rules) holdsOutFor(length time.Duration, now time.Time) (holds bool, until time.Time) {
	// The API server's clock may be ahead of ours, and zero must still mean at once.
	if end := r.created.Add(length); length > 0 && length != Never && now.Before(end) {
		return true, end
	}
	return length == Never, time.Time{}
}
