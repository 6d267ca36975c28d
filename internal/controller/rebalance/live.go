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

// overdue is how long past its grace period a terminating pod still counts. One on a lost node may never go.
const overdue = 30 * time.Second

// errTerminating ends by itself, with no event that the roster passes on.
var errTerminating = errors.New("is still terminating")

// errRollingOut costs no request to find, so it is looked for again soon, however long a rollout takes.
var errRollingOut = errors.New("it is in the middle of a rollout")

// checkRollout asks the caches whether another revision has pods, or is about to.
// Below a StatefulSet's partition, a successor would not even be made from the template.
func (c *Controller) checkRollout(s *survey, o *owner) error {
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
// and as the survey saw them. The survey then has these pods, which are whole, in place of the cached ones.
func (c *Controller) checkWorkload(ctx context.Context, s *survey, o *owner) error {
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
			// One that the cache does not know may be the newest.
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

// nodeView is what a proof took for granted about the node that it found.
type nodeView struct {
	node *v1.Node
	pods sets.Set[types.UID]
}

func viewOf(info fwk.NodeInfo) nodeView {
	view := nodeView{info.Node(), sets.New[types.UID]()}
	for _, pod := range info.GetPods() {
		view.pods.Insert(pod.GetPod().UID)
	}
	return view
}

// checkNode compares that with the API server's word. A watch can be stuck for half a minute before its view counts as stalled.
func (c *Controller) checkNode(ctx context.Context, seen nodeView) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, seen.node.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// Its taint follows only seconds later.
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
	if !sameOffer(node, seen.node) || slices.ContainsFunc(pods.Items, unseen) {
		return fmt.Errorf("the cache is behind on node %q", node.Name)
	}
	return nil
}
