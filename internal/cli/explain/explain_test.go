package explain

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var created = time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)

// scene is a cluster with a full node in a, a free and a tainted one in b, and one without a zone.
type scene struct {
	profile   string
	now       time.Time
	namespace *v1.Namespace
	objects   []runtime.Object
	// leader may be nil.
	leader *coordinationv1.Lease
	// forbidden holds what the user may not do, such as "list nodes", or "list pods everywhere" to allow it in a namespace.
	forbidden []string
}

func newScene() *scene {
	tainted := sample.Node("b2", "b")
	tainted.Spec.Taints = []v1.Taint{{Key: "gpu", Effect: v1.TaintEffectNoSchedule}}
	return &scene{leader: leaderLease("one", created), now: created.Add(30 * time.Second), namespace: &v1.Namespace{}, objects: []runtime.Object{
		sample.Node("a1", "a"), sample.Node("b1", "b"), tainted, sample.Node("x", ""), shopPod("load", sample.OnNode("a1"), sample.CPU("4")),
	}}
}

func shopPod(name string, options ...sample.Option) *v1.Pod {
	pod := sample.Pod(name, options...)
	pod.Namespace, pod.UID, pod.CreationTimestamp = "shop", types.UID(name), metav1.NewTime(created)
	return pod
}

// explain also returns the requests that were sent.
func (s *scene) explain(t *testing.T, subjects ...Subject) ([]*Explanation, []clienttesting.Action) {
	t.Helper()
	config, err := setup.FromText("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, leaderElection: {retryPeriod: 1ms}, profiles: [{"+s.profile+"}]}", "a test")
	if err != nil {
		t.Fatal(err)
	}
	s.namespace.Name = "shop"
	client := fake.NewSimpleClientset(append(s.objects, s.namespace)...)
	if s.leader != nil {
		if err := client.Tracker().Add(s.leader); err != nil {
			t.Fatal(err)
		}
	}
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		rule := action.GetVerb() + " " + action.GetResource().Resource
		denied := slices.Contains(s.forbidden, rule) || action.GetNamespace() != "shop" && slices.Contains(s.forbidden, rule+" everywhere")
		return denied, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("a test"))
	})
	got, err := Explain(t.Context(), reader.New(t.Context(), client, "records"), config, subjects, s.now)
	if err != nil {
		t.Fatal(err)
	}
	return got, client.Actions()
}

// want checks the text with each run of white space as one space.
func want(t *testing.T, got *Explanation, verdict Verdict, candidates []string, text ...string) {
	t.Helper()
	var out bytes.Buffer
	got.print(output.NewPrinter(&out))
	if got.Verdict != verdict || !slices.Equal(got.Candidates, candidates) {
		t.Errorf("got %s on %q, want %s on %q:\n%s", got.Verdict, got.Candidates, verdict, candidates, &out)
	}
	for _, part := range text {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), part) {
			t.Errorf("no %q in:\n%s", part, &out)
		}
	}
}

func spreadOverZones(pod *v1.Pod) {
	sample.Label("app", "web")(pod)
	pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: sample.Zone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map("app=web")},
	}}
}

func refusedWith(message string) sample.Option {
	return func(pod *v1.Pod) {
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Message: message}}
	}
}

