package outages

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// FailedLabel marks a Lease as a Failure, and holds the zone. See "Stored formats" in docs/reference.md.
const FailedLabel = settings.Prefix + "failed-zone"

// Failure records that a zone's nodes have failed. Once the cloud has deleted the nodes, only this tells a new leader or kubectl zone.
type Failure struct {
	// ZoneLabel is the first of the labels that name the zone.
	Zone, ZoneLabel string
	Since           time.Time
}

// LeaseName returns the name of the failure's Lease.
func (f *Failure) LeaseName() string { return leaseName("failed", f.ZoneLabel, f.Zone) }

// Lease returns the stored form, for the scheduler's namespace.
func (f *Failure) Lease(namespace string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: f.LeaseName(), Labels: map[string]string{FailedLabel: f.Zone},
			Annotations: map[string]string{formatAnnotation: format, zoneLabelsAnnotation: f.ZoneLabel},
		},
		Spec: coordinationv1.LeaseSpec{AcquireTime: &metav1.MicroTime{Time: f.Since}},
	}
}

// DecodeFailure reads a failure's Lease.
func DecodeFailure(lease *coordinationv1.Lease) (*Failure, error) {
	f := &Failure{Zone: lease.Labels[FailedLabel], ZoneLabel: lease.Annotations[zoneLabelsAnnotation]}
	if found := lease.Annotations[formatAnnotation]; found != format || lease.Spec.AcquireTime == nil || f.Zone == "" || f.LeaseName() != lease.Name {
		return nil, fmt.Errorf("the record of a failed zone %s/%s is unreadable: it has the format %s, and this release reads %q, with a time and its zone's name; delete that Lease",
			lease.Namespace, lease.Name, message.Quote(found), format)
	}
	f.Since = lease.Spec.AcquireTime.Time
	return f, nil
}

// Lead keeps the stored failures up to date. Only the leader may call it.
func (w *Watch) Lead(ctx context.Context, leases coordinationclient.LeasesGetter) {
	w.records.Start(ctx, 1, func() { w.records.Add(struct{}{}) }, func(ctx context.Context, _ struct{}) error {
		missing, outdated := w.compareFailures()
		var errs []error
		for _, f := range missing {
			if _, err := leases.Leases(w.namespace).Create(ctx, f.Lease(w.namespace), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				errs = append(errs, err)
			}
		}
		for _, name := range outdated {
			if err := leases.Leases(w.namespace).Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
		return errors.Join(errs...)
	})
}

// compareFailures returns the failures that are not stored, and the names of the stored ones that no longer hold.
func (w *Watch) compareFailures() (missing []*Failure, outdated []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	current := map[string]bool{}
	for _, c := range w.trackers {
		for zone, z := range c.zones {
			if z.failedAt.IsZero() {
				continue
			}
			f := &Failure{Zone: zone, ZoneLabel: c.labels[0], Since: z.failedAt}
			if current[f.LeaseName()] = true; z.down() && w.failures[f.LeaseName()] == nil {
				missing = append(missing, f)
			}
		}
	}
	for name, f := range w.failures {
		if !current[name] || w.clock.Since(f.Since) >= failureMemory {
			outdated = append(outdated, name)
		}
	}
	return missing, outdated
}
