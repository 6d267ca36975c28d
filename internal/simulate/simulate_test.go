package simulate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func pod(name string, options ...sample.Option) *v1.Pod {
	return plugintest.Admitted(sample.Pod(name, options...))
}

// steps is a simulation whose errors end the test.
type steps struct {
	*simulate.Simulation
	t *testing.T
}

func simulateOn(t *testing.T, s *plugintest.Scheduler, do func(steps)) {
	t.Helper()
	err := simulate.New(s.Search, s.Clock).Run(t.Context(), func(sim *simulate.Simulation) error { do(steps{sim, t}); return nil })
	steps{t: t}.must(err)
}

func (s steps) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// place wants the pod on a node, or else refused with want in its reason.
func (s steps) place(pod *v1.Pod, want string) *v1.Pod {
	s.t.Helper()
	placed, refusal, err := s.Place(s.t.Context(), config.Name, pod)
	s.must(err)
	if refusal != nil && !strings.Contains(refusal.Error(), want) {
		s.t.Fatalf("%s: got %q, want %q", pod.Name, refusal, want)
	} else if refusal == nil && placed.Spec.NodeName != want {
		s.t.Fatalf("%s: placed on %s, want %q", pod.Name, placed.Spec.NodeName, want)
	}
	return placed
}

func describe(s *plugintest.Scheduler) (lines []string) {
	for _, node := range s.Nodes() {
		lines = append(lines, fmt.Sprintf("%p %s %d %d", node, node.Node().Name, node.GetGeneration(), len(node.GetPods())))
	}
	return lines
}

func TestChangesCountAndLeaveNoTrace(t *testing.T) {
	load := pod("load", sample.OnNode("a1"), sample.CPU("4"))
	s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("b1", "b"), sample.Node("c1", "c"), load)
	before, inOrder := describe(s), sample.All(sample.CPU("4"), sample.Set(settings.PreferZones, "a,b,c"))
	for range 2 {
		simulateOn(t, s, func(sim steps) {
			first := sim.place(pod("first", inOrder), "b1")
			sim.must(sim.AddPod(pod("added", sample.OnNode("c1"), sample.CPU("1"))))
			sim.place(pod("second", inOrder), "3 Insufficient cpu")
			sim.must(sim.RemovePod(t.Context(), load))
			sim.place(pod("second", inOrder), "a1")
			sim.must(sim.RemovePod(t.Context(), first))
			sim.place(pod("third", inOrder), "b1")
			sim.place(pod("small", sample.CPU("3")), "c1")
			if sim.AddPod(pod("lost", sample.OnNode("d1"))) == nil {
				t.Error("a pod was added to a node that does not exist")
			}
		})
	}
	if diff := cmp.Diff(before, describe(s)); diff != "" {
		t.Errorf("the snapshot has changed:\n%s", diff)
	}
	if result, err := s.Place(pod("real", inOrder)); result.SuggestedHost != "b1" {
		t.Errorf("a real pod got %q and %v", result.SuggestedHost, err)
	}
}

func TestASimulatedGroupStaysTogetherAndFoundsNothing(t *testing.T) {
	s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("b1", "b"))
	member := func(name, prefers string, options ...sample.Option) *v1.Pod {
		return pod(name, sample.Group("1"), sample.CPU("2"), sample.Set(settings.PreferZones, prefers), sample.All(options...))
	}
	for zone, other := range map[string]string{"a": "b", "b": "a"} {
		simulateOn(t, s, func(sim steps) {
			founder, second := sim.place(member("founder", zone), zone+"1"), sim.place(member("second", other), zone+"1")
			sim.place(member("third", other), "outside zone")
			sim.place(member("falls-back", other, sample.Set(settings.FallbackAfter, "0s")), other+"1")
			sim.must(sim.RemovePod(t.Context(), founder))
			sim.must(sim.RemovePod(t.Context(), second))
			sim.place(member("next", zone), zone+"1")
		})
	}
	checkNoRequests(t, s)
}

func checkNoRequests(t *testing.T, s *plugintest.Scheduler) {
	t.Helper()
	if i := slices.IndexFunc(s.Client.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() != "list" && a.GetVerb() != "watch" }); i >= 0 {
		t.Errorf("a request was sent: %v", s.Client.Actions()[i])
	}
}

func TestANomineeCountsOnceWhereverItIs(t *testing.T) {
	for _, scheduler := range []string{config.Name, "another"} {
		nominee := pod("nominee", sample.CPU("2"), sample.Scheduler(scheduler))
		nominee.Status.NominatedNodeName = "a1"
		s := plugintest.New(t, "", sample.Node("a1", "a"), nominee)
		for range 2 {
			simulateOn(t, s, func(sim steps) {
				sim.place(pod("large", sample.CPU("3")), "Insufficient cpu")
				sim.place(nominee, "a1")
				sim.place(pod("half", sample.CPU("2")), "a1")
			})
		}
	}
}

func TestDeadlinesGoByTheSimulatorsClock(t *testing.T) {
	s := plugintest.New(t, "", sample.Node("a1", "a"))
	patient := pod("p", sample.Set(settings.PreferZones, "b"), sample.Set(settings.FallbackAfter, "1h"))
	simulateOn(t, s, func(sim steps) {
		sim.place(patient, "fallback-after ends")
		s.Clock.SetTime(patient.CreationTimestamp.Add(time.Hour))
		sim.place(patient, "a1")
	})
}

