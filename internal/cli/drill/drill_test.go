package drill_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func text(t *testing.T, report *drill.Report) string {
	t.Helper()
	var out bytes.Buffer
	if err := output.Format("").Write(&out, report); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// wantText looks for parts in the text, with each run of white space as one space.
func wantText(t *testing.T, report *drill.Report, parts ...string) {
	t.Helper()
	got := text(t, report)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}

func tolerates(tolerations ...v1.Toleration) sample.Option {
	return func(pod *v1.Pod) { pod.Spec.Tolerations = tolerations }
}

func TestOneDeployment(t *testing.T) {
	spread, set := sample.SpreadOver(sample.Zone, "app=web"), sample.Set
	honorsTaints := func(pod *v1.Pod) {
		pod.Spec.TopologySpreadConstraints[0].NodeTaintsPolicy = new(v1.NodeInclusionPolicyHonor)
	}
	gated, onOutage, never := sample.All(stock(), sample.Gate(settings.ResolveGate)), set(settings.FallbackAfter, "outage"), set(settings.FallbackAfter, "never")
	even, all := set(settings.Spread, "even"), sample.All
	for name, c := range map[string]struct {
		nodes  string
		option sample.Option
		want   string
	}{
		"plain":                                {"a1 b1 c1", stock(), "3-1+1 Survives"},
		"all in one zone":                      {"c1 c1", stock(), "2-2+2 Interrupted oneZone"},
		"pinned":                               {"c1 c1", all(stock(), sample.RequireZones("c")), "2-2+0 Down pin oneZone"},
		"pinned to its node":                   {"c1", all(stock(), sample.OnNode("c1")), "1-1+0 Down pin oneZone"},
		"too large":                            {"a1 b1 c1", sample.CPU("3"), "3-1+0 Degraded room"},
		"a hard spread counts the lost zone":   {"a1 b1 c1", all(stock(), spread), "3-1+0 Degraded spread"},
		"and its pods, until they are evicted": {"a1 b1 c1 c1", all(stock(), spread), "4-2+0 Degraded spread ?"},
		"unless it honours taints":             {"a1 b1 c1", all(stock(), spread, honorsTaints), "3-1+1 Survives"},
		"or falls back in an outage":           {"a1 b1 c1", all(spread, onOutage), "3-1+1 Survives"},
		"also through the gate":                {"a1 b1 c1", all(spread, onOutage, gated), "3-1+1 Survives"},
		"but not under another scheduler":      {"a1 b1 c1", all(spread, onOutage, stock()), "3-1+0 Degraded spread"},
		"one in each zone":                     {"a1 b1 c1", all(stock(), sample.Shuns(sample.Zone, "app=web")), "3-1+0 Degraded podAffinity"},
		"shares":                               {"a1 b1 c1 a1 b1 c1", even, "6-2+2 Survives"},
		"firm shares":                          {"a1 b1 c1 a1 b1 c1", all(even, never), "6-2+0 Degraded pin"},
		"a waiting pod counts for its share":   {"a1 c1 c1", all(even, never), "3-2+1 Degraded pin"},
		"firm shares through the gate":         {"a1 b1 c1", all(even, never, gated), "3-1+0 Degraded pin"},
		"an outage ends it at once":            {"c1", all(set(settings.PreferZones, "c"), set(settings.FallbackAfter, "10m,outage")), "1-1+1 Interrupted oneZone"},
		"a hold-out ends":                      {"c1", all(set(settings.PreferZones, "c"), set(settings.FallbackAfter, "10m")), "1-1+1 Interrupted oneZone holdOut"},
		"a group stays":                        {"c1 c1", sample.Group("1"), "2-2+0 Down pin oneZone"},
		"or moves as a whole":                  {"c1 c1", all(sample.Group("1"), onOutage), "2-2+2 Interrupted oneZone"},
		"into one zone only":                   {"c1 c1", all(sample.Group("1"), onOutage, sample.CPU("3")), "2-2+1 Interrupted room oneZone"},
		"never evicted":                        {"a1 c1", tolerates(v1.Toleration{Operator: v1.TolerationOpExists}), "2-1+0 Degraded toleration"},
		"evicted once the node is shut down":   {"a1 c1", tolerates(v1.Toleration{Key: v1.TaintNodeUnreachable, Operator: v1.TolerationOpExists}), "2-1+1 Survives"},
		"an unknown scheduler is the default":  {"a1 c1", all(sample.Scheduler("other"), set(settings.Zones, "c")), "2-1+1 Survives"},
		"invalid settings":                     {"a1 c1", set(settings.FallbackAfter, "soon"), "2-1+0 Degraded unknown"},
	} {
		// A large cluster is searched by shortlists, and must give the same answers.
		for _, more := range []int{0, search.SampledAbove} {
			t.Run(fmt.Sprint(name, "/", more), func(t *testing.T) {
				b := threeZones().addReserved(more)
				b.deployment("web", c.nodes, c.option)
				b.wantWithoutC(t, "Deployment/web "+c.want)
			})
		}
	}
}

func TestAReplacementComesFromTheTemplate(t *testing.T) {
	b := threeZones()
	_, pods := b.deployment("gated", "a1 c1", stock(), sample.Gate(settings.ResolveGate))
	sample.RequireZones("c")(pods[1])
	set, _ := b.statefulSet("edited", "a1 b1 c1")
	sample.CPU("5")(&v1.Pod{Spec: set.Spec.Template.Spec})
	blocked, _ := b.statefulSet("partitioned", "a1 b1 c1")
	sample.CPU("5")(&v1.Pod{Spec: blocked.Spec.Template.Spec})
	blocked.Spec.UpdateStrategy.RollingUpdate, blocked.Status.UpdateRevision = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(3))}, "new"
	b.wantWithoutC(t, "StatefulSet/edited 3-1+0 Degraded room", "Deployment/gated 2-1+1 Survives", "StatefulSet/partitioned 3-1+1 Survives")
}

