// Package scaledown scales a Deployment down under the real controllers, and counts
// its pods by zone at each size. The benchmark and the demo share it.
package scaledown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// The Deployment's sizes, in order.
const (
	Full     = 30
	Reduced  = 9
	Smallest = 3
)

const (
	nodesOfAZone = 5
	namespace    = metav1.NamespaceDefault
)

// Zones are those of Nodes.
var Zones = [...]string{"a", "b", "c"}

// Nodes returns several in each zone, named prefix-a1 and so on. labels are written as key=value.
func Nodes(prefix string, labels ...string) (nodes []*v1.Node) {
	for _, zone := range Zones {
		for i := range nodesOfAZone {
			nodes = append(nodes, sample.Node(fmt.Sprint(prefix, "-", zone, i+1), zone, labels...))
		}
	}
	return nodes
}

// Counts are the pods in each of Zones.
type Counts [len(Zones)]int

// Skewed reports whether a zone has two pods more than another.
func (c Counts) Skewed() bool { return slices.Max(c[:])-slices.Min(c[:]) > 1 }

// HasEmptyZone reports whether a zone has no pod.
func (c Counts) HasEmptyZone() bool { return slices.Min(c[:]) == 0 }

// Outcome is where the pods were at each size.
type Outcome struct{ Full, Reduced, Smallest Counts }

// Skewed reports whether they were at any size.
func (o Outcome) Skewed() bool { return o.Full.Skewed() || o.Reduced.Skewed() || o.Smallest.Skewed() }

// HardSpread is how kube-scheduler is asked to keep the zones of the named Deployment even.
func HardSpread(name string) sample.Option {
	return sample.All(sample.Scheduler(v1.DefaultSchedulerName), sample.SpreadOver(sample.Zone, "app="+name))
}

// HonourTaints has a pod's spread constraints leave out the nodes whose taints it does not tolerate, as those of a lost zone.
func HonourTaints(pod *v1.Pod) {
	for i := range pod.Spec.TopologySpreadConstraints {
		pod.Spec.TopologySpreadConstraints[i].NodeTaintsPolicy = new(v1.NodeInclusionPolicyHonor)
	}
}

// Deployment has small pods with the label app=name.
func Deployment(name string, replicas int32, shape sample.Option) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: sample.Map("app=" + name)},
		Template: sample.Template(sample.Label("app", name), sample.CPU("100m"), shape),
	}}
}

// Try is one Deployment, whose pods have the label app=Name.
type Try struct {
	Client kubernetes.Interface
	Name   string
	Shape  sample.Option
	// Nodes are all that its pods can land on. They must exist.
	Nodes []*v1.Node
}

// Run creates the Deployment, and leaves it at its smallest.
func (t Try) Run(ctx context.Context) (o Outcome, err error) {
	if _, err := t.Client.AppsV1().Deployments(namespace).Create(ctx, Deployment(t.Name, Full, t.Shape), metav1.CreateOptions{}); err != nil {
		return o, err
	}
	if o.Full, err = t.await(ctx, Full); err != nil {
		return o, err
	}
	if o.Reduced, err = t.scale(ctx, Reduced); err != nil {
		return o, err
	}
	o.Smallest, err = t.scale(ctx, Smallest)
	return o, err
}

func (t Try) scale(ctx context.Context, replicas int) (Counts, error) {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	if _, err := t.Client.AppsV1().Deployments(namespace).Patch(ctx, t.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return Counts{}, err
	}
	return t.await(ctx, replicas)
}

func (t Try) await(ctx context.Context, replicas int) (counts Counts, _ error) {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, 3*time.Minute, false, func(ctx context.Context) (bool, error) {
		counts, last = t.countOnceReady(ctx, replicas)
		return last == nil, nil
	})
	if err != nil {
		return counts, fmt.Errorf("waiting for %d pods of %s: %w", replicas, t.Name, errors.Join(err, last))
	}
	return counts, nil
}

// countOnceReady goes by the Deployment's status, since a controller that has not seen a pod's Binding yet deletes that pod first.
func (t Try) countOnceReady(ctx context.Context, replicas int) (counts Counts, _ error) {
	deployment, err := t.Client.AppsV1().Deployments(namespace).Get(ctx, t.Name, metav1.GetOptions{})
	if err != nil {
		return counts, err
	}
	pods, err := t.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + t.Name})
	if err != nil {
		return counts, err
	}
	for _, pod := range pods.Items {
		node := slices.IndexFunc(t.Nodes, func(node *v1.Node) bool { return node.Name == pod.Spec.NodeName })
		if node < 0 {
			return counts, fmt.Errorf("%s is in no zone: node %q, conditions %v", pod.Name, pod.Spec.NodeName, pod.Status.Conditions)
		}
		counts[slices.Index(Zones[:], t.Nodes[node].Labels[sample.Zone])]++
		if err := t.startPod(ctx, &pod); err != nil {
			return counts, err
		}
	}
	if ready := int(deployment.Status.ReadyReplicas); ready != replicas || len(pods.Items) != replicas {
		return counts, fmt.Errorf("%d exist and %d are ready", len(pods.Items), ready)
	}
	return counts, nil
}

// startPod does the kubelet's part.
func (t Try) startPod(ctx context.Context, pod *v1.Pod) error {
	if pod.Status.Phase == v1.PodRunning {
		return nil
	}
	pod.Status.Phase = v1.PodRunning
	pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()})
	_, err := t.Client.CoreV1().Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}
