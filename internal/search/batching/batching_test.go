package batching_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/search/batching"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func randomCluster(t *testing.T, r sample.Random, profile string) *plugintest.Scheduler {
	team := sample.Namespace("node-selector=disk")
	team.Name = "team"
	web := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "web"}, Spec: v1.ServiceSpec{Selector: sample.Map("tier=web")}}
	objects := []runtime.Object{team, web}
	for i := range 48 {
		node := r.Node(fmt.Sprint("n", i))
		node.Status.Allocatable[v1.ResourceCPU] = resource.MustParse(r.Text("2", "4", "16"))
		if r.OneIn(4) {
			node.Spec.Taints = []v1.Taint{{Key: "spot", Effect: v1.TaintEffectPreferNoSchedule}}
		}
		objects = append(objects, node)
	}
	// Its scores for a new pod depend on that pod's labels.
	fan := sample.Pod("fan", sample.OnNode("n0"), attracts(50, v1.LabelHostname, r.Text("app=x", appsv1.PodIndexLabel+"=1")))
	return plugintest.New(t, profile, append(objects, plugintest.Admitted(fan))...)
}

// attracts draws pods with label to this pod's domain of topologyKey.
func attracts(weight int32, topologyKey, label string) sample.Option {
	return func(pod *v1.Pod) {
		term := v1.PodAffinityTerm{TopologyKey: topologyKey, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map(label)}}
		pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{{Weight: weight, PodAffinityTerm: term}}}}
	}
}

func randomShape(r sample.Random) sample.Option {
	return sample.All(sample.CPU(r.Text("200m", "1")), sample.Label("tier", r.Text("web", "batch")), r.Options(7,
		sample.Set(settings.NodeSelector, r.Text("gpu", "!gpu")), sample.Set(settings.Zones, r.Text("a", "b,c")), sample.Set(settings.ZoneByOrdinal, "b,c"),
		sample.Reads(sample.Region), sample.Set(settings.Optional, sample.Region), sample.NodeSelector("disk=ssd"), sample.Label("app", "x"),
		func(pod *v1.Pod) { pod.Namespace = "team" },
		func(pod *v1.Pod) {
			pod.Spec.Tolerations = []v1.Toleration{{Key: "spot", Operator: v1.TolerationOpExists}}
		}))
}

// shapeOf returns "" for a pod that is scored in full.
func shapeOf(t *testing.T, s *plugintest.Scheduler, pod *v1.Pod) string {
	t.Helper()
	batcher, err := batching.New(t.Context(), s.Profile, s.Config.Scheduler.Profiles[0].PluginConfig, s.Clock)
	if err != nil {
		t.Fatal(err)
	}
	state := framework.NewCycleState()
	open := upstream.Plugins[search.Router](s.Profile)[0].Route(t.Context(), state, pod).Open
	if !upstream.Prefilter(t.Context(), s.Profile, state, pod).Status.IsSuccess() {
		return ""
	}
	if slot := batcher.Slot(t.Context(), state, pod, open); slot != nil {
		return slot.Shape
	}
	return ""
}

func TestPodsWithOneSignatureGetTheSameScores(t *testing.T) {
	r := sample.NewRandom(1)
	for range 4 {
		s := randomCluster(t, r, "")
		scores, repeats := map[string]map[string]int64{}, 0
		for i := range 300 {
			pod := plugintest.Admitted(sample.Pod("p", randomShape(r), sample.Label(appsv1.PodIndexLabel, strconv.Itoa(i%3))))
			signature, got := shapeOf(t, s, pod), s.Scores(pod)
			if want, seen := scores[signature]; seen && signature != "" {
				if repeats++; !maps.Equal(got, want) {
					t.Fatalf("two pods signed %s are scored %v and %v", signature, got, want)
				}
			}
			scores[signature] = got
		}
		if repeats < 20 {
			t.Errorf("only %d pods shared a signature: too few to show anything", repeats)
		}
	}
}

const (
	packing     = "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}"
	ownDefaults = "{pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: disk, whenUnsatisfiable: ScheduleAnyway}]}}]}"
)

// placeOnATopNode places pod with reused scores, and compares that with full scoring.
// Below 100 nodes nothing is sampled, so a search without batching would take a node with the top score.
func placeOnATopNode(t *testing.T, s *plugintest.Scheduler, pod *v1.Pod) (reused bool) {
	t.Helper()
	scores := s.Scores(pod)
	result, err := s.Place(pod)
	if (err != nil) != (len(scores) == 0) {
		t.Fatalf("%s: %d nodes fit, and the search gave %v", pod.Name, len(scores), err)
	}
	if got, fits := scores[result.SuggestedHost]; err == nil && (!fits || got != slices.Max(slices.Collect(maps.Values(scores)))) {
		t.Fatalf("%s went to %s, with the scores %v", pod.Name, result.SuggestedHost, scores)
	}
	return result.EvaluatedNodes == 1
}

func TestABatchedPodGoesToATopNode(t *testing.T) {
	hinted := map[string]int{}
	for seed := range 30 {
		r := sample.NewRandom(seed)
		s, shapes := randomCluster(t, r, r.Text("", "", packing, ownDefaults)), []sample.Option{randomShape(r), randomShape(r), randomShape(r)}
		for i := range 90 {
			pod := plugintest.Admitted(sample.Pod(fmt.Sprint("seed-", seed, "-pod-", i), shapes[i%len(shapes)], sample.Label(appsv1.PodIndexLabel, strconv.Itoa(i%2))))
			if placeOnATopNode(t, s, pod) {
				hinted[pod.Labels["tier"]]++
			}
		}
	}
	if hinted["web"] < 300 || hinted["batch"] < 300 {
		t.Errorf("too few pods were batched, with default spreading (web) or without: %v", hinted)
	}
}

func TestAnOldRankingIsNotUsed(t *testing.T) {
	s := randomCluster(t, sample.NewRandom(0), "")
	var evaluated []int
	for i, pause := range []time.Duration{0, 0, time.Second} {
		s.Clock.SetTime(s.Clock.Now().Add(pause))
		result, err := s.Place(plugintest.Admitted(sample.Pod(fmt.Sprint("p", i))))
		if err != nil {
			t.Fatal(err)
		}
		evaluated = append(evaluated, result.EvaluatedNodes)
	}
	if !slices.Equal(evaluated, []int{48, 1, 48}) {
		t.Errorf("nodes evaluated: %v", evaluated)
	}
}
