package upstream_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func running(name, node, cpu string, priority int32) *v1.Pod {
	return plugintest.Admitted(sample.Pod(name, sample.OnNode(node), sample.CPU(cpu), sample.Priority(priority), sample.Label("app", name)))
}

func preempterOf(t *testing.T, s *plugintest.Scheduler) upstream.Preempter {
	t.Helper()
	preempter, preempts := upstream.PreempterOf(s.Profile)
	if !preempts {
		t.Fatal("the profile's DefaultPreemption was not found")
	}
	return preempter
}

func writesOf(client *fake.Clientset) (writes []string) {
	for _, action := range client.Actions() {
		if !slices.Contains([]string{"get", "list", "watch"}, action.GetVerb()) {
			writes = append(writes, strings.TrimSpace(action.GetVerb()+" "+action.GetSubresource()))
		}
	}
	return writes
}

func TestAProfileWithoutPreemptionEvictsNobody(t *testing.T) {
	victim := running("victim", "n", "1", 0)
	for _, point := range []string{"multiPoint", "postFilter"} {
		s := plugintest.New(t, "{plugins: {"+point+": {disabled: [{name: DefaultPreemption}]}}}", victim)
		preempter, preempts := upstream.PreempterOf(s.Profile)
		if err := preempter.Evict(t.Context(), sample.Pod("p"), victim); preempts || err == nil || writesOf(s.Client) != nil {
			t.Errorf("disabled under %s: preempts is %t, and Evict gave %v after the writes %q", point, preempts, err, writesOf(s.Client))
		}
	}
}

func TestVictimsAreFoundAndNotEvicted(t *testing.T) {
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: sample.Map("app=guarded")}},
	}
	pod, objects := plugintest.Admitted(sample.Pod("p", sample.CPU("2"), sample.Priority(10))), []runtime.Object{budget,
		running("equal", "no-help", "4", 10), running("bystander", "no-need", "1", 0), running("guarded", "budget", "4", 0),
		running("lower", "choice", "2", 1), running("higher", "choice", "2", 2),
		running("first", "order", "1", 0), running("second", "order", "1", 0), running("third", "order", "1", 0),
	}
	for _, name := range []string{"no-help", "no-need", "budget", "choice", "order"} {
		objects = append(objects, sample.Node(name, "a"))
	}
	want := map[string]string{"budget": "[guarded] 1", "choice": "[lower] 0", "order": "[second] 0", "no-need": "[] 0"}
	s := plugintest.New(t, "", objects...)
	preempter := preempterOf(t, s)
	budgets, err := preempter.Budgets()
	must(t, err)
	_, state := s.Reasons(pod)
	got := map[string]string{}
	// The plugin has no preference between the pods on "order", but the caller has.
	secondFirst := func(a, b *v1.Pod) int { return strings.Count(b.Name, "second") - strings.Count(a.Name, "second") }
	for _, node := range s.Nodes() {
		victims, violations, fits := preempter.Victims(t.Context(), state, pod, node, budgets, secondFirst)
		var names []string
		for _, victim := range victims {
			names = append(names, victim.Name)
		}
		if fits {
			got[node.Node().Name] = fmt.Sprint(names, violations)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	pods := 0
	for _, node := range s.Nodes() {
		pods += len(node.GetPods())
	}
	if pods != 8 || writesOf(s.Client) != nil {
		t.Errorf("the snapshot is left with %d pods, after the writes %q", pods, writesOf(s.Client))
	}
}

func TestAVictimIsMarkedThenDeletedThenTold(t *testing.T) {
	by, refused := plugintest.Admitted(sample.Pod("p", sample.Priority(10))), errors.New("refused")
	for name, c := range map[string]struct {
		refuses       string
		gone, waiting bool
		writes        []string
		told          bool
	}{
		"a running pod":           {writes: []string{"patch status", "delete"}, told: true},
		"one that is gone":        {gone: true, writes: []string{"patch status"}},
		"one that waits":          {waiting: true, told: true},
		"the mark is refused":     {refuses: "patch", writes: []string{"patch status"}},
		"the deletion is refused": {refuses: "delete", writes: []string{"patch status", "delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, victim := klog.NewContext(t.Context(), klog.Logger{}), running("victim", "n", "1", 0)
			s := plugintest.New(t, "", sample.Node("n", "a"))
			recorded := make(chan string, 1)
			s.Profile.EventRecorder().(*events.FakeRecorder).Events = recorded
			if !c.gone {
				must(t, s.Client.Tracker().Add(victim))
			}
			if c.waiting {
				s.Profile.AddWaitingPod(victim, map[string]time.Duration{"Other": time.Minute})
			}
			s.Client.PrependReactor(c.refuses, "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, refused })

			err := preempterOf(t, s).Evict(ctx, by, victim)
			if (err != nil) != (c.refuses != "") || !slices.Equal(writesOf(s.Client), c.writes) || (len(recorded) > 0) != c.told {
				t.Fatalf("got %v, the writes %q and %d Events", err, writesOf(s.Client), len(recorded))
			}
			for _, action := range s.Client.Actions() {
				if patch, isPatch := action.(clienttesting.PatchAction); isPatch && !strings.Contains(string(patch.GetPatch()), v1.PodReasonPreemptionByScheduler) {
					t.Errorf("the mark is %s", patch.GetPatch())
				}
			}
			if c.told {
				if event := <-recorded; !strings.Contains(event, "Preempted by pod test/p on node n") {
					t.Errorf("the Event is %q", event)
				}
			}
			if c.waiting {
				if status := s.Profile.WaitOnPermit(ctx, victim); status.Code() != fwk.Error {
					t.Errorf("its wait ended with %v", status)
				}
			}
		})
	}
}
