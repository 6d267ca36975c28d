package zones

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// parse reads the settings that a pod can inherit, and refuses those that no pod could follow.
func parse(in *settings.Reader) (*Rules, error) {
	r := &Rules{
		allowed:     settings.Read(in, settings.Zones, parseZones),
		preferred:   settings.Read(in, settings.PreferZones, parseZones),
		byOrdinal:   settings.Read(in, settings.ZoneByOrdinal, parseZones),
		groupBy:     settings.Read(in, settings.GroupBy, parseLabelKey),
		ordinalFrom: settings.Read(in, settings.OrdinalFrom, parseLabelKey),
		fallback:    settings.Read(in, settings.FallbackAfter, parseFallback),
		spread:      settings.Read(in, settings.Spread, weights(shares.ParseSpread)),
		splitBy:     settings.Read(in, settings.SplitBy, parseLabelKey),
		split:       settings.Read(in, settings.Split, weights(shares.ParseSplit)),
		packBy:      settings.Read(in, settings.PackBy, parsePacking),
	}
	floors := settings.Read(in, settings.SplitMin, weights(shares.ParseFloors))
	const twoHomes = "both choose the home zone"
	err := cmp.Or(in.Err,
		contradiction(r.byOrdinal.Value, twoHomes, r.groupBy),
		contradiction(r.spread.Value, twoHomes, r.preferred.Value, r.byOrdinal.Value, r.groupBy),
		r.completeSplit(floors))
	if err != nil {
		return nil, err
	}
	return r, contradiction(r.packBy.Value, "one keeps pods together and the other apart", r.spread.Value, r.split.Value)
}

// contradiction returns an error if setting and one of its rivals are both on at the same level, so that neither outranks the other.
func contradiction(setting settings.Value, why string, rivals ...settings.Value) error {
	for _, rival := range rivals {
		if setting.On() && rival.On() && setting.Level == rival.Level {
			return setting.Errorf("contradicts %s: %s, so remove one", rival.Origin(), why)
		}
	}
	return nil
}

func parseZones(value settings.Value) (settings.List, error) {
	list, err := value.List(validation.IsValidLabelValue)
	return list, cmp.Or(err, value.CheckCase(list.Entries, shares.Even))
}

func parseLabelKey(value settings.Value) (settings.Value, error) {
	if value.Text == "" {
		return value, nil
	}
	if problems := validation.IsQualifiedName(value.Text); len(problems) > 0 {
		return value, value.Errorf("%s is not one label key: %s", message.Quote(value.Text), problems[0])
	}
	return value, nil
}

// completeSplit checks split against split-by, and adds the floors of split-min to it.
func (r *Rules) completeSplit(floors weightList) error {
	switch {
	// Switching off split or split-by also switches off a split or split-min that is inherited from a less specific level.
	case !r.split.On() && r.split.Level < floors.Level, !r.splitBy.On() && r.splitBy.Level < r.split.Level:
		r.split = weightList{}
		return nil
	case r.split.On() && !r.splitBy.On():
		return r.split.Errorf("it needs %s, the node label that has these values", settings.SplitBy.Key())
	}
	var unlisted string
	if r.split.Weights, unlisted = r.split.WithFloors(floors.Weights); unlisted != "" {
		return floors.Errorf("%s has a floor, but %s does not list it: add it there, with weight 0 if it gets no more", message.Quote(unlisted), settings.Split.Key())
	}
	return nil
}

type weightList struct {
	settings.Value
	shares.Weights
}

func weights(parse func(settings.Value) (shares.Weights, error)) func(settings.Value) (weightList, error) {
	return func(value settings.Value) (weightList, error) {
		parsed, err := parse(value)
		return weightList{value, parsed}, err
	}
}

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

func parsePacking(value settings.Value) (pack packList, _ error) {
	list, err := value.List(validation.IsQualifiedName)
	pack.Value, pack.Keys = value, list.Entries
	if err := cmp.Or(err, value.CheckCase(pack.Keys, Anywhere)); err != nil || !value.On() {
		return pack, err
	}
	if last := len(pack.Keys) - 1; pack.Keys[last] == Anywhere {
		pack.Keys, pack.Anywhere = pack.Keys[:last], true
	}
	switch {
	case len(pack.Keys) == 0 || slices.Contains(pack.Keys, Anywhere):
		return pack, value.Errorf("%q can only end the list, after at least one node label", Anywhere)
	case len(pack.Keys) > maxPackLabels:
		return pack, value.Errorf("it has %d node labels, and may have %d", len(pack.Keys), maxPackLabels)
	}
	for i, key := range pack.Keys {
		if slices.Contains(pack.Keys[:i], key) {
			return pack, value.Errorf("it names %s twice", message.Quote(key))
		}
	}
	return pack, nil
}
