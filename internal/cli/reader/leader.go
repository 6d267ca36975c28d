package reader

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

const longestRenewalWait = 10 * time.Second

// LeaderLease returns nil if there is none beside the records. It lists, which takes no right beyond that to read those.
func (c *Cluster) LeaderLease(ctx context.Context, s *setup.Setup) (*coordinationv1.Lease, error) {
	name := s.Scheduler.LeaderElection.ResourceName
	leases, err := Leases.listNow(ctx, c, c.RecordNamespace, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()})
	for _, lease := range leases {
		if lease.Name == name { // A dump ignores the field selector.
			return lease, nil
		}
	}
	return nil, err
}

// NoLeaderLease says that LeaderLease has found none.
func (c *Cluster) NoLeaderLease(s *setup.Setup) string {
	return fmt.Sprintf("namespace %s has no leader Lease %s", c.RecordNamespace, s.Scheduler.LeaderElection.ResourceName)
}

// RecordWarnings warns if the scheduler's leader Lease is not beside the records, since it may then never see them.
func (c *Cluster) RecordWarnings(ctx context.Context, s *setup.Setup) []string {
	if lease, err := c.LeaderLease(ctx, s); lease != nil || err != nil {
		return nil
	}
	return []string{"The scheduler may keep its records elsewhere, since " + c.NoLeaderLease(s) + ". It then does not see those here: pass --scheduler-namespace or --config."}
}

// AsOf returns now, or for a dump the latest time at which one of its Leases was renewed.
func (c *Cluster) AsOf(now time.Time) (latest time.Time) {
	dump, dumped := c.Client.(*Dump)
	if !dumped {
		return now
	}
	for _, object := range dump.objects[Leases.resource] {
		if renewed := object.(*coordinationv1.Lease).Spec.RenewTime; renewed != nil && renewed.After(latest) {
			latest = renewed.Time
		}
	}
	return latest
}

// Lapsed says why the leader Lease shows that no scheduler leads, or returns "". It may wait a few seconds for a renewal, and read it again.
func (c *Cluster) Lapsed(ctx context.Context, s *setup.Setup, lease *coordinationv1.Lease, now time.Time,
	read func(context.Context, *setup.Setup) (*coordinationv1.Lease, error),
) (string, error) {
	name := "the leader Lease " + lease.Namespace + "/" + lease.Name
	held := func(l *coordinationv1.Lease) bool {
		return l != nil && ptr.Deref(l.Spec.HolderIdentity, "") != "" && l.Spec.RenewTime != nil
	}
	if !held(lease) {
		return "nobody holds " + name, nil
	}
	age := c.AsOf(now).Sub(lease.Spec.RenewTime.Time)
	if age.Abs() <= time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		return "", nil
	}
	if _, dumped := c.Client.(*Dump); dumped {
		return fmt.Sprintf("%s was last renewed %s before the dump", name, duration.HumanDuration(age)), nil
	}
	// This machine's clock may differ from the leader's. A renewal settles that.
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case <-time.After(min(2*s.Scheduler.LeaderElection.RetryPeriod.Duration, longestRenewalWait)):
	}
	later, err := read(ctx, s)
	if err != nil || held(later) && !later.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
		return "", err
	}
	if age < 0 {
		return fmt.Sprintf("%s is not being renewed, and its time is %s ahead of this machine's", name, duration.HumanDuration(-age)), nil
	}
	return fmt.Sprintf("%s was last renewed %s ago", name, duration.HumanDuration(age)), nil
}