func TestExplain(t *testing.T) {
	set, preferA := sample.Set, sample.All(sample.Set(settings.PreferZones, "a,b"), sample.Set(settings.FallbackAfter, "2m"))
	for name, c := range map[string]struct {
		profile    string
		pod        sample.Option
		edit       func(*scene)
		verdict    Verdict
		candidates []string
		text       []string
	}{
		"counts by rule": {pod: sample.Reads(sample.Zone), verdict: Fits, candidates: []string{"b1"}, text: []string{
			`<none> 1 0 1 node(s) have no label "topology.kubernetes.io/zone"`, "a 1 0 1 node(s) have no room: Insufficient cpu",
			"b 2 1 1 node(s) had untolerated taint gpu:NoSchedule", `topology.kubernetes.io/zone Annotation true "b"`}},
		"holds out": {pod: preferA, verdict: NoNodeFits, text: []string{"may fall back in 1m30s, at 2026-01-02T03:06:00Z", "Wait 1m30s", "Lower the pod's requests"}},
		"a waiting member limits the founder": {pod: sample.All(sample.Group("1"), sample.CPU("1")), verdict: NoNodeFits,
			edit: func(s *scene) {
				s.objects = append(s.objects, shopPod("other", sample.Group("1"), sample.RequireZones("a")))
			},
			text: []string{`"other" is limited by the nodes that it selects`, `Make room in zone "a", or change the member`}},
		"has fallen back": {pod: preferA, edit: func(s *scene) { s.now = created.Add(2 * time.Minute) },
			verdict: Fits, candidates: []string{"b1"}, text: []string{"may fall back now"}},
		"levels": {profile: "pluginConfig: [{name: ZonePlacement, args: {defaults: {zones: b, prefer-zones: b}}}]", pod: set(settings.PreferZones, ""),
			edit: func(s *scene) { s.namespace = sample.Namespace("zone-by-ordinal=a", "zonez=a") }, verdict: Fits, candidates: []string{"b1"},
			text: []string{"zones b profile", "prefer-zones <switched off> pod", "zone-by-ordinal a Namespace (ignored: the pod has no ordinal)", "zonez is ignored"}},
		"a pin that a Namespace cannot loosen": {pod: sample.Group("1"), verdict: NoNodeFits,
			edit: func(s *scene) {
				record := &groups.Record{Group: zones.Group{Namespace: "shop", Key: "run", Value: "1"}, ZoneLabels: zones.Labels{sample.Zone}, Zone: "a", TTL: time.Hour, UID: "record"}
				s.namespace, s.objects = sample.Namespace("fallback-after=0s"), append(s.objects, record.Lease("records"))
			},
			text: []string{"(ignored: it is less specific", "never falls back", "groups reset -n shop run=1"}},
		"an overridden setting": {pod: sample.All(sample.OwnedBy("apps/v1", "ReplicaSet"), set(settings.PreferZones, "b")), verdict: Fits, candidates: []string{"b1"},
			edit: func(s *scene) { s.namespace = sample.Namespace("spread=even") },
			text: []string{"spread even Namespace (ignored: a more specific setting overrides it)"}},
		"no gang to pack": {pod: sample.All(), edit: func(s *scene) { s.namespace = sample.Namespace("pack-by=rack") }, verdict: Fits, candidates: []string{"b1", "x"},
			text: []string{"pack-by rack Namespace (ignored: the pod is in no PodGroup)"}},
		"founds a group": {pod: sample.Group("1"), verdict: Fits, candidates: []string{"b1"}, text: []string{"none yet: the first pod of group run=1"}},
		"absent zone":    {pod: set(settings.Zones, "d"), verdict: NoNodeFits, text: []string{`the zones that exist are "a", "b"`}},
		"invalid":        {pod: set("zone", "a"), verdict: Invalid, text: []string{`did you mean "zone-scheduler.io/zones"`}},
		"another's":      {pod: sample.Scheduler("default-scheduler"), verdict: OtherScheduler, candidates: []string{"b1", "x"}, text: []string{"Set schedulerName: zone-scheduler"}},
		"another's gate": {pod: sample.Gate("example.com/quota"), verdict: Gated, candidates: []string{"b1", "x"}, text: []string{`"example.com/quota" must lift`}},
		"our gate": {pod: sample.All(sample.Gate(settings.ResolveGate), set(settings.Zones, "b")), verdict: Fits, candidates: []string{"b1"},
			text: []string{"Node affinity after the gate", "operator: In values: - b"}},
		"addedAffinity": {profile: "pluginConfig: [{name: NodeAffinity, args: {addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: k, operator: Exists}]}]}}}}]",
			pod: sample.All(), verdict: NoNodeFits, text: []string{"didn't match scheduler-enforced node affinity"}},
		"disabled plugins": {profile: "plugins: {multiPoint: {disabled: [{name: ZonePlacement}]}, filter: {disabled: [{name: TaintToleration}]}}",
			pod: set(settings.Zones, "a"), verdict: Fits, candidates: []string{"b1", "b2", "x"}, text: []string{"(ignored: the profile disables ZonePlacement)", `by node: "", "b"`}},
		"refused for no cause that is seen": {pod: refusedWith("too skewed"), verdict: Unexplained, candidates: []string{"b1", "x"}, text: []string{`2 nodes, in zone "b" or without a zone`, "says: too skewed"}},
		"refused by spread": {pod: sample.All(spreadOverZones, refusedWith("too skewed")), verdict: NoNodeFits,
			edit: func(s *scene) {
				s.objects = append(s.objects, shopPod("twin", sample.OnNode("b1"), sample.Label("app", "web")))
			},
			text: []string{"1 node(s) didn't match pod topology spread constraints", "a higher maxSkew"}},
		"a missing claim": {pod: sample.Claim("data"), verdict: NoNodeFits, text: []string{`b 2 0 2 node(s) are ruled out: persistentvolumeclaim "data" not found`, `Create the claim "data"`}},
		"a volume that is zoned by its label": {pod: sample.All(sample.Claim("data"), set(settings.Zones, "a")), verdict: NoNodeFits,
			edit: func(s *scene) {
				s.add(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: old, labels: {failure-domain.beta.kubernetes.io/zone: b}}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop, annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: old}}`)
			},
			text: []string{`The volume of claim "data" is in zone "b", and the pod may only use "a"`}},
		"preemption helps":         {pod: sample.All(set(settings.Zones, "a"), sample.Priority(1)), verdict: NoNodeFits, text: []string{"It would help: on node a1, by evicting shop/load."}},
		"preemption does not help": {pod: set(settings.Zones, "a"), verdict: NoNodeFits, text: []string{"It would not help: no node would fit"}},
		"no nodes to see":          {pod: preferA, edit: func(s *scene) { s.forbidden = []string{"list nodes"} }, verdict: Unknown, text: []string{"prefer-zones a,b pod"}},
		"bound":                    {pod: sample.All(sample.OnNode("a1"), sample.Annotation(sample.Zone, "a")), verdict: Bound, text: []string{`on node a1, in zone "a"`, `Annotation false "a"`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			if s.profile = c.profile; c.edit != nil {
				c.edit(s)
			}
			got, _ := s.explain(t, Subject{Pod: shopPod("web", sample.CPU("1"), c.pod)})
			want(t, got[0], c.verdict, c.candidates, c.text...)
			if len(s.forbidden) == 0 && len(got[0].NotChecked) > 0 {
				t.Errorf("with every right, %q is not checked", got[0].NotChecked)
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
