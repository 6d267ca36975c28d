package cluster

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestGroupZone(t *testing.T) {
	now := time.Now()
	idleFor := func(idle time.Duration) *groups.Record {
		return &groups.Record{Zone: "a", TTL: time.Hour, IdleSince: now.Add(-idle)}
	}
	inB := sample.OnNode("b1")
	for name, c := range map[string]struct {
		record *groups.Record
		member sample.Option
		want   groups.Answer
	}{
		"no record":        {nil, sample.All(), groups.Answer{}},
		"record":           {idleFor(time.Minute), sample.All(), groups.Answer{Zone: "a", Settled: true}},
		"expired record":   {idleFor(time.Hour), sample.All(), groups.Answer{}},
		"member elsewhere": {idleFor(time.Minute), inB, groups.Answer{Zone: "b", Occupied: true, Settled: true}},
		"member fell back": {idleFor(time.Minute), sample.All(inB, sample.Annotation(settings.FellBackFrom, "a")), groups.Answer{Zone: "a", Settled: true}},
	} {
		got := GroupZone(c.record, []*v1.Pod{sample.Pod("member", c.member)}, []*v1.Node{sample.Node("b1", "b")}, zones.Labels{sample.Zone}, now)
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
