package cluster

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Closings are the records of closed zones.
type Closings struct {
	// Leases are all of them, and Readable those that decode, expired ones too.
	Leases   []*coordinationv1.Lease
	Readable []*outages.Closing
	// Problems has a sentence for each of the others.
	Problems []string
}

// Closings lists them as they are now.
func (c *Cluster) Closings(ctx context.Context) (Closings, error) {
	leases, err := list[*coordinationv1.Lease](ctx, c.Client.CoordinationV1().Leases(c.RecordNamespace).List, metav1.ListOptions{LabelSelector: outages.ClosedLabel})
	found := Closings{Leases: leases}
	for _, lease := range leases {
		if closing, err := outages.Decode(lease); err == nil {
			found.Readable = append(found.Readable, closing)
		} else {
			found.Problems = append(found.Problems, "Ignored: "+err.Error()+". To delete it: kubectl zone open "+lease.Name)
		}
	}
	return found, Denied(err, "list leases in "+Scope(c.RecordNamespace))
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
