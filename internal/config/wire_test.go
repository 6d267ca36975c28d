package config_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
)

func TestThePluginsRunFirstWhateverTheProfileLists(t *testing.T) {
	for _, plugins := range []string{
		"{}",
		"{multiPoint: {enabled: [{name: ZoneAnnotate}, {name: NodeSelector}]}}",
		"{bind: {enabled: [{name: DefaultBinder}]}, filter: {enabled: [{name: NodeAffinity}, {name: ZonePlacement}]}}",
		"{multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}]}}",
		"{filter: {disabled: [{name: '*'}]}, bind: {disabled: [{name: '*'}]}}",
	} {
		enabled := plugintest.New(t, "{plugins: "+plugins+"}").Profile.ListPlugins()
		var got []string
		for _, plugin := range slices.Concat(enabled.Filter.Enabled[:3], enabled.Bind.Enabled[:2]) {
			got = append(got, plugin.Name)
		}
		if want := "NodeSelector ZonePlacement ZoneAnnotate ZonePlacement ZoneAnnotate"; strings.Join(got, " ") != want {
			t.Errorf("%s: filters and binders start with %v", plugins, got)
		}
	}
}
