package search_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/realistic"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var (
	qualityNodes = flag.Int("nodes", 400, "The size of the cluster on which shortlists are compared with kube-scheduler's sample.")
	qualitySeed  = flag.Uint64("seed", 1, "Its seed.")
)

func realisticScheduler(t testing.TB, profile string, cluster *realistic.Cluster, kind *realistic.Kind, count int) (*plugintest.Scheduler, []*v1.Pod) {
	pods, objects := cluster.Pending(kind, count)
	for _, pod := range pods {
		objects = append(objects, pod.DeepCopy())
	}
	return plugintest.New(t, profile, append(cluster.Objects(), objects...)...), pods
}

// Both choices are made on the same cluster, and judged by the scores that the profile gives when it sees every node.
func TestAShortlistsNodeScoresAsWellAsTheSamples(t *testing.T) {
	const count = 60
	cluster := realistic.New(*qualitySeed, realistic.Options{Nodes: *qualityNodes})
	gain := 0
	compare := func(name, profile string, kind *realistic.Kind) {
		t.Run(name, func(t *testing.T) {
			s, pods := realisticScheduler(t, profile, cluster, kind, count)
			var ours, stock, scored int
			for i, pod := range pods {
				scores, sampled := s.Scores(pod), bestOfSample(t, s, pod, i**qualityNodes/count)
				result, err := s.Place(pod)
				if err != nil {
					t.Fatal(err)
				}
				ours, stock, scored = ours+int(scores[result.SuggestedHost]), stock+int(scores[sampled]), scored+result.FeasibleNodes
			}
			t.Logf("a mean score of %.2f against %.2f, from %d nodes", float64(ours)/count, float64(stock)/count, scored/count)
			// Where few nodes fit, the sample has them all, and can only be equalled.
			if gain += ours - stock; ours < stock-count/4 || scored/count > 40 {
				t.Error("want the sample's score to within a quarter of a point, from at most 40 nodes")
			}
		})
	}
	for _, kind := range realistic.Kinds {
		if kind != realistic.Even { // Its share decides, and not the scores.
			compare(kind.Name, "", kind)
		}
	}
	compare("packing", "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}", realistic.Default)
	if gain < 0 {
		t.Errorf("over all kinds, the sample's nodes have %d points more", -gain)
	}
}

// bestOfSample does as kube-scheduler does by default: it scores the first nodes that fit, from some place in the list.
func bestOfSample(t *testing.T, s *plugintest.Scheduler, pod *v1.Pod, start int) string {
	t.Helper()
	reasons, state := s.Reasons(pod)
	nodes, ctx := s.Nodes(), klog.NewContext(t.Context(), klog.Logger{})
	feasible := slices.DeleteFunc(slices.Concat(nodes[start:], nodes[:start]), func(node fwk.NodeInfo) bool { return reasons[node.Node().Name] != "" })
	feasible = feasible[:min(len(feasible), max(len(nodes)*max(50-len(nodes)/125, 5)/100, 100))]
	if status := s.Profile.RunPreScorePlugins(ctx, state, pod, feasible); !status.IsSuccess() {
		t.Fatal(status)
	}
	scores, status := s.Profile.RunScorePlugins(ctx, state, pod, feasible)
	if !status.IsSuccess() {
		t.Fatal(status)
	}
	return slices.MaxFunc(scores, func(a, b fwk.NodePluginScores) int { return int(a.TotalScore - b.TotalScore) }).Name
}

// BenchmarkSearch times only the choice of a node, with no API server.
func BenchmarkSearch(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			s, pods := realisticScheduler(b, "", realistic.New(1, realistic.Options{Nodes: nodes}), realistic.Mix, 1000)
			for i := 0; b.Loop(); i++ {
				pod := new(*pods[i%len(pods)])
				result, err := s.Find(framework.NewCycleState(), pod)
				if err != nil {
					b.Fatal(err)
				}
				if pod.Spec.NodeName = result.SuggestedHost; i < len(pods) {
					s.AddPod(pod)
				}
			}
		})
	}
}

func TestReplicasAvoidEachOtherOnTheEmptiestNodes(t *testing.T) {
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "web"}, Spec: v1.ServiceSpec{Selector: sample.Map("app=web")}}
	for name, rule := range map[string]sample.Option{"by default": sample.All(), "by anti-affinity": sample.Shuns(v1.LabelHostname, "app=web"), "by a spread": sample.SpreadOver(v1.LabelHostname, "app=web")} {
		objects := []runtime.Object{service}
		for i := range 300 {
			objects = append(objects, sample.Node(fmt.Sprint("n", i), "a"))
			if i >= 100 { // So the others stay first in the ranking.
				objects = append(objects, plugintest.Admitted(sample.Pod(fmt.Sprint("load-", i), sample.OnNode(fmt.Sprint("n", i)), sample.CPU("400m"))))
			}
		}
		s, used := plugintest.New(t, "", objects...), sets.New[string]()
		for i := range 130 { // With more, the default spreading over zones drowns out that over hosts, in any scheduler.
			result, err := s.Place(plugintest.Admitted(sample.Pod(fmt.Sprint("web-", i), sample.Label("app", "web"), sample.CPU("1m"), rule)))
			if err != nil || used.Has(result.SuggestedHost) || result.EvaluatedNodes > 10 {
				t.Fatalf("%s: pod %d got %+v, and %v", name, i, result, err)
			}
			used.Insert(result.SuggestedHost)
		}
	}
}

