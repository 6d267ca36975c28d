package explain

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

func (e *explainer) listSettings() {
	for _, d := range settings.Definitions() {
		sources, enabled := setup.Sources(e.profile, d.Plugin, e.Pod, e.namespace)
		value, _ := sources.Get(d.Name) // decide has already reported a value that is too long.
		if value.Level == settings.NotSet {
			continue
		}
		setting := Setting{Name: d.Name, Value: value.Text, Level: value.Level.String()}
		if !enabled {
			setting.Ignored = "the profile disables " + d.Plugin
		} else if value.Text != "" && e.Rules != nil {
			setting.Ignored = e.whyIgnored(value)
		}
		e.out.Settings = append(e.out.Settings, setting)
	}
}

var (
	splitSettings      = []settings.Name{settings.SplitBy, settings.Split, settings.SplitMin}
	overriddenBySpread = []settings.Name{settings.PreferZones, settings.ZoneByOrdinal, settings.GroupBy}
)

// whyIgnored says why a setting has no effect on the pod, or returns "". It only words what the rules have decided.
func (e *explainer) whyIgnored(value settings.Value) string {
	byOrdinal := e.Plan.HomeFrom.Name == settings.ZoneByOrdinal
	sharing := cmp.Or(e.Rules.Sharing, &zones.Sharing{})
	switch {
	case value.Name == settings.PackBy && len(e.Rules.Packing.Keys) == 0:
		if _, member := podgroups.Of(e.Pod); !member {
			return "the pod is in no PodGroup"
		}
		return "a share is more specific"
	case len(e.Rules.Packing.Keys) > 0 && (value.Name == settings.Spread || slices.Contains(splitSettings, value.Name)):
		return "pack-by is more specific"
	case value.Name == settings.Spread && !sharing.Zones.Divides(), slices.Contains(splitSettings, value.Name) && !sharing.Values.Divides():
		if metav1.GetControllerOfNoCopy(e.Pod) == nil {
			return "the pod has no controller"
		}
		if value.Name == settings.Spread {
			return "a more specific setting chooses the zone"
		}
		return "it takes both split and split-by"
	case sharing.Zones.Divides() && slices.Contains(overriddenBySpread, value.Name):
		return "spread chooses the zone"
	case value.Name == settings.ZoneByOrdinal && !byOrdinal:
		if _, found := e.Rules.Ordinal(); !found {
			return "the pod has no ordinal"
		}
		return "group-by is more specific"
	case value.Name == settings.OrdinalFrom && !byOrdinal:
		return "zone-by-ordinal does not choose the zone"
	case value.Name == settings.ReturnAfter && value.Level != settings.PodLevel:
		return "it is read only from the pod"
	case value.Name == settings.ReturnAfter && e.Rules.ReturnAfter != zones.Never && !manifest.IsMovable(e.Pod):
		return "only a ReplicaSet's or StatefulSet's pod is moved"
	case value.Name == settings.GroupBy && byOrdinal:
		return "zone-by-ordinal is more specific"
	case value.Name == settings.GroupBy && e.Rules.Group == nil:
		return "the pod has no such label"
	case value.Name == settings.PreferZones && len(e.Rules.Preferred()) == 0:
		return "zones allows none of them"
	case value.Name == settings.FallbackAfter && value.Text != "never" && e.Rules.FallbackAfter == zones.Never && !e.Rules.OnOutage && e.Rules.Sharing == nil:
		return "it is less specific than the setting that pins the pod"
	}
	return ""
}
