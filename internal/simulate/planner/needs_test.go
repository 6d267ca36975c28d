package planner_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhichNodesAGangMayUse(t *testing.T) {
	s := plugintest.New(t, "", newNode("a.0"), plugintest.Admitted(sample.Pod("runs", sample.OnNode("a.0"), asks("cpu=2"))))
	var alike, varied []sample.Option
	for i := range 20 {
		alike = append(alike, sample.All(wholeNode, sample.Label("index", fmt.Sprint(i)), sample.Shuns(v1.LabelHostname, "app=x")))
		varied = append(varied, asks(fmt.Sprint("cpu=", 5+i)))
	}
	for name, c := range map[string]struct {
		members []sample.Option
		want    bool
	}{
		"a member fits":               {[]sample.Option{wholeNode, asks("cpu=2")}, true},
		"too little is free":          {alike, false},
		"it has no GPU":               {[]sample.Option{asks("gpu=1")}, false},
		"they select other nodes":     {[]sample.Option{sample.NodeSelector("pool=other")}, false},
		"too many kinds to ask about": {varied, true},
	} {
		var needs planner.Needs
		for i, shape := range c.members {
			needs.Add(t.Context(), s.Profile, plugintest.Admitted(sample.Pod(fmt.Sprint("m", i), shape)))
		}
		if got := needs.MayUse(s.Nodes()[0]); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