func TestKindsOfWorkload(t *testing.T) {
	b := threeZones()
	b.pods("bare", nil, "c1 a1")
	b.pods("agent", ownedBy("apps/v1", "DaemonSet", "agent"), "a1 b1 c1")
	b.pods("static", nil, "c1", sample.Annotation(v1.MirrorPodAnnotationKey, "x"))
	b.pods("custom", ownedBy("example.com/v1", "Broker", "custom"), "a1 c1", sample.Scheduler("other"))
	b.pods("unread", ownedBy("apps/v1", "ReplicaSet", "unread-hash"), "a1 c1", sample.Label(appsv1.DefaultDeploymentUniqueLabelKey, "hash"))
	b.pods("finished", nil, "c1", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	b.pods("leaving", nil, "c1", func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
	b.job("nightly-1", "a1 c1").OwnerReferences = ownedBy("batch/v1", "CronJob", "nightly")
	b.deployment("elsewhere", "a1 b1")
	next, _ := b.deployment("next", "a1")
	b.deployment("rolling", "c1")
	next.OwnerReferences[0].Name = "rolling"
	report := b.wantWithoutC(t, "Pod/bare-0 1-1+0 Down noController",
		"Broker/custom 2-1+1 Survives", "CronJob/nightly 2-1+1 Survives", "Deployment/rolling 2-1+1 Survives", "Deployment/unread 2-1+1 Survives")
	wantText(t, report, `Each "Broker.example.com" is taken to replace`, `Scheduler "other" is taken to work like`, "Some replicasets were not found", "out-of-service", "autoscaler")
}

func TestJobs(t *testing.T) {
	b := threeZones()
	b.job("fragile", "a1 c1").Spec.BackoffLimit = new(int32(0))
	b.job("indexed", "a1 c1").Spec.BackoffLimitPerIndex = new(int32(0))
	b.job("plain", "a1 c1")
	tolerant := b.job("tolerant", "a1 c1")
	tolerant.Spec.BackoffLimit, tolerant.Spec.PodFailurePolicy = new(int32(0)), &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action: batchv1.PodFailurePolicyActionIgnore, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: v1.DisruptionTarget}},
	}}}
	b.wantWithoutC(t, "Job/fragile 2-2+0 Down jobFails", "Job/indexed 2-1+0 Degraded jobFails", "Job/plain 2-1+1 Survives", "Job/tolerant 2-1+1 Survives")
}

