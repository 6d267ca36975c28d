package zones

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// Anywhere, as the last entry of pack-by, lets a gang span several topology domains of the last label.
	Anywhere = "any"
	// maxPackLabels bounds the gang planner's work, which grows with each label.
	maxPackLabels = 8
)

type packList struct {
	settings.Value
	scope.Packing
}

// parsePacking must run after spread and split are parsed, since it checks pack-by against them.
func parsePacking(sources settings.Sources, written *parsed) (err error) {
	pack := &written.packBy
	if pack.Value, err = sources.Get(settings.PackBy); err != nil {
		return err
	}
	keys, err := pack.List(validation.IsQualifiedName)
	if err != nil || len(keys) == 0 {
		return err
	}
	if err := pack.CheckCase(keys, Anywhere); err != nil {
		return err
	}
	if pack.Anywhere = keys[len(keys)-1] == Anywhere; pack.Anywhere {
		keys = keys[:len(keys)-1]
	}
	switch {
	case len(keys) == 0 || slices.Contains(keys, Anywhere):
		return pack.Errorf("%q can only end the list, after at least one node label", Anywhere)
	case len(keys) > maxPackLabels:
		return pack.Errorf("it has %d node labels, and may have %d", len(keys), maxPackLabels)
	}
	for i, key := range keys {
		if slices.Contains(keys[:i], key) {
			return pack.Errorf("it names %s twice", message.Quote(key))
		}
	}
	for _, share := range []weightList{written.spread, written.split} {
		if share.Divides() && share.Level == pack.Level {
			return pack.Errorf("contradicts %s: one keeps pods together and the other apart, so remove one", share.Origin())
		}
	}
	pack.Keys = keys
	return nil
}

// applyPacking settles a conflict between pack-by and spread or split: the setting from the more specific level wins.
func (r *Rules) applyPacking() error {
	if len(r.packBy.Keys) == 0 {
		return nil
	}
	if !r.inGang {
		if r.packBy.Level == settings.PodLevel {
			return r.packBy.Errorf("the pod is in no PodGroup, so there is no gang to pack: give it the label %s, or spec.schedulingGroup", podgroups.Label)
		}
		return nil
	}
	if slices.ContainsFunc([]weightList{r.spread, r.split}, func(share weightList) bool { return share.Divides() && share.Level < r.packBy.Level }) {
		return nil
	}
	r.Packing, r.spread, r.split = r.packBy.Packing, weightList{}, weightList{}
	return nil
}

// together is what the pod's settings mean for its gang as a whole.
func (r *Rules) together(plan Plan, s Situation) scope.Together {
	t := scope.Together{Packing: r.Packing, Ordinal: r.ordinal, Numbered: r.numbered, Changes: plan.Changes}
	if r.Group == nil {
		return t
	}
	t.Group, t.Scatters = r.Group.String(), r.MayFallBack(s.Now)
	if t.Zone = plan.GroupZone; plan.FallsBack {
		t.Zone = plan.FallbackZone
	}
	if deadline, ends := r.Deadline(); ends && !t.Scatters {
		t.Changes = deadline
	}
	return t
}
