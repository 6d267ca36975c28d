package rebalance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/component-helpers/node/util"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// overdue is how long past its grace period a terminating pod still blocks evictions. A pod on a lost node may never go.
const overdue = 30 * time.Second

// errTerminating clears by itself, with no event from the tracker, so its retry delay does not grow.
var errTerminating = errors.New("is still terminating")

// errRollingOut is found without a request, so its retry delay does not grow, however long a rollout takes.
var errRollingOut = errors.New("it is in the middle of a rollout")

// checkRollout asks the caches whether another revision has pods, or is about to. That includes
// a StatefulSet with a partition, below which a replacement would not be made from the current template.
func (c *Controller) checkRollout(s *status, o *owner) error {
	for _, other := range c.otherRevisions(o) {
		if ptr.Deref(other.Spec.Replicas, 1) > 0 {
			return fmt.Errorf("%w: revision %s has replicas too", errRollingOut, other.Name)
		}
	}
	for _, m := range s.members {
		if o.revision != "" && m.pod.Labels[appsv1.ControllerRevisionHashLabelKey] != o.revision {
			return fmt.Errorf("%w: pod %s is of another revision", errRollingOut, m.pod.Name)
		}
	}
	return nil
}

// checkWorkload reads a workload's pods from the API server, and returns an error unless they are all ready, of one revision,
// and as s has them. It then replaces the trimmed, cached pods in s with these complete ones.
func (c *Controller) checkWorkload(ctx context.Context, s *status, o *owner) error {
	revisions := sets.New[types.UID]()
	for _, other := range c.otherRevisions(o) {
		revisions.Insert(other.UID)
	}
	if !o.available || o.replicas < 2 || o.replicas != len(s.members) {
		return fmt.Errorf("not all of its %d replicas are available", o.replicas)
	}
	selector, err := o.acrossRevisions()
	if err != nil {
		return err
	}
	list, err := c.Client.CoreV1().Pods(o.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return err
	}
	live := map[types.UID]*v1.Pod{}
	for i := range list.Items {
		pod := &list.Items[i]
		controller := metav1.GetControllerOfNoCopy(pod)
		switch {
		case controller == nil || podutil.IsPodTerminal(pod) || pod.DeletionTimestamp != nil && c.Clock.Since(pod.DeletionTimestamp.Time) > overdue:
		case pod.DeletionTimestamp != nil && (controller.UID == o.UID || revisions.Has(controller.UID)):
			return fmt.Errorf("pod %s %w", pod.Name, errTerminating)
		case controller.UID != o.UID:
			// A ReplicaSet that the cache does not know yet may be the newest revision.
			if _, err := c.replicaSets.ReplicaSets(o.Namespace).Get(controller.Name); revisions.Has(controller.UID) || controller.Kind == "ReplicaSet" && err != nil {
				return fmt.Errorf("pod %s is of another revision", pod.Name)
			}
		case o.revision != "" && pod.Labels[appsv1.ControllerRevisionHashLabelKey] != o.revision:
			return fmt.Errorf("pod %s is of another revision", pod.Name)
		case !podutil.IsPodReady(pod):
			return fmt.Errorf("pod %s is not ready", pod.Name)
		default:
			live[pod.UID] = pod
		}
	}
	for i, m := range s.members {
		pod := live[m.pod.UID]
		if len(live) != len(s.members) || pod == nil || settings.Changed(pod.Annotations, m.pod.Annotations) ||
			!maps.Equal(pod.Labels, m.pod.Labels) || m.returns() && away.Stays(pod, len(live)) != away.Stays(m.pod, len(live)) {
			return fmt.Errorf("the cache is behind on its pods, such as %s", m.pod.Name)
		}
		s.members[i].pod = pod
	}
	return nil
}

// cachedNode is the node that a simulation chose, with its pods, as the scheduler's cache had them.
type cachedNode struct {
	node *v1.Node
	pods sets.Set[types.UID]
}

func cachedNodeOf(info fwk.NodeInfo) cachedNode {
	cached := cachedNode{info.Node(), sets.New[types.UID]()}
	for _, pod := range info.GetPods() {
		cached.pods.Insert(pod.GetPod().UID)
	}
	return cached
}

// checkNode compares the cached node with the API server's, since a watch can be stuck for half a minute before it counts as stalled.
func (c *Controller) checkNode(ctx context.Context, seen cachedNode) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, seen.node.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// Check the condition itself: the not-ready taint follows only seconds later.
	if _, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady); ready != nil && ready.Status != v1.ConditionTrue || node.DeletionTimestamp != nil {
		return fmt.Errorf("node %q is not ready, or is being deleted", node.Name)
	}
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String()})
	if err != nil {
		return err
	}
	unseen := func(pod v1.Pod) bool {
		return pod.Spec.NodeName == node.Name && !podutil.IsPodTerminal(&pod) && !seen.pods.Has(pod.UID)
	}
	if !sameForScheduling(node, seen.node) || slices.ContainsFunc(pods.Items, unseen) {
		return fmt.Errorf("the cache is behind on node %q", node.Name)
	}
	return nil
}