func TestStatefulSets(t *testing.T) {
	b := threeZones()
	for name, policy := range map[string]appsv1.PodManagementPolicyType{"ordered": appsv1.OrderedReadyPodManagement, "parallel": appsv1.ParallelPodManagement} {
		set, pods := b.statefulSet(name, "c1 a1 b1 c1 a1")
		set.Spec.PodManagementPolicy = policy
		b.volume(pods[0], "c")
		b.volume(pods[3], "b", "c")
	}
	b.statefulSet("pair", "c1 c1 a1")
	b.statefulSet("pinned", "a1 b1 c1", sample.Set(settings.ZoneByOrdinal, "a,b,c"))
	report := b.wantWithoutC(t, "StatefulSet/ordered 5-2+0 Degraded volume ordered", "StatefulSet/parallel 5-2+1 Degraded volume",
		"StatefulSet/pinned 3-1+0 Degraded pin", "StatefulSet/pair 3-2+2 Survives")
	wantText(t, report, `only from zone "c" (claim "data-ordered-0")`)
}

func TestAVolumeThatANodeWithoutAZoneReachesStrandsNoPod(t *testing.T) {
	b := threeZones().add(sample.Node("x", ""))
	_, pods := b.statefulSet("db", "c1")
	b.volume(pods[0], "a", "b")
	reach := b.objects[len(b.objects)-1].(*v1.PersistentVolume).Spec.NodeAffinity.Required
	reach.NodeSelectorTerms[0].MatchExpressions[0] = v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{"c1", "x"}}
	b.wantWithoutC(t, "StatefulSet/db 1-1+1 Interrupted oneZone")
}

func TestAStatefulSetsLowerOrdinalsCountOnceForItsShares(t *testing.T) {
	for _, nodes := range []string{"a1 b1 c1", "b1 c1 a1", "c1 a1 b1"} {
		for _, name := range []string{"one", "two", "three"} { // Ties go by the name.
			b := threeZones()
			b.statefulSet(name, nodes, sample.Set(settings.Spread, "even"), sample.Set(settings.FallbackAfter, "never"))
			b.wantWithoutC(t, "StatefulSet/"+name+" 3-1+0 Degraded pin")
		}
	}
}

func TestBudgets(t *testing.T) {
	b := threeZones()
	for name, spec := range map[string]policyv1.PodDisruptionBudgetSpec{
		"broken": {MinAvailable: new(intstr.FromString("100%"))}, "holds": {MaxUnavailable: new(intstr.FromInt32(1))},
	} {
		b.deployment(name, "a1 b1 c1", sample.SpreadOver(sample.Zone, "app="+name))
		spec.Selector, _ = template(name, nil)
		b.add(&policyv1.PodDisruptionBudget{ObjectMeta: meta(name), Spec: spec})
	}
	b.add(&policyv1.PodDisruptionBudget{ObjectMeta: meta("selects-none"), Spec: policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(9))}})
	report := b.wantWithoutC(t, "Deployment/broken 3-1+0 Degraded spread budget", "Deployment/holds 3-1+0 Degraded spread")
	wantText(t, report, `budget "broken" is broken until the zone returns: it needs 3, and has 2`)
}

