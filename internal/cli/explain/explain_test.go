package explain

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var created = time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)

// facts has a full node in a, a free and a tainted one in b, and one without a zone.
func facts(t *testing.T, profile string, pod *v1.Pod) *Facts {
	t.Helper()
	s, err := setup.FromText("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{"+profile+"}]}", "a test")
	if err != nil {
		t.Fatal(err)
	}
	pod.Namespace, pod.CreationTimestamp = "shop", metav1.NewTime(created)
	tainted := sample.Node("b2", "b")
	tainted.Spec.Taints = []v1.Taint{{Key: "gpu", Effect: v1.TaintEffectNoSchedule}}
	return &Facts{
		Subject: Subject{Pod: pod}, Setup: s, Now: created.Add(30 * time.Second), Namespace: &v1.Namespace{},
		Nodes:      []*v1.Node{sample.Node("a1", "a"), sample.Node("b1", "b"), tainted, sample.Node("x", "")},
		Neighbours: []*v1.Pod{sample.Pod("load", sample.OnNode("a1"), sample.CPU("4"))},
	}
}

func TestExplain(t *testing.T) {
	set, preferA := sample.Set, sample.All(sample.Set(settings.PreferZones, "a,b"), sample.Set(settings.FallbackAfter, "2m"))
	for name, c := range map[string]struct {
		profile    string
		pod        sample.Option
		edit       func(*Facts)
		verdict    Verdict
		candidates []string
		text       []string
	}{
		"counts by rule": {pod: sample.Reads(sample.Zone), verdict: Fits, candidates: []string{"b1"}, text: []string{
			`<none> 1 0 1 node(s) have no label "topology.kubernetes.io/zone"`, "a 1 0 1 node(s) have no room: Insufficient cpu",
			"b 2 1 1 node(s) had untolerated taint gpu:NoSchedule", `topology.kubernetes.io/zone Annotation true "b"`}},
		"holds out": {pod: preferA, verdict: NoNodeFits, text: []string{"may fall back in 1m30s, at 2026-01-02T03:06:00Z", "Wait 1m30s", "Lower the pod's requests"}},
		"has fallen back": {pod: preferA, edit: func(f *Facts) { f.Now = created.Add(2 * time.Minute) },
			verdict: Fits, candidates: []string{"b1"}, text: []string{"may fall back now"}},
		"levels": {profile: "pluginConfig: [{name: ZonePlacement, args: {defaults: {zones: b, prefer-zones: b}}}]", pod: set(settings.PreferZones, ""),
			edit: func(f *Facts) { f.Namespace = sample.Namespace("zone-by-ordinal=a", "zonez=a") }, verdict: Fits, candidates: []string{"b1"},
			text: []string{"zones b profile", "prefer-zones <switched off> pod", "zone-by-ordinal a Namespace (ignored: the pod has no ordinal)", "zonez is ignored"}},
		"a pin that a Namespace cannot loosen": {pod: sample.Group("1"), verdict: NoNodeFits,
			edit: func(f *Facts) { f.Namespace, f.Group = sample.Namespace("fallback-after=0s"), groups.Answer{Zone: "a"} },
			text: []string{"(ignored: it is less specific", "never falls back", "groups reset -n shop run=1"}},
		"founds a group": {pod: sample.Group("1"), verdict: Fits, candidates: []string{"b1"}, text: []string{"none yet: the first pod of group run=1"}},
		"absent zone":    {pod: set(settings.Zones, "d"), verdict: NoNodeFits, text: []string{`the zones that exist are "a", "b"`}},
		"invalid":        {pod: set("zone", "a"), verdict: Invalid, text: []string{`did you mean "zone-scheduler.io/zones"`}},
		"another's":      {pod: sample.Scheduler("default-scheduler"), verdict: OtherScheduler, candidates: []string{"b1", "x"}, text: []string{"Set schedulerName: zone-scheduler"}},
		"another's gate": {pod: sample.Gate("example.com/quota"), verdict: Gated, candidates: []string{"b1", "x"}, text: []string{`"example.com/quota" must lift`}},
		"our gate": {pod: sample.All(sample.Gate(settings.ResolveGate), set(settings.Zones, "b")), verdict: Fits, candidates: []string{"b1"},
			text: []string{"Node affinity after the gate", "operator: In values: - b"}},
		"addedAffinity": {profile: "pluginConfig: [{name: NodeAffinity, args: {addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: k, operator: Exists}]}]}}}}]",
			pod: sample.All(), verdict: NoNodeFits, text: []string{"the profile's addedAffinity"}},
		"disabled plugins": {profile: "plugins: {multiPoint: {disabled: [{name: ZonePlacement}]}, filter: {disabled: [{name: TaintToleration}]}}",
			pod: set(settings.Zones, "a"), verdict: Fits, candidates: []string{"b1", "b2", "x"}, text: []string{"(ignored: the profile disables ZonePlacement)", `by node: "", "b"`}},
		"refused for something not checked": {verdict: Unexplained, candidates: []string{"b1", "x"}, text: []string{`2 nodes, in zone "b" or without a zone`, "says: too skewed", "the pod's topology spread"}, pod: func(pod *v1.Pod) {
			pod.Spec.TopologySpreadConstraints = make([]v1.TopologySpreadConstraint, 1)
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Message: "too skewed"}}
		}},
		"no nodes to see": {pod: preferA, edit: func(f *Facts) { f.Nodes, f.NodesErr = nil, errors.New("you may not list nodes") }, verdict: Unknown, text: []string{"prefer-zones a,b pod"}},
		"bound":           {pod: sample.All(sample.OnNode("a1"), sample.Annotation(sample.Zone, "a")), verdict: Bound, text: []string{`on node a1, in zone "a"`, `Annotation false "a"`}},
	} {
		t.Run(name, func(t *testing.T) {
			f := facts(t, c.profile, sample.Pod("web", sample.CPU("1"), c.pod))
			if c.edit != nil {
				c.edit(f)
			}
			got := Explain(f)
			var out bytes.Buffer
			got.print(output.NewPrinter(&out))
			if got.Verdict != c.verdict || !slices.Equal(got.Candidates, c.candidates) {
				t.Errorf("got %s on %q, want %s on %q", got.Verdict, got.Candidates, c.verdict, c.candidates)
			}
			for _, part := range c.text {
				if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), part) {
					t.Errorf("no %q in:\n%s", part, &out)
				}
			}
		})
	}
}

func TestFromFilesMakesTheControllersPod(t *testing.T) {
	file := manifest.File{Name: "db.yaml", Text: []byte(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {ordinals: {start: 5},
 volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{resources: {limits: {cpu: 2}}}]}}}}`)}
	for ordinal, name := range map[int64]string{-1: "db-5", 7: "db-7"} {
		subjects, err := FromFiles([]manifest.File{file}, ordinal)
		if err != nil {
			t.Fatal(err)
		}
		pod := subjects[0].Pod
		if pod.Name != name || pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName != "data-"+name || pod.Spec.Containers[0].Resources.Requests.Cpu().Value() != 2 {
			t.Errorf("ordinal %d: got %v", ordinal, pod)
		}
	}
}
