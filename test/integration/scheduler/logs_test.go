package scheduler_test

import (
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestTheLogTellsDecisionsAndSteps(t *testing.T) {
	f := gangCluster(t, "a")
	podGroup(f, "g", "{minMember: 2}")
	podGroup(f, "large", "{minMember: 1}")
	s := f.StartScheduler("--v=4")
	f.AddPods("member", 2, inZonalGang("g"))
	f.AddPod("too-large", inGang("large"), sample.CPU("5"))
	f.AddPod("falls-back", prefers("absent"))
	for _, line := range [][]string{
		{"The gang lets its member try", "/member-", `zones=["a"]`},
		{"The gang is complete", `zone="a"`, "members=2"},
		{"The gang rests", "large", "does not fit"},
		{"record", `group="scheduling.x-k8s.io/pod-group=g"`, `zone="a"`},
		{"fell back", "/falls-back", `home="absent"`, `zone="a"`},
		{"Filtered and scored", "/falls-back", `node="a1"`},
	} {
		s.AwaitLog(line...)
	}
}
