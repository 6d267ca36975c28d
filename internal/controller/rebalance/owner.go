package rebalance

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// gateLabel, on a Namespace, makes the chart's admission policy add the gate to the pods there.
const gateLabel = settings.Prefix + "gate"

// owner is a ReplicaSet or a StatefulSet. One from the cache has no template.
type owner struct {
	*metav1.ObjectMeta
	object   runtime.Object
	selector *metav1.LabelSelector
	template *v1.PodTemplateSpec
	replicas int
	// available is set if its controller has seen its spec, and counts every replica as available.
	available bool
	// revision is that of a StatefulSet's template.
	revision string
}

func ofReplicaSet(set *appsv1.ReplicaSet) *owner {
	replicas, status := ptr.Deref(set.Spec.Replicas, 1), set.Status
	return &owner{
		ObjectMeta: &set.ObjectMeta, object: set, selector: set.Spec.Selector, template: &set.Spec.Template, replicas: int(replicas),
		available: status.ObservedGeneration >= set.Generation && status.Replicas == replicas && status.AvailableReplicas == replicas,
	}
}

func ofStatefulSet(set *appsv1.StatefulSet) *owner {
	replicas, status := ptr.Deref(set.Spec.Replicas, 1), set.Status
	return &owner{
		ObjectMeta: &set.ObjectMeta, object: set, selector: set.Spec.Selector, template: &set.Spec.Template, replicas: int(replicas), revision: status.UpdateRevision,
		available: status.ObservedGeneration >= set.Generation && status.Replicas == replicas && status.AvailableReplicas == replicas,
	}
}

// cachedOwner returns nil for a workload of another kind, or one that is being deleted.
func (c *Controller) cachedOwner(key workloads.Key) *owner {
	switch set := c.owners.Set(key.Namespace, key.Name, key.UID).(type) {
	case *appsv1.ReplicaSet:
		return ofReplicaSet(set)
	case *appsv1.StatefulSet:
		return ofStatefulSet(set)
	}
	return nil
}

// liveOwner reads the owner from the API server, with the template that the cache drops.
func (c *Controller) liveOwner(ctx context.Context, cached *owner) (live *owner, _ error) {
	if _, is := cached.object.(*appsv1.ReplicaSet); is {
		set, err := c.Client.AppsV1().ReplicaSets(cached.Namespace).Get(ctx, cached.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		live = ofReplicaSet(set)
	} else {
		set, err := c.Client.AppsV1().StatefulSets(cached.Namespace).Get(ctx, cached.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		live = ofStatefulSet(set)
	}
	if live.UID != cached.UID || live.DeletionTimestamp != nil {
		return nil, errors.New("it is being deleted")
	}
	live.ManagedFields, live.Annotations = nil, nil // Save memory: the owner is kept for as long as a pod is away.
	return live, nil
}

// otherRevisions are the ReplicaSets that have the same controller.
func (c *Controller) otherRevisions(o *owner) []*appsv1.ReplicaSet {
	parent := metav1.GetControllerOfNoCopy(o)
	if parent == nil || o.revision != "" {
		return nil
	}
	all, _ := c.replicaSets.ReplicaSets(o.Namespace).List(labels.Everything()) // Listing a cache cannot fail.
	return slices.DeleteFunc(all, func(set *appsv1.ReplicaSet) bool {
		controller := metav1.GetControllerOfNoCopy(set)
		return set.UID == o.UID || controller == nil || controller.UID != parent.UID
	})
}

// acrossRevisions selects the pods of a Deployment, or of an Argo Rollout, given one of its ReplicaSets.
func (o *owner) acrossRevisions() (labels.Selector, error) {
	selector := o.selector.DeepCopy()
	if metav1.GetControllerOfNoCopy(o) != nil && selector != nil {
		delete(selector.MatchLabels, appsv1.DefaultDeploymentUniqueLabelKey)
		delete(selector.MatchLabels, "rollouts-pod-template-hash")
	}
	return metav1.LabelSelectorAsSelector(selector)
}

func isOurGate(gate v1.PodSchedulingGate) bool { return gate.Name == settings.ResolveGate }

// gates reports whether the pod's replacement will have the gate. If admission adds the gate, the template lacks it, so look for what the gate wrote on the pod.
func (o *owner) gates(pod *v1.Pod, namespace *v1.Namespace) bool {
	_, hasRecord := pod.Annotations[settings.Home]
	nodeAffinity := func(spec *v1.PodSpec) *v1.NodeAffinity { return ptr.Deref(spec.Affinity, v1.Affinity{}).NodeAffinity }
	return hasRecord || slices.ContainsFunc(o.template.Spec.SchedulingGates, isOurGate) ||
		namespace.Labels[gateLabel] == "true" && !equality.Semantic.DeepEqual(nodeAffinity(&o.template.Spec), nodeAffinity(&pod.Spec))
}

// hasOtherGate reports whether a replacement would have another controller's scheduling gate, and so wait for an unknown time.
func (o *owner) hasOtherGate() bool {
	return slices.ContainsFunc(o.template.Spec.SchedulingGates, func(gate v1.PodSchedulingGate) bool { return !isOurGate(gate) })
}