func decode(t *testing.T, manifests ...string) (objects []runtime.Object) {
	t.Helper()
	for _, manifest := range manifests {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte("---\n"+manifest), nil, nil)
		steps{t: t}.must(err)
		objects = append(objects, object)
	}
	return objects
}

func TestVolumesAndDevicesAreHeldAndGivenBack(t *testing.T) {
	const volumeClaim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s, namespace: test, uid: %[1]s, resourceVersion: "1"},
 spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}, status: {phase: Pending}}`
	const deviceClaim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %[1]s, namespace: test, uid: %[1]s, resourceVersion: "1"},
 spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}}`
	s := plugintest.New(t, "", append(decode(t,
		`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}`,
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: only, resourceVersion: "1"}, spec: {storageClassName: local, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}, status: {phase: Available}}`,
		`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}}`,
		`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: a1}, spec: {driver: example.com, nodeName: a1, pool: {name: a1, resourceSliceCount: 1}, devices: [{name: only}]}}`,
		fmt.Sprintf(volumeClaim, "one"), fmt.Sprintf(volumeClaim, "two"), fmt.Sprintf(deviceClaim, "one"), fmt.Sprintf(deviceClaim, "two"),
	), sample.Node("a1", "a"))...)
	device := func(name string) sample.Option {
		return func(pod *v1.Pod) {
			pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name}}
		}
	}
	for reason, claim := range map[string]func(string) sample.Option{"available persistent volumes": sample.Claim, "cannot allocate all claims": device} {
		for range 2 {
			simulateOn(t, s, func(sim steps) {
				one := sim.place(pod("one", claim("one")), "a1")
				sim.place(pod("two", claim("two")), reason)
				sim.must(sim.RemovePod(t.Context(), one))
				sim.place(pod("two", claim("two")), "a1")
			})
		}
	}
	checkNoRequests(t, s)
}

func TestAPodThatHoldsADeviceKeepsIt(t *testing.T) {
	holder := pod("holder", sample.OnNode("a1"))
	holder.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("held")}}
	s := plugintest.New(t, "", append(decode(t, `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: held, namespace: test, resourceVersion: "1"},
 status: {allocation: {}, reservedFor: [{resource: pods, name: holder, uid: test/holder}]}}`), sample.Node("a1", "a"), holder)...)
	simulateOn(t, s, func(sim steps) {
		sim.must(sim.RemovePod(t.Context(), holder))
		again := holder.DeepCopy()
		again.Spec.NodeName = ""
		if _, _, err := sim.Place(t.Context(), config.Name, again); !strings.Contains(fmt.Sprint(err), "holds a ResourceClaim") {
			t.Errorf("got %v", err)
		}
		again.UID = "successor"
		stale := again.DeepCopy()
		stale.Status.NodeAllocatableResourceClaimStatuses = []v1.NodeAllocatableResourceClaimStatus{{ResourceClaimName: "held"}}
		if _, _, err := sim.Place(t.Context(), config.Name, stale); !strings.Contains(fmt.Sprint(err), "holds a ResourceClaim") {
			t.Errorf("with a claim in its status, got %v", err)
		}
		sim.place(again, "a1")
	})
	checkNoRequests(t, s)
}

func TestExamine(t *testing.T) {
	s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("a2", "a"), sample.Node("b1", "b"), pod("load", sample.OnNode("b1"), sample.CPU("4")))
	inB := sample.All(sample.CPU("1"), sample.Set(settings.Zones, "b"))
	simulateOn(t, s, func(sim steps) {
		for want, shape := range map[string]sample.Option{
			"[a1 a2] 1":                    sample.All(sample.CPU("1"), sample.Set(settings.PreferZones, "b,a")),
			"[b1] 0":                       sample.Set(settings.PreferZones, "b,a"),
			"[] 3 evicts 1 on b1":          sample.All(inB, sample.Priority(1)),
			"[] 3 no node would fit":       inB,
			"[] 3 no node is ruled out":    sample.Set(settings.Zones, "a/b"),
			"[] 3 the pod is not eligible": sample.All(inB, func(pod *v1.Pod) { pod.Spec.PreemptionPolicy = new(v1.PreemptNever) }),
		} {
			e, err := sim.Examine(t.Context(), config.Name, pod("p", shape))
			sim.must(err)
			got := fmt.Sprint(e.Candidates, len(e.Refusals))
			if p := e.Preemption; p != nil && p.Node != "" {
				got += fmt.Sprintf(" evicts %d on %s", len(p.Victims), p.Node)
			} else if p != nil {
				got += " " + p.WhyNot
			}
			if !strings.HasPrefix(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

// The real pods need every CPU, so they all get one only if no simulation is ever seen by the scheduler.
func TestSimulationsBesideARunningScheduler(t *testing.T) {
	var objects []runtime.Object
	for i := range 40 {
		objects = append(objects, pod(fmt.Sprint("p", i), sample.CPU("1")))
		if i%4 == 0 {
			objects = append(objects, sample.Node(fmt.Sprint("n", i), "a"))
		}
	}
	s := plugintest.New(t, "", objects...)
	bound := make(chan []*v1.Pod)
	go func() { defer close(bound); bound <- s.RunUntilBound() }()
	for {
		simulateOn(t, s, func(sim steps) {
			sim.must(sim.AddPod(pod("added", sample.OnNode("n0"), sample.CPU("4"))))
			_, _, err := sim.Place(t.Context(), config.Name, pod("simulated", sample.CPU("4")))
			sim.must(err)
		})
		select {
		case pods := <-bound:
			if len(pods) != 40 {
				t.Errorf("%d pods were bound", len(pods))
			}
			return
		default:
		}
	}
}
