package reader

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Closings are the records of zones that are closed, or whose nodes have failed.
type Closings struct {
	// Leases are those of all closings, and Readable those that decode, expired ones too.
	Leases   []*coordinationv1.Lease
	Readable []*outages.Closing
	// Failures keep a zone down once its nodes are deleted.
	Failures []*outages.Failure
	// Problems has a sentence for each record that does not decode.
	Problems []string
}

// Closings lists them as they are now.
func (c *Cluster) Closings(ctx context.Context) (found Closings, _ error) {
	// No selector takes either of two labels, but only groups have many Leases.
	leases, err := c.listLeases(ctx, metav1.ListOptions{LabelSelector: "!" + groups.NamespaceLabel})
	for _, lease := range leases {
		switch {
		case metav1.HasLabel(lease.ObjectMeta, outages.ClosedLabel):
			found.Leases = append(found.Leases, lease)
			if closing, err := outages.Decode(lease); err == nil {
				found.Readable = append(found.Readable, closing)
			} else {
				found.Problems = append(found.Problems, "Ignored: "+err.Error()+". To delete it: kubectl zone open "+lease.Name)
			}
		case metav1.HasLabel(lease.ObjectMeta, outages.FailedLabel):
			if failure, err := outages.DecodeFailure(lease); err == nil {
				found.Failures = append(found.Failures, failure)
			} else {
				found.Problems = append(found.Problems, "Ignored: "+err.Error()+".")
			}
		}
	}
	return found, err
}

// Assess returns the state of the zones that labels name.
func (c Closings) Assess(nodes []*v1.Node, labels zones.Labels, now time.Time) outages.Assessment {
	return outages.Assess(nodes, c.Readable, labels, now, c.Failures...)
}

// Zones returns, sorted, those that have nodes, or had some that failed.
func (c Closings) Zones(nodes []*v1.Node, labels zones.Labels) []string {
	known := sets.New(labels.Existing(nodes)...)
	for _, failure := range c.Failures {
		if failure.ZoneLabel == labels[0] {
			known.Insert(failure.Zone)
		}
	}
	return sets.List(known)
}

// Of returns the closing that holds for a zone, which zoneLabel names, or nil.
func (c Closings) Of(zone, zoneLabel string, now time.Time) *outages.Closing {
	for _, closing := range c.Readable {
		if closing.Zone == zone && closing.ZoneLabels[0] == zoneLabel && closing.Holds(now) {
			return closing
		}
	}
	return nil
}

// Leases lists the records of a namespace's groups, or of all groups.
func (c *Cluster) Leases(ctx context.Context, namespace string) ([]*coordinationv1.Lease, error) {
	selector := groups.NamespaceLabel
	if namespace != metav1.NamespaceAll {
		selector += "=" + namespace
	}
	return c.listLeases(ctx, metav1.ListOptions{LabelSelector: selector})
}

// WriteLease creates a Lease that has no UID. It updates one that has, unless the stored one has changed.
func (c *Cluster) WriteLease(ctx context.Context, lease *coordinationv1.Lease, dryRun bool) (*coordinationv1.Lease, error) {
	options, leases := dryRunOptions(dryRun), c.Client.CoordinationV1().Leases(lease.Namespace)
	if lease.UID == "" {
		written, err := leases.Create(ctx, lease, metav1.CreateOptions{DryRun: options})
		return written, Denied(err, "create leases in "+Scope(lease.Namespace))
	}
	written, err := leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: options})
	return written, Denied(err, "update leases in "+Scope(lease.Namespace))
}

// DeleteLease deletes a Lease only if it still has uid. One that was created again meanwhile is a new record, which the user has not seen.
func (c *Cluster) DeleteLease(ctx context.Context, name string, uid types.UID, dryRun bool) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}, DryRun: dryRunOptions(dryRun)}
	if err := c.Client.CoordinationV1().Leases(c.RecordNamespace).Delete(ctx, name, options); !apierrors.IsNotFound(err) {
		return Denied(err, "delete leases in "+Scope(c.RecordNamespace))
	}
	return nil
}

func dryRunOptions(dryRun bool) []string {
	if dryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// listLeases reads past the State, since a command that writes records must see them as they are now.
func (c *Cluster) listLeases(ctx context.Context, options metav1.ListOptions) ([]*coordinationv1.Lease, error) {
	leases, err := list[*coordinationv1.Lease](ctx, c.Client.CoordinationV1().Leases(c.RecordNamespace).List, options)
	return leases, Denied(err, "list leases in "+Scope(c.RecordNamespace))
}
