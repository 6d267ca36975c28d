package explain

import (
	"math"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

func (e *explainer) listSettings() {
	for _, d := range settings.Definitions() {
		sources, enabled := setup.Sources(e.profile, d.Plugin, e.Pod, e.Namespace)
		value, _ := sources.Get(d.Name) // decide has reported a value that is too long.
		if value.Level == settings.NotSet {
			continue
		}
		setting := Setting{Name: d.Name, Value: value.Text, Level: value.Level.String()}
		if !enabled {
			setting.Ignored = "the profile disables " + d.Plugin
		} else if value.Text != "" && e.rules != nil {
			setting.Ignored = e.whyIgnored(value)
		}
		e.out.Settings = append(e.out.Settings, setting)
	}
}

// whyIgnored reads the outcome off the rules, and only puts it into words.
func (e *explainer) whyIgnored(value settings.Value) string {
	byOrdinal := e.plan.HomeFrom.Name == settings.ZoneByOrdinal
	switch {
	case value.Name == settings.ZoneByOrdinal && !byOrdinal:
		if _, found := zones.Ordinal(e.Pod); !found {
			return "the pod has no ordinal"
		}
		return "group-by is more specific"
	case value.Name == settings.GroupBy && byOrdinal:
		return "zone-by-ordinal is more specific"
	case value.Name == settings.GroupBy && e.rules.Group == nil:
		return "the pod has no such label"
	case value.Name == settings.PreferZones && len(e.rules.Preferred()) == 0:
		return "zones allows none of them"
	case value.Name == settings.FallbackAfter && value.Text != "never" && e.rules.FallbackAfter == zones.Never:
		return "it is less specific than the setting that pins the pod"
	}
	return ""
}

func (e *explainer) describeHome() {
	if e.rules == nil || e.plan.Home == "" && e.rules.Group == nil {
		return
	}
	home := &Home{Zone: e.plan.Home, Fallback: "never"}
	if e.plan.Home != "" {
		home.From = e.plan.HomeFrom.Origin()
	}
	if e.rules.Group != nil {
		home.Group = e.rules.Group.String()
	}
	if deadline, ends := e.rules.Deadline(); e.rules.MayFallBack(e.Now) {
		home.Fallback = "open"
	} else if ends {
		home.Fallback, home.FallbackAt = "waiting", deadline.UTC()
		home.SecondsLeft = int64(math.Ceil(deadline.Sub(e.Now).Seconds()))
	}
	e.out.Home = home
}
