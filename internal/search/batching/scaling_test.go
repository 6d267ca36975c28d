package batching_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// grading sorts nodes into the grades 0 (best) to 2, for one plugin that scales its scores.
type grading struct {
	node      func(node *v1.Node, grade int)
	pod       sample.Option
	neighbour func(grade int) sample.Option
}

var gradings = map[string]grading{
	names.NodeAffinity: {pod: sample.All(sample.PreferNodes(100, "grade", "0"), sample.PreferNodes(10, "grade", "1"))},
	names.TaintToleration: {node: func(node *v1.Node, grade int) {
		for i := range []int{0, 1, 10}[grade] {
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: fmt.Sprint("t", i), Effect: v1.TaintEffectPreferNoSchedule})
		}
	}},
	names.InterPodAffinity: {pod: sample.Label("app", "x"), neighbour: func(grade int) sample.Option {
		return attracts([]int32{100, 10, 1}[grade], "grade", "app=x")
	}},
	names.PodTopologySpread: {pod: sample.Label("tier", "web")},
}

// While the nodes fill up, others' pods come and go, and nodes join and leave.
func TestScaledScoresFollowTheNodesThatStillFit(t *testing.T) {
	for plugin, g := range gradings {
		t.Run(plugin, func(t *testing.T) {
			reused := 0
			for seed := range 12 {
				reused += fillUp(t, g, seed)
			}
			if reused < 200 {
				t.Errorf("only %d pods reused scores: too few to show anything", reused)
			}
		})
	}
}

func fillUp(t *testing.T, g grading, seed int) (reused int) {
	t.Helper()
	r := sample.NewRandom(seed)
	newNode := func(name string, grade int) *v1.Node {
		node := sample.Node(name, r.Text("a", "b", "c"), fmt.Sprint("grade=", grade))
		node.Status.Allocatable[v1.ResourceCPU] = resource.MustParse(r.Text("1", "2", "8"))
		if g.node != nil {
			g.node(node, grade)
		}
		return node
	}
	neighbour := func(name, node string, grade int, options ...sample.Option) *v1.Pod {
		if g.neighbour != nil {
			options = append(options, g.neighbour(grade))
		}
		return plugintest.Admitted(sample.Pod(name, sample.OnNode(node), sample.All(options...)))
	}
	objects := []runtime.Object{&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "web"}, Spec: v1.ServiceSpec{Selector: sample.Map("tier=web")}}}
	for i := range 15 {
		objects = append(objects, newNode(fmt.Sprint("n", i), i%3))
	}
	for grade := range 3 {
		objects = append(objects, neighbour(fmt.Sprint("neighbour-", grade), fmt.Sprint("n", grade), grade))
	}
	s := plugintest.New(t, r.Text("", packing), objects...)

	var running []*v1.Pod
	for i := range 70 {
		pod := plugintest.Admitted(sample.Pod(fmt.Sprint("seed-", seed, "-pod-", i), sample.CPU("1")))
		if g.pod != nil {
			g.pod(pod)
		}
		if placeOnATopNode(t, s, pod) {
			reused++
		}
		if pod.Spec.NodeName != "" {
			running = append(running, pod)
		}
		switch nodes, event := s.Nodes(), r.IntN(12); {
		case seed%2 == 0:
		case event < 2 && len(running) > 0:
			s.RemovePod(running[0])
			running = running[1:]
		case event == 2:
			s.AddPod(neighbour(fmt.Sprint("other-", i), nodes[r.IntN(len(nodes))].Node().Name, r.IntN(3), sample.CPU("8")))
		case event == 3:
			s.AddNode(newNode(fmt.Sprint("new-", i), r.IntN(3)))
		case event == 4:
			s.RemoveNode(nodes[r.IntN(len(nodes))].Node())
		}
	}
	return reused
}