func TestAGroupInAnotherZoneDoesNotWaitForTheLostOne(t *testing.T) {
	b := threeZones()
	b.deployment("high", "c1", sample.CPU("4"), sample.Priority(10), sample.RequireZones("a", "c"))
	b.add(sample.Node("a2", "a", "pool=small"))
	b.deployment("other", "a2", sample.CPU("1"), sample.Priority(20))
	b.deployment("group", "a1", sample.CPU("1"), sample.Group("1"), sample.Set(settings.FallbackAfter, "10m"))
	b.wantWithoutC(t, "Deployment/group 1-1+1 Interrupted preempted", "Deployment/high 1-1+1 Interrupted oneZone")
}

func TestPreemption(t *testing.T) {
	b := threeZones()
	b.deployment("high", "c1", sample.CPU("4"), sample.Priority(10), sample.RequireZones("a", "c"))
	b.deployment("mid", "a1", sample.CPU("3"), sample.Priority(5))
	b.deployment("low", "b1 b1", sample.CPU("1"), sample.Priority(1), stock())
	b.deployment("polite", "c1", sample.CPU("4"), sample.Priority(20), func(pod *v1.Pod) { pod.Spec.PreemptionPolicy = new(v1.PreemptNever) })
	report := b.wantWithoutC(t, "Deployment/polite 1-1+0 Down room oneZone", "Deployment/high 1-1+1 Interrupted oneZone",
		"Deployment/mid 1-1+1 Interrupted preempted", "Deployment/low 2-1+0 Degraded room preempted")
	wantText(t, report, "preempted to make room for Deployment shop/mid", "Lacks 5 cpu in the other zones")
}

func TestARaceForRoomIsMarkedAndFiltersDoNotEndIt(t *testing.T) {
	b := threeZones()
	b.deployment("full", "a1 b1 b1 b1", sample.CPU("1"))
	b.deployment("first", "c1", sample.CPU("2"))
	b.deployment("second", "c1", sample.CPU("2"))
	b.deployment("tiny", "a1 c1")
	second := "Deployment/second 1-1+0 Down room oneZone ?"
	wantText(t, b.wantWithoutC(t, second, "Deployment/first 1-1+1 Interrupted oneZone ?", "Deployment/tiny 2-1+1 Survives"), "Down 0/1*", "* depends on the order")

	picked := b.run(t, drill.Request{Zones: []string{"c", "c"}, Selector: labels.SelectorFromSet(sample.Map("app=second"))})
	if got := summary(picked.Zones[0]); len(picked.Zones) != 1 || !slices.Equal(got, []string{second}) {
		t.Errorf("with a selector: %v", got)
	}
}

func TestWaitingPodsComeFirst(t *testing.T) {
	for gate, want := range map[string]string{"": "1-1+0 Down room oneZone", "example.com/hold": "1-1+1 Interrupted oneZone"} {
		b := threeZones()
		_, pods := b.deployment("older", "a1 -", sample.CPU("4"))
		if gate != "" {
			sample.Gate(gate)(pods[1])
		}
		b.deployment("lost", "c1", sample.CPU("4"))
		b.wantWithoutC(t, "Deployment/lost "+want)
	}
}

func TestPodsOnNodesThatAreLostAlreadyDoNotRun(t *testing.T) {
	b := threeZones()
	sample.Silent.Apply(b.objects[0].(*v1.Node))
	b.deployment("web", "a1 c1")
	b.wantWithoutC(t, "Deployment/web 1-1+1 Interrupted oneZone")
}

func TestAProfileOfOurs(t *testing.T) {
	b := threeZones()
	b.config = "profiles: [{schedulerName: east, pluginConfig: [{name: ZonePlacement, args: {defaults: {zones: c}}}]}]"
	b.deployment("ours", "c1", sample.Scheduler("east"))
	b.deployment("stock", "c1", stock())
	b.wantWithoutC(t, "Deployment/ours 1-1+0 Down pin oneZone", "Deployment/stock 1-1+1 Interrupted oneZone")
}

