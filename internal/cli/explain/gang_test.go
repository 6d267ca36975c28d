package explain

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

const (
	memberMetadata = "labels: {scheduling.x-k8s.io/pod-group: train}, annotations: {zone-scheduler.io/pack-by: rack}"
	memberSpec     = "schedulerName: zone-scheduler, containers: [{name: c, resources: {requests: {cpu: 1}}}]"
)

func podGroup(spec string) string {
	return "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {" + spec + "}}\n---\n"
}

func job(name, spec string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s, template: {metadata: {%s}, spec: {%s}}}}\n---\n", name, spec, memberMetadata, memberSpec)
}

func memberPod(name, metadata, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, %s %s}, spec: {%s %s}}\n---\n", name, metadata, memberMetadata, spec, memberSpec)
}

// racks has room for two members in r1, and for three in r2.
func racks() (dump string) {
	for cpu, rack := range []string{2: "r1", 3: "r2"} {
		if rack != "" {
			dump += fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: in-%[1]s, labels: {rack: %[1]s}}, status: {allocatable: {cpu: %d, pods: 9}}}\n---\n", rack, cpu)
		}
	}
	return dump + "{apiVersion: v1, kind: Pod, metadata: {name: other}}\n---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: other}}\n---\n"
}

func TestAGangFromFilesOnADump(t *testing.T) {
	const lowPod = "{apiVersion: v1, kind: Pod, metadata: {name: low}, spec: {nodeName: in-r2, priority: -1, containers: [{name: c, resources: {requests: {cpu: 1}}}]}}"
	const ofJob = "ownerReferences: [{apiVersion: batch/v1, kind: Job, name: w, uid: w, controller: true}],"
	for name, c := range map[string]struct {
		files, dump string
		verdict     Verdict
		text        string
	}{
		"the tightest rack":   {podGroup("minMember: 2") + job("w", "parallelism: 2"), "", Fits, "Its plan places 2 members in rack r1. MEMBER NODE w in-r1 w-1 in-r1"},
		"two templates":       {job("w", "parallelism: 9, completions: 2") + memberPod("launcher", "", "") + podGroup("minMember: 3"), "", Fits, "3 members in rack r2"},
		"no rack holds it":    {podGroup("minMember: 4") + job("w", "parallelism: 4"), "", NoNodeFits, "It comes nearest in rack r2, with room for 3 of 4"},
		"too few":             {podGroup("minMember: 3") + job("w", "parallelism: 2"), "", NoNodeFits, "fewer schedulable pods than its minMember of 3"},
		"minResources":        {podGroup("minMember: 1, minResources: {cpu: 4}") + job("w", "parallelism: 1"), "", NoNodeFits, "room for its minResources"},
		"the dump's PodGroup": {job("w", "parallelism: 4"), podGroup("minMember: 4"), NoNodeFits, "room for 3 of 4"},
		"the files' wins":     {podGroup("minMember: 3") + job("w", "parallelism: 3"), podGroup("minMember: 4"), Fits, "needs 3"},
		"a waiting sibling":   {job("w", "parallelism: 2"), podGroup("minMember: 3") + memberPod("launcher", "", ""), Fits, "3 waiting, 0 bound"},
		"a bound sibling":     {job("w", "parallelism: 1"), podGroup("minMember: 2") + memberPod("launcher", "", "nodeName: in-r2,"), Fits, "on node in-r2"},
		"the Job's own pods":  {job("w", "parallelism: 3"), podGroup("minMember: 3") + memberPod("w-x", ofJob, "nodeName: in-r2,") + memberPod("w-y", ofJob, ""), Fits, "3 waiting, 0 bound"},
		"beyond minMember": {strings.Replace(job("w", "parallelism: 9"), "pack-by: rack", "pack-by: ''", 1), podGroup("minMember: 1") + memberPod("launcher", "", "nodeName: in-r2,"),
			Fits, "this one is placed like any pod"},
		"a gated sibling":          {job("w", "parallelism: 2"), podGroup("minMember: 3") + memberPod("l", "", "schedulingGates: [{name: example.com/hold}],"), NoNodeFits, "2 waiting"},
		"a sibling that is ending": {job("w", "parallelism: 1"), podGroup("minMember: 2") + memberPod("l", `deletionTimestamp: "2020-01-01T00:00:00Z",`, "nodeName: in-r2,"), NoNodeFits, "1 waiting, 0 bound"},
		"victims":                  {podGroup("minMember: 3") + job("w", "parallelism: 3"), lowPod, NoNodeFits, "MUST END FIRST default/low"},
		"no victims in vain":       {podGroup("minMember: 4") + job("w", "parallelism: 4"), lowPod, NoNodeFits, "It would not help"},
		"a replica's name is taken": {podGroup("minMember: 3") + strings.Replace(job("w", "replicas: 3"), "batch/v1, kind: Job", "apps/v1, kind: StatefulSet", 1),
			strings.Replace(lowPod, "name: low", "name: w-2", 1), Fits, "3 members in rack r2"},
		"Kubernetes' own": {strings.Replace(job("w", "parallelism: 4"), "schedulerName", "schedulingGroup: {podGroupName: own}, schedulerName", 1),
			"{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: own}, spec: {schedulingPolicy: {gang: {minCount: 4}}}}", NoNodeFits, "or lower minCount"},
		"another namespace's PodGroup": {podGroup("minMember: 4") + memberPod("p", "namespace: elsewhere,", ""), "", Fits, "Its gang was not checked"},
		"an invalid PodGroup":          {podGroup("minMember: many") + job("w", "parallelism: 1"), "", NoNodeFits, `PodGroup "train" cannot be used`},
		"no PodGroups in dump":         {job("w", "parallelism: 4"), "", Fits, "fits as a whole: the dump has no podgroups.scheduling.x-k8s.io"},
		"no such PodGroup yet":         {job("w", "parallelism: 4"), strings.Replace(podGroup(""), "train", "other", 1), Fits, `fits as a whole: PodGroup "train" does not exist yet`},
		"more than can be made":        {podGroup("minMember: 2") + job("w", "parallelism: 9000000000000000000"), "", Fits, "fits as a whole: the files' gangs have more than 10000 pods"},
		"an operator's": {"{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: r}, spec: {head: {metadata: {annotations: {zone-scheduler.io/pack-by: rack}}, spec: {" + memberSpec + "}}}}", "",
			Fits, "it is not known how many pods RayCluster r makes"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, got := range explainOnDump(t, c.files, racks()+c.dump) {
				if text := printed(got); got.Verdict != c.verdict || (len(got.Candidates) > 0) != (c.verdict == Fits) || !strings.Contains(text, c.text) {
					t.Errorf("want %s with %q, got the candidates %q and: %s", c.verdict, c.text, got.Candidates, text)
				}
			}
		})
	}
}

