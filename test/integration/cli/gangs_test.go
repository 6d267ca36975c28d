package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/explain"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// addRacks adds rack r1 with two nodes, and r2 with three.
func addRacks(f *fixture.Fixture) {
	for i, rack := range []string{"r1", "r1", "r2", "r2", "r2"} {
		f.AddNodes(sample.Node(fmt.Sprint(rack, "-", i), "a", sample.Rack+"="+rack))
	}
}

var wholeNodeInARack = sample.All(sample.CPU("4"), sample.PackBy(sample.Rack))

func explainPod(f *fixture.Fixture, name string) *explain.Explanation {
	f.T.Helper()
	return explanation(zone(f, "explain", name, "-o", "json", records(f)))
}

// wantGangRefusal checks that explain gives the scheduler's reason, and that nothing went unchecked.
func wantGangRefusal(f *fixture.Fixture, name, part string) *explain.Gang {
	f.T.Helper()
	f.Pending(name, part)
	got := explainPod(f, name)
	if got.Verdict != explain.NoNodeFits || got.Gang == nil || !strings.Contains(got.Gang.Reason, part) || len(got.Candidates)+len(got.NotChecked) > 0 {
		f.T.Fatalf("want NoNodeFits because of %q, and all checked", part)
	}
	return got.Gang
}

// wantPlanFollowed waits for the members to be bound, on the nodes of the plan.
func wantPlanFollowed(f *fixture.Fixture, plan *explain.GangPlan) {
	f.T.Helper()
	planned, bound := map[string]int{}, map[string]int{}
	for _, member := range plan.Members {
		planned[member.Node]++
		bound[f.Bound(member.Pod).Spec.NodeName]++
	}
	if !maps.Equal(planned, bound) {
		f.T.Errorf("the plan had %v, and the scheduler took %v", planned, bound)
	}
}

func TestExplainAgreesOnWhyAGangWaits(t *testing.T) {
	f := fixture.New(t)
	f.InstallPodGroups()
	addRacks(f)
	s := f.StartScheduler()
	member := sample.All(sample.Gang("train"), wholeNodeInARack)
	for _, name := range []string{"m0", "m1", "m2"} {
		f.AddPod(name, member)
	}
	wantGangRefusal(f, "m0", `PodGroup "train" does not exist`)

	f.ApplyPodGroup("train", "minMember: 4")
	f.AddPod("gated", member, sample.Gate("example.com/hold"))
	wantGangRefusal(f, "m0", "fewer schedulable pods than its minMember of 4")

	f.AddPod("m3", member)
	want := explain.GangGap{Domain: sample.Rack + " r2", Room: 3, Needed: 4}
	if got := wantGangRefusal(f, "m3", "r2 has room for 3 of 4"); got.Gap == nil || *got.Gap != want {
		t.Errorf("the gap is %+v, want %+v", got.Gap, want)
	}
	zone(f, "explain", "m3", records(f)).Want(cli.ExitNo, "needs 4: 4 waiting, 0 bound", "Make room for 1 more member in example.com/rack r2", `or with "any"`)

	// A member that has succeeded counts.
	s.Kill()
	f.DeletePod("m3")
	f.SetPhase(f.AddPod("done", sample.Gang("train"), sample.OnNode("r1-0")), v1.PodSucceeded)
	got := explainPod(f, "m0")
	if got.Gang.Succeeded != 1 || got.Gang.Plan == nil || got.Gang.Plan.Domain != sample.Rack+" r2" {
		t.Fatalf("got %+v", got.Gang)
	}
	f.StartScheduler()
	wantPlanFollowed(f, got.Gang.Plan)
}

