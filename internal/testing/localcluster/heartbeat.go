package localcluster

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
)

const heartbeatPeriod = 2 * time.Second

// beat tells the node lifecycle controller that each node outside the silent zones is alive.
func (k *Kubelets) beat(ctx context.Context) {
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		// A request that hangs must not use up the grace period.
		ctx, cancel := context.WithTimeout(ctx, nodeGracePeriod/4)
		defer cancel()
		nodes, _ := k.nodes.List(labels.Everything()) // A lister does not fail.
		workqueue.ParallelizeUntil(ctx, 16, len(nodes), func(i int) {
			_ = k.beatFor(ctx, nodes[i]) // The next beat tries again.
		})
	}, heartbeatPeriod)
}

func (k *Kubelets) beatFor(ctx context.Context, node *v1.Node) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.isSilenced(node) {
		return nil
	}
	if err := k.renewLease(ctx, node.Name); err != nil || readiness(node) == v1.ConditionTrue {
		return err
	}
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True","reason":"KubeletReady","message":"",`+
		`"lastHeartbeatTime":%[1]q,"lastTransitionTime":%[1]q}]}}`, time.Now().UTC().Format(time.RFC3339))
	_, err := k.client.CoreV1().Nodes().PatchStatus(ctx, node.Name, patch)
	return err
}

func (k *Kubelets) renewLease(ctx context.Context, node string) error {
	leases, now := k.client.CoordinationV1().Leases(v1.NamespaceNodeLease), metav1.NowMicro()
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
	_, err := leases.Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &node, RenewTime: &now}}
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	return err
}