func explainOnDump(t *testing.T, files, objects string) []*Explanation {
	t.Helper()
	subjects, err := FromFiles([]manifest.File{{Name: "gang.yaml", Text: []byte(files)}}, -1)
	if err != nil {
		t.Fatal(err)
	}
	for i := range subjects {
		subjects[i].Pod.Namespace, subjects[i].DefaultNamespace = cmp.Or(subjects[i].Pod.Namespace, "default"), "default"
	}
	dump, err := reader.ReadDump(t.Context(), []string{"-"}, strings.NewReader(objects), reader.DumpOptions{})
	if err != nil {
		t.Fatal(err)
	}
	config, err := setup.FromText("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}", "a test")
	if err != nil {
		t.Fatal(err)
	}
	all, err := Explain(t.Context(), reader.New(t.Context(), dump, "records"), config, subjects, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// printed has each run of white space as one space.
func printed(e *Explanation) string {
	var out bytes.Buffer
	e.print(output.NewPrinter(&out))
	return strings.Join(strings.Fields(out.String()), " ")
}

// The first plan completes the gang, the second fills its rack, and the last member is left over.
func TestMembersThatAPlanLeavesOutArePlannedNext(t *testing.T) {
	all := explainOnDump(t, memberPod("a", "", "")+memberPod("b", "", "")+memberPod("c", "", ""), racks()+podGroup("minMember: 2")+memberPod("launcher", "", "nodeName: in-r2,"))
	for i, want := range []string{"Fits: Its gang fits, with this pod on node in-r2", "its next plan places 1 member in rack r2", `NoNodeFits: PodGroup "train" has a plan without this pod, and no room`} {
		if got := all[i]; !strings.Contains(printed(got), want) || got.Verdict.Good() != (i < 2) {
			t.Errorf("want %q in: %s", want, printed(got))
		}
	}
}

func TestAReportListsAPlansMembersOnce(t *testing.T) {
	all := explainOnDump(t, podGroup("minMember: 2")+memberPod("a", "", "")+memberPod("b", "", ""), racks())
	if first, second := all[0].Gang.Plan, all[1].Gang.Plan; !slices.Equal(first.Members, []Member{{"a", "in-r1"}, {"b", "in-r1"}}) || second.Members != nil || second.Size != 2 {
		t.Errorf("got %+v and %+v", first, second)
	}
}

func TestAGangsTextStaysText(t *testing.T) {
	// A file and a dump have passed no API server, so any text can be a name.
	marked := strings.NewReplacer("train", `"tr\e[2Jain"`, "rack: r2", `rack: "r\e[2J2"`, "name: in-r2", `name: "in\e[2J"`, "name: w", `name: "w\e[2J"`)
	for count, want := range map[int]Verdict{3: Fits, 4: NoNodeFits} {
		got := explainOnDump(t, marked.Replace(podGroup(fmt.Sprint("minMember: ", count))+job("w", fmt.Sprint("parallelism: ", count))), marked.Replace(racks()))[0]
		if text := printed(got); got.Verdict != want || strings.Contains(text, "\x1b") || !strings.Contains(text, `rack r\x1b[2J2`) {
			t.Errorf("want %s, and no escape sequence: %q", want, text)
		}
	}
}

func TestAPodGroupWithACostlyQuantityIsRefused(t *testing.T) {
	_, err := FromFiles([]manifest.File{{Name: "gang.yaml", Text: []byte(podGroup(`minResources: {cpu: "1e-999999999"}`) + job("w", "parallelism: 1"))}}, -1)
	if err == nil || !strings.Contains(err.Error(), "spec.minResources.cpu") {
		t.Errorf("got %v", err)
	}
}