func TestExplainAgreesOnAGangThatHasStarted(t *testing.T) {
	f := fixture.New(t)
	pretendToLead(f)
	f.InstallPodGroups()
	addRacks(f)
	f.ApplyPodGroup("train", "minMember: 2")
	member := sample.All(sample.Gang("train"), wholeNodeInARack)
	f.AddPod("m0", member, sample.OnNode("r2-2"))
	for _, name := range []string{"m1", "m2", "m3"} {
		f.AddPod(name, member)
	}
	proxy, flag := f.Proxy()
	// The two are as good as each other, so each run of explain, and the scheduler, may hand them out differently.
	free := []string{"r2-3", "r2-4"}
	for _, name := range []string{"m1", "m2"} {
		got := explanation(zone(f, "explain", name, "-o", "json", records(f), flag))
		if got.Verdict != explain.Fits || got.Gang.Bound != 1 || got.Gang.Plan.Follows != (name == "m2") {
			t.Fatalf("%s: want Fits, by the first plan only for the member that the gang lacks", name)
		}
		if members := got.Gang.Plan.Members; len(members) != 1 || members[0].Pod != name || !slices.Contains(free, members[0].Node) {
			t.Errorf("the plan has %v, want %s on one of %v", members, name, free)
		}
	}
	zone(f, "explain", "m3", records(f), flag).Want(cli.ExitNo, "NoNodeFits", "no room for it after that")
	if writes := proxy.Writes(); len(writes) > 0 {
		t.Errorf("explain wrote %v", writes)
	}

	f.StartScheduler()
	wantPlanFollowed(f, &explain.GangPlan{Members: []explain.Member{{Pod: "m1", Node: free[0]}, {Pod: "m2", Node: free[1]}}})
	wantGangRefusal(f, "m3", "r2 has room for 0 of 1")
}

func TestExplainForetellsTheVictimsOfKubernetesOwnGang(t *testing.T) {
	f := fixture.NewClusterWithNativePodGroups(t)
	pretendToLead(f)
	addRacks(f)
	f.Apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: -1}")
	f.ApplyNativePodGroup("train", "schedulingPolicy: {gang: {minCount: 3}}")
	f.AddPod("m0", sample.SchedulingGroup("train"), wholeNodeInARack)
	f.AddPod("m1", sample.SchedulingGroup("train"), wholeNodeInARack)
	f.AddPod("m2", sample.SchedulingGroup("train"), wholeNodeInARack)
	zone(f, "explain", "m0", records(f)).Want(cli.ExitOK, "Fits: Its gang fits, with this pod on node r2-", "Its plan places 3 members in example.com/rack r2")

	f.AddPod("victim", sample.OnNode("r2-3"), sample.CPU("1"), sample.PriorityClass("low"))
	f.AddPod("bystander", sample.OnNode("r1-0"), sample.CPU("1"), sample.PriorityClass("low"))
	got := explainPod(f, "m1")
	if victims := []string{f.Namespace + "/victim"}; got.Verdict != explain.NoNodeFits || !got.Preemption.Helps ||
		!slices.Equal(got.Preemption.Victims, victims) || !slices.Equal(got.Gang.Plan.Victims, victims) {
		t.Fatalf("want NoNodeFits until %v is gone", victims)
	}
	f.StartScheduler()
	wantPlanFollowed(f, got.Gang.Plan)
	if left := f.ListPods(""); len(left) != 4 || f.Pod("bystander").DeletionTimestamp != nil {
		t.Errorf("%d pods are left, want the members and the bystander", len(left))
	}
}

func TestExplainSaysThatItMayNotReadAPodGroup(t *testing.T) {
	f := fixture.New(t)
	f.InstallPodGroups()
	addRacks(f)
	f.ApplyPodGroup("train", "minMember: 2")
	f.AddPod("m0", sample.Gang("train"))
	grant(f, "RoleBinding", "get, list", "pods")
	grant(f, "ClusterRoleBinding", "list", "nodes")
	zone(f, "explain", "m0", "--as="+f.Namespace).Want(cli.ExitOK, "Its gang was not checked: you may not get podgroups.scheduling.x-k8s.io in namespace")
}

func TestExplainSaysThatAKindOfPodGroupIsNotServed(t *testing.T) {
	f := fixture.New(t)
	addRacks(f)
	const native = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {schedulerName: zone-scheduler, schedulingGroup: {podGroupName: g}}}"
	pipe(f, native, "explain", "-f", "-").Want(cli.ExitNo, "does not serve podgroups.scheduling.k8s.io", "GenericWorkload")
	const group = "\n---\n{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {schedulingPolicy: {gang: {minCount: 1}}}}"
	pipe(f, native+group, "explain", "-f", "-").Want(cli.ExitOK, "Its gang fits", "whether the PodGroup can be created: the API server does not serve")
}
