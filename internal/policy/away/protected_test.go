package away

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhichPodsStay(t *testing.T) {
	stateful, safe := sample.OwnedBy("apps/v1", "StatefulSet"), sample.Annotation(safeToEvict, "true")
	for name, tc := range map[string]struct {
		pod      sample.Option
		replicas int
		want     string
	}{
		"plain":                          {sample.All(), 3, ""},
		"a writable hostPath":            {sample.HostPath(false), 3, "data on its node"},
		"a read-only hostPath":           {sample.HostPath(true), 3, ""},
		"a hostPath that is safe":        {sample.All(sample.HostPath(false), safe), 3, ""},
		"one replica's emptyDir of many": {sample.EmptyDir(v1.StorageMediumDefault), 3, ""},
		"the only replica's emptyDir":    {sample.EmptyDir(v1.StorageMediumDefault), 1, "data on its node"},
		"a StatefulSet's emptyDir":       {sample.All(stateful, sample.EmptyDir(v1.StorageMediumDefault)), 3, "data on its node"},
		"that in memory":                 {sample.All(stateful, sample.EmptyDir(v1.StorageMediumMemory)), 3, ""},
		"not safe":                       {sample.Annotation(safeToEvict, "false"), 3, "marked"},
		"safe on completion":             {sample.Annotation(safeToEvict, "on-completion"), 3, "marked"},
		"Karpenter's mark with a time":   {sample.Annotation(doNotDisrupt, "30m"), 3, "marked"},
		"Karpenter's mark switched off":  {sample.Annotation(doNotDisrupt, "false"), 3, ""},
		"a gang's member, though safe":   {sample.All(sample.Gang("train"), safe), 3, "gang"},
		"a member of a native PodGroup":  {sample.SchedulingGroup("train"), 3, "gang"},
		"Kueue's":                        {sample.Label("kueue.x-k8s.io/managed", "true"), 3, "Kueue"},
	} {
		if got := WhyUnmovable(sample.Pod("p", tc.pod), tc.replicas); !strings.Contains(got, tc.want) || (got == "") != (tc.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
