package outages

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

type series struct{ zone, state string }

// seriesOf returns the values of metrics.ZoneOutOfService. The first profile's zones always have a series; other zones only while out of service.
func seriesOf(all []Assessment) map[series]float64 {
	const down, closed = "down", "closed"
	values := map[series]float64{}
	for i, a := range all {
		if i == 0 {
			for zone := range a.Counts {
				values[series{zone, down}], values[series{zone, closed}] = 0, 0
			}
		}
		for _, zone := range a.DownZones() {
			values[series{zone, down}] = 1
		}
		for _, closings := range a.Closings() {
			for _, zone := range closings.Zones.Values() {
				values[series{zone, closed}] = 1
			}
		}
	}
	return values
}

func publish(before, after []Assessment) {
	outdated := seriesOf(before)
	for s, value := range seriesOf(after) {
		metrics.ZoneOutOfService.WithLabelValues(s.zone, s.state).Set(value)
		delete(outdated, s)
	}
	for s := range outdated {
		metrics.ZoneOutOfService.DeleteLabelValues(s.zone, s.state)
	}
}

// Lead keeps the stored failures up to date. Only the leader may call it.
func (w *Watch) Lead(ctx context.Context, leases coordinationclient.LeasesGetter) {
	w.records.Start(ctx, 1, func(ctx context.Context, _ struct{}) error {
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
	w.records.Add(struct{}{})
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