// The node whose volume fits the claim best is the last in the ranking.
func TestAScoreForVolumesIsNotLeftToAShortlist(t *testing.T) {
	size := func(amount string) v1.ResourceList {
		return v1.ResourceList{v1.ResourceStorage: resource.MustParse(amount)}
	}
	modes := []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	objects := []runtime.Object{
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "local"}, Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)},
		&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "data", ResourceVersion: "1"},
			Spec: v1.PersistentVolumeClaimSpec{StorageClassName: new("local"), AccessModes: modes, Resources: v1.VolumeResourceRequirements{Requests: size("1Gi")}}},
		plugintest.Admitted(sample.Pod("load", sample.OnNode("n0"), sample.CPU("1"))),
	}
	for i := range 120 {
		name, capacity := fmt.Sprint("n", i), "10Gi"
		if i == 0 {
			capacity = "1Gi"
		}
		node := sample.Node(name, "a")
		onNode := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{name}}}}
		if objects = append(objects, node); i < 90 { // So kube-scheduler's sample has all that fit.
			objects = append(objects, &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"}, Status: v1.PersistentVolumeStatus{Phase: v1.VolumeAvailable},
				Spec: v1.PersistentVolumeSpec{StorageClassName: "local", AccessModes: modes, Capacity: size(capacity), NodeAffinity: &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{onNode}}}}})
		}
	}
	const fullestVolume = "{pluginConfig: [{name: VolumeBinding, args: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}}]}"
	s, pod := plugintest.New(t, fullestVolume, objects...), plugintest.Admitted(sample.Pod("p"))
	pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	for range 10 {
		if result, err := s.Find(framework.NewCycleState(), pod); err != nil || result.SuggestedHost != "n0" {
			t.Fatalf("got %+v and %v, want n0", result, err)
		}
	}
}