func withGap(resource string) func(*reader.Cluster) {
	return func(s *reader.Cluster) {
		s.Gaps = append(s.Gaps, reader.Gap{Resource: resource, Cause: reader.NotDumped, Reason: "the dump has no " + resource})
	}
}

func TestAMissingKindIsNotTakenForNone(t *testing.T) {
	b := threeZones()
	_, pods := b.statefulSet("db", "a1 b1 c1")
	b.volume(pods[2], "b", "c")
	b.wantWithoutC(t, "StatefulSet/db 3-1+1 Survives")
	b.objects, b.edit = b.objects[:len(b.objects)-1], withGap("persistentvolumes")
	wantText(t, b.wantWithoutC(t, "StatefulSet/db 3-1+0 Degraded unknown"), "since the dump has no persistentvolumes", "Not in the dump, though the cluster may have them: persistentvolumes")
}

func TestErrors(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, c := range map[string]struct {
		b     *builder
		zones []string
	}{
		`no node is in zone "d"; the zones that have nodes are "a", "b", "c"`: {threeZones(), []string{"d"}},
		"there is no zone to lose": {(&builder{}).add(sample.Node("n", "")), nil},
		"the dump has no pods":     {&builder{edit: withGap("pods")}, nil},
		"the dump has no nodes":    {&builder{edit: withGap("nodes")}, nil},
	} {
		snapshot, config := c.b.read(t)
		if _, err := drill.Run(t.Context(), snapshot, config, drill.Request{Zones: c.zones}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	snapshot, config := threeZones().read(t)
	if _, err := drill.Run(cancelled, snapshot, config, drill.Request{}); !errors.Is(err, context.Canceled) {
		t.Errorf("after an interrupt: %v", err)
	}
}

func TestTheFirstScreenIsTheAnswer(t *testing.T) {
	b := threeZones()
	b.deployment("api", "a1 b1 c1")
	b.deployment("single", "b1")
	b.deployment("spread", "a1 b1 c1", sample.SpreadOver(sample.Zone, "app=spread"))
	b.pods("x\x1b[2J", nil, "b1")
	tried := 0
	report := b.run(t, drill.Request{Zones: []string{"b"}, Progress: func(string, int, int) { tried++ }})
	want := `Without zone b (1 node): the drill fails for 3 workloads
  Stops     Pod shop/x\x1b[2J-0: it is a bare pod, with no controller to make another
  Pauses    shop/single
  Degraded  shop/spread
  The rest  1 with every pod replaced`
	first, _, _ := strings.Cut(text(t, report), "\n\n")
	if diff := cmp.Diff(want, first); diff != "" || report.Passes() || tried == 0 {
		t.Errorf("%s\n%s", diff, text(t, report))
	}
	report = b.run(t, drill.Request{Details: true})
	wantText(t, report, `WITHOUT c shop Pod/x\x1b[2J-0 1 - Down 0/1 - shop Deployment/single`, "keeps counting the lost zone", "spread: Set nodeTaintsPolicy: Honor")
}

func TestTextStaysTextInMarkdown(t *testing.T) {
	b := threeZones()
	b.pods("<b>a|b\n# [c](https://x) @all `d` *e*", nil, "c1")
	var out bytes.Buffer
	if err := output.Markdown.Write(&out, b.run(t, drill.Request{})); err != nil {
		t.Fatal(err)
	}
	const want = "| Stops | Pod shop/&#60;b&#62;a&#124;b&#92;n<code>#</code> &#91;c&#93;(https&#58;//x) <code>@</code>all &#96;d&#96; &#42;e&#42;-0 | it is a bare pod"
	if !strings.HasPrefix(out.String(), "## Zone drill: failed\n") || !strings.Contains(out.String(), want) {
		t.Errorf("no %s in:\n%s", want, &out)
	}
}
