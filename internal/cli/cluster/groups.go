package cluster

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Leases lists the records of a namespace's groups, or of all groups.
func (c *Cluster) Leases(ctx context.Context, namespace string) ([]*coordinationv1.Lease, error) {
	selector := groups.NamespaceLabel
	if namespace != metav1.NamespaceAll {
		selector += "=" + namespace
	}
	leases, err := list[*coordinationv1.Lease](ctx, c.Client.CoordinationV1().Leases(c.RecordNamespace).List, metav1.ListOptions{LabelSelector: selector})
	return leases, Denied(err, "list leases in "+Scope(c.RecordNamespace))
}

// WriteLease creates a Lease that has no UID. It updates one that has, unless the stored one has changed.
func (c *Cluster) WriteLease(ctx context.Context, lease *coordinationv1.Lease, dryRun bool) (*coordinationv1.Lease, error) {
	var options []string
	if dryRun {
		options = []string{metav1.DryRunAll}
	}
	leases := c.Client.CoordinationV1().Leases(lease.Namespace)
	if lease.UID == "" {
		written, err := leases.Create(ctx, lease, metav1.CreateOptions{DryRun: options})
		return written, Denied(err, "create leases in "+Scope(lease.Namespace))
	}
	written, err := leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: options})
	return written, Denied(err, "update leases in "+Scope(lease.Namespace))
}
