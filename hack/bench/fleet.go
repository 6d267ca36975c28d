package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/hack/bench/scaledown"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const (
	fleetReplicas = 20
	lostZone      = "c"
	returnAfter   = "10m"
)

// fleet is a cluster of running ReplicaSets with spread: even. Pod number i is in zoneOf(i).
// It plays the controllers and the kubelets itself, since they would compete for the cores.
type fleet struct {
	*rig
	sets []*appsv1.ReplicaSet
}

func (f *fleet) pods() int { return len(f.sets) * fleetReplicas }

func (f *fleet) create(ctx context.Context, nodes, pods int) error {
	if err := f.growTo(ctx, nodes); err != nil {
		return err
	}
	f.sets = make([]*appsv1.ReplicaSet, pods/fleetReplicas)
	if err := parallel(ctx, len(f.sets), func(i int) (err error) {
		f.sets[i], err = f.createSet(ctx, fmt.Sprint("service-", i))
		return err
	}); err != nil {
		return err
	}
	return parallel(ctx, f.pods(), func(i int) error { return f.runPod(ctx, i) })
}

func (f *fleet) createSet(ctx context.Context, name string) (*appsv1.ReplicaSet, error) {
	sets := f.Client.AppsV1().ReplicaSets(namespace)
	set, err := sets.Create(ctx, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.ReplicaSetSpec{
		Replicas: new(int32(fleetReplicas)), Selector: &metav1.LabelSelector{MatchLabels: sample.Map("app=" + name)},
		Template: sample.Template(sample.Label("app", name), sample.CPU("1"), spreadEven),
	}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation,
		Replicas: fleetReplicas, FullyLabeledReplicas: fleetReplicas, ReadyReplicas: fleetReplicas, AvailableReplicas: fleetReplicas}
	return sets.UpdateStatus(ctx, set, metav1.UpdateOptions{})
}

// pod is number i, as its ReplicaSet would make it.
func (f *fleet) pod(i int, who contender, options ...sample.Option) *v1.Pod {
	set := f.sets[i/fleetReplicas]
	pod := plain.pod(i, who, sample.Label("app", set.Name), sample.All(options...))
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	return pod
}

func (f *fleet) runPod(ctx context.Context, i int) error {
	// Nodes take turns by zone too, so a whole number of rounds keeps pod and node in step.
	node := fmt.Sprint("node-", i%(f.nodes-f.nodes%len(zoneNames)))
	pod := f.pod(i, ours, spreadEven, sample.OnNode(node), sample.GracePeriod(30), sample.Annotation(sample.Zone, zoneOf(i)))
	// Falling costs below zero give a sound scale-down order, with room in between, so that a new leader has nothing to mend.
	for key, value := range shares.CostAnnotations(int32(-64 * (1 + i%fleetReplicas))) {
		pod.Annotations[key] = value
	}
	pods := f.Client.CoreV1().Pods(namespace)
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status.Phase = v1.PodRunning
	pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()})
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (f *fleet) setReturnAfter(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, settings.ReturnAfter.Key(), returnAfter)
	return parallel(ctx, f.pods(), func(i int) error {
		_, err := f.Client.CoreV1().Pods(namespace).Patch(ctx, fmt.Sprint("pod-", i), types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// loseZone leaves the zone as Kubernetes does, some minutes after a power cut: its nodes are unreachable, and its pods Terminating.
// It returns the numbers of those pods.
func (f *fleet) loseZone(ctx context.Context) (lost []int, _ error) {
	nodes, silentNodes := f.Client.CoreV1().Nodes(), inLostZone(f.nodes)
	if err := parallel(ctx, len(silentNodes), func(i int) error {
		node := benchNode(silentNodes[i])
		sample.Silent.Apply(node)
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-5 * time.Minute))
		if _, err := nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
		_, err := nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	}); err != nil {
		return nil, err
	}
	lost = inLostZone(f.pods())
	return lost, parallel(ctx, len(lost), func(i int) error {
		return f.Client.CoreV1().Pods(namespace).Delete(ctx, fmt.Sprint("pod-", lost[i]), metav1.DeleteOptions{})
	})
}

func inLostZone(count int) (numbers []int) {
	for i := range count {
		if zoneOf(i) == lostZone {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// replacement is for pod number i. Stock's hard spread honours taints, or it would go on counting the lost zone and place none.
func (f *fleet) replacement(i int, who contender) *v1.Pod {
	shape := sample.All(spreadEven, sample.Set(settings.ReturnAfter, returnAfter))
	if who == stock {
		shape = sample.All(sample.SpreadOver(sample.Zone, "app="+f.sets[i/fleetReplicas].Name), scaledown.HonourTaints)
	}
	pod := f.pod(i, who, shape)
	pod.Name = replacementName(i)
	return pod
}

func replacementName(i int) string { return fmt.Sprint("new-", i) }

// checkReplacements requires every ReplicaSet to be whole, and even over the zones that are left.
func (f *fleet) checkReplacements(replacements []*v1.Pod) error {
	type place struct{ app, zone string }
	counts := map[place]int{}
	for i := range f.pods() {
		counts[place{f.sets[i/fleetReplicas].Name, zoneOf(i)}]++
	}
	for _, pod := range replacements {
		counts[place{pod.Labels["app"], zoneOfNode(pod.Spec.NodeName)}]++
	}
	for _, set := range f.sets {
		if a, b := counts[place{set.Name, "a"}], counts[place{set.Name, "b"}]; a != fleetReplicas/2 || b != fleetReplicas/2 {
			return fmt.Errorf("%s has %d pods in zone a and %d in b, want %d in each", set.Name, a, b, fleetReplicas/2)
		}
	}
	return nil
}
