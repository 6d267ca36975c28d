package scheduler_test

import (
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestTheLogTellsDecisionsAndSteps(t *testing.T) {
	f := gangCluster(t, "a")
	f.ApplyPodGroup("g", "minMember: 2")
	f.ApplyPodGroup("large", "minMember: 1")
	s := f.StartScheduler("--v=4")
	f.AddPods("member", 2, inZonalGang("g"))
	f.AddPod("too-large", sample.Gang("large"), sample.CPU("5"))
	f.AddPod("falls-back", prefers("absent"))
	for _, line := range [][]string{
		{"The gang has a plan", `/g"`, `domain="topology.kubernetes.io/zone a"`, "members=2"},
		{"The member takes its assigned node", "/member-", `node="a1"`},
		{"The gang is complete", `/g"`, `domain="topology.kubernetes.io/zone a"`, "members=2"},
		{"The gang waits", `/large"`, "does not fit"},
		{"record", `group="scheduling.x-k8s.io/pod-group=g"`, `zone="a"`},
		{"fell back", "/falls-back", `home="absent"`, `zone="a"`},
		{"Filtered and scored", "/falls-back", `node="a1"`},
	} {
		s.AwaitLog(line...)
	}
}