// The node with the claim's first choice of device is the last in the ranking.
func TestAScoreForDevicesIsNotLeftToAShortlist(t *testing.T) {
	var choices []resourcev1.DeviceSubRequest
	objects := []runtime.Object{plugintest.Admitted(sample.Pod("load", sample.OnNode("n0"), sample.CPU("1")))}
	for _, class := range []string{"fast", "slow"} {
		selector := resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "` + class + `.example.com"`}}
		objects = append(objects, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: class}, Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{selector}}})
		choices = append(choices, resourcev1.DeviceSubRequest{Name: class, DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1})
	}
	objects = append(objects, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "gpu", UID: "gpu", ResourceVersion: "1"},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: "gpu", FirstAvailable: choices}}}}})
	for i := range 120 {
		name, driver := fmt.Sprint("n", i), "slow.example.com"
		if i == 0 {
			driver = "fast.example.com"
		}
		if objects = append(objects, sample.Node(name, "a")); i < 90 {
			objects = append(objects, oneDevice(name, driver))
		}
	}
	s, pod := plugintest.New(t, "", objects...), plugintest.Admitted(sample.Pod("p"))
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
	for range 10 {
		if result, err := s.Find(framework.NewCycleState(), pod); err != nil || result.SuggestedHost != "n0" {
			t.Fatalf("got %+v and %v, want n0", result, err)
		}
	}
}

func oneDevice(node, driver string) *resourcev1.ResourceSlice {
	return &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}, Devices: []resourcev1.Device{{Name: "only"}},
	}}
}

// No node shows the devices, so no ranking could tell which have room.
func TestAResourceThatDRAServesIsNotLeftToAShortlist(t *testing.T) {
	const gpu, withDevices = "example.com/gpu", 30
	objects := []runtime.Object{&resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: new(gpu)}}}
	for i := range 120 {
		name := fmt.Sprint("n", i)
		if objects = append(objects, sample.Node(name, "a")); i < withDevices {
			objects = append(objects, oneDevice(name, "example.com"))
		}
	}
	s, pod := plugintest.New(t, "", objects...), plugintest.Admitted(sample.Pod("p"))
	pod.Spec.Containers[0].Resources.Requests = v1.ResourceList{gpu: resource.MustParse("1")}
	for range 10 {
		if result, err := s.Find(framework.NewCycleState(), pod); err != nil || result.FeasibleNodes != withDevices {
			t.Fatalf("got %+v and %v, want a choice among all %d nodes that have a device", result, err, withDevices)
		}
	}
}

// Each case has a node that is first in the ranking and misleads, or one that is far down and the best.
func TestAShortlistHoldsATopNode(t *testing.T) {
	web := sample.All(sample.Label("app", "web"), sample.CPU("100m"), sample.PreferNodes(100, sample.Zone, "a"))
	apart := sample.All(web, sample.Shuns(v1.LabelHostname, "app=web"))
	on := func(node string, options ...sample.Option) *v1.Pod {
		return plugintest.Admitted(sample.Pod("on-"+node, sample.OnNode(node), sample.All(options...)))
	}
	edit := func(s *plugintest.Scheduler, name string, change func(*v1.Node)) {
		before, err := s.Profile.SnapshotSharedLister().NodeInfos().Get(name)
		if err != nil {
			t.Fatal(err)
		}
		after := before.Node().DeepCopy()
		change(after)
		s.UpdateNode(before.Node(), after)
	}
	for name, prepare := range map[string]func(*plugintest.Scheduler) sample.Option{
		"a sibling is nominated": func(s *plugintest.Scheduler) sample.Option {
			nominee := plugintest.Admitted(sample.Pod("nominee", apart))
			nominee.Status.NominatedNodeName = "node-0"
			if err := s.Informers.Core().V1().Pods().Informer().GetIndexer().Add(nominee); err != nil {
				t.Fatal(err)
			}
			s.SchedulingQueue.Add(t.Context(), nominee)
			return apart
		},
		"a sibling is on a node with the same hostname": func(s *plugintest.Scheduler) sample.Option {
			edit(s, "node-1", func(node *v1.Node) { node.Labels[v1.LabelHostname] = "node-0" })
			s.AddPod(on("node-1", web))
			return apart
		},
		"the host that attracts has a sibling": func(s *plugintest.Scheduler) sample.Option {
			s.AddPod(on("node-0", web, sample.Label("has", "cache")))
			return sample.All(web, sample.SpreadOver(v1.LabelHostname, "app=web"), func(pod *v1.Pod) {
				pod.Spec.Affinity.PodAffinity = &v1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.WeightedPodAffinityTerm{
					{Weight: 50, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map("has=cache")}}},
				}}
			})
		},
		"one busy node has a large image": func(s *plugintest.Scheduler) sample.Option {
			edit(s, "node-7", func(node *v1.Node) {
				node.Status.Images = []v1.ContainerImage{{Names: []string{"model:1"}, SizeBytes: 300 << 30}}
			})
			s.AddPod(on("node-7", sample.CPU("2")))
			return func(pod *v1.Pod) {
				pod.Spec.InitContainers = []v1.Container{{Name: "a", Image: "model:1"}, {Name: "b", Image: "other:1"}}
			}
		},
	} {
		objects := inThreeZones(150)
		for i := 1; i < 150; i++ {
			objects = append(objects, plugintest.Admitted(sample.Pod(fmt.Sprint("load-", i), sample.OnNode(fmt.Sprint("node-", i)), sample.CPU("1"))))
		}
		s := plugintest.New(t, "", objects...)
		pod := plugintest.Admitted(sample.Pod("p", prepare(s)))
		scores := s.Scores(pod)
		if name == "a sibling is nominated" {
			delete(scores, "node-0") // Scores counts no nominations.
		}
		if result, err := s.Place(pod); err != nil || scores[result.SuggestedHost] != slices.Max(slices.Collect(maps.Values(scores))) {
			t.Errorf("%s: got %+v and %v, with the scores %v", name, result, err, scores)
		}
	}
}

func TestPodsWithNoRuleFallEvenlyOverAlikeZones(t *testing.T) {
	s, perZone := plugintest.New(t, "", inThreeZones(150)...), map[string]int{}
	for i := range 120 {
		result, err := s.Place(plugintest.Admitted(sample.Pod(fmt.Sprint("p", i), sample.CPU("1"))))
		node, getErr := s.Profile.SnapshotSharedLister().NodeInfos().Get(result.SuggestedHost)
		if err != nil || getErr != nil {
			t.Fatal(err, getErr)
		}
		perZone[node.Node().Labels[sample.Zone]]++
	}
	if !maps.Equal(perZone, map[string]int{"a": 40, "b": 40, "c": 40}) {
		t.Errorf("got %v", perZone)
	}
}

func TestWhoAsksForEveryNodeGetsNoShortlist(t *testing.T) {
	for profile, want := range map[string]int{"": 9, "{percentageOfNodesToScore: 100}": 150} {
		result, err := plugintest.New(t, profile, inThreeZones(150)...).Place(plugintest.Admitted(sample.Pod("p")))
		if err != nil || result.FeasibleNodes != want {
			t.Errorf("%q: got %+v and %v, want %d nodes scored", profile, result, err, want)
		}
	}
}
