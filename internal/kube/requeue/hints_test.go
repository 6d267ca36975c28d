package requeue

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// hintFor returns the hint for event of a plugin that waits for a node to enter zone a.
func hintFor(t *testing.T, event fwk.ClusterEvent) fwk.QueueingHintFn {
	t.Helper()
	entersA := func(_ *v1.Pod, before, after *v1.Node) bool {
		return after.Labels[sample.Zone] == "a" && (before == nil || before.Labels[sample.Zone] != "a")
	}
	for _, registered := range Hints(fwk.UpdateNodeLabel, entersA) {
		if registered.Event == event {
			return registered.QueueingHintFn
		}
	}
	t.Fatalf("no hint for %+v", event)
	return nil
}

func TestWhichEditsRetryAPod(t *testing.T) {
	hint := hintFor(t, fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update})
	for name, c := range map[string]struct {
		edit sample.Option
		want fwk.QueueingHint
	}{
		"a setting":  {sample.Set(settings.Zones, "a"), fwk.Queue},
		"a label":    {sample.Label("run", "1"), fwk.Queue},
		"an owner":   {sample.OwnedBy("apps/v1", "ReplicaSet"), fwk.Queue},
		"its status": {func(pod *v1.Pod) { pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled}} }, fwk.QueueSkip},
	} {
		after := sample.Pod("p", c.edit)
		if got, err := hint(klog.Logger{}, after, sample.Pod("p"), after); got != c.want || err != nil {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, c.want)
		}
	}
}

func TestThePluginJudgesNodeChanges(t *testing.T) {
	hint := hintFor(t, fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeLabel})
	pod, inA, inB := sample.Pod("p"), sample.Node("n", "a"), sample.Node("n", "b")
	for name, c := range map[string]struct {
		before, after *v1.Node
		want          fwk.QueueingHint
	}{
		"a change that helps": {inB, inA, fwk.Queue},
		"one that does not":   {inA, inB, fwk.QueueSkip},
	} {
		if got, err := hint(klog.Logger{}, pod, c.before, c.after); got != c.want || err != nil {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, c.want)
		}
	}
	if got, err := hint(klog.Logger{}, pod, nil, inA); got != fwk.Queue || err != nil {
		t.Errorf("a new node: got %v and %v, want a retry", got, err)
	}
	if got, err := hint(klog.Logger{}, pod, nil, pod); got != fwk.Queue || err == nil {
		t.Errorf("an object that is no node: got %v and %v, want a retry and an error", got, err)
	}
}
