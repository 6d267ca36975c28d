// Package groups keeps each group in one zone. A group's pods are its members. The founder is the member that picks
// the zone, by being the first to get a node, and the record is the Lease that stores that zone. While the zone is
// unavailable (out of service, or without a usable node), members that may leave it gather in one fallback zone.
package groups

import (
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
)

// The stored form of a record. See "Group records" in docs/reference.md.
const (
	// NamespaceLabel marks a Lease as a record, and holds the group's namespace.
	NamespaceLabel = settings.Prefix + "group-namespace"

	keyAnnotation     = settings.Prefix + "group-key"
	valueAnnotation   = settings.Prefix + "group-value"
	founderAnnotation = settings.Prefix + "founder"
	movedAnnotation   = settings.Prefix + "moved"
)

// ID names a record. Profiles whose first zone label differs mean different things by "zone", so they keep separate records.
type ID struct {
	zones.Group
	ZoneLabel string
}

// LeaseName returns the name of the record's Lease.
func (id ID) LeaseName() string {
	return leases.Name("group", id.Namespace, id.Key, id.Value, id.ZoneLabel)
}

// Founder is the member that chose the group's zone. The record is written before the founder's Binding, and is
// deleted if the founder is later found without a node.
type Founder struct {
	Name string
	UID  types.UID
}

// Record is a group's zone as stored.
type Record struct {
	zones.Group
	ZoneLabels zones.Labels
	Zone       string
	TTL        time.Duration
	Founder    Founder
	// Moved is set while Zone is an operator's choice that overrides the members that still run elsewhere.
	Moved bool
	// IdleSince is when the last member ended. It is stored only after a while, so that the gaps between a workflow's steps cost no writes.
	IdleSince time.Time

	// UID and ResourceVersion are the Lease's.
	UID             types.UID
	ResourceVersion string
}

func newRecord(group zones.Group, policy *zones.Policy, zone string) *Record {
	return &Record{Group: group, ZoneLabels: policy.Labels, Zone: zone, TTL: policy.GroupTTL}
}

// ID returns the record's identity.
func (r *Record) ID() ID { return ID{Group: r.Group, ZoneLabel: r.ZoneLabels[0]} }

// Lease returns the stored form, for the scheduler's namespace.
func (r *Record) Lease(namespace string) *coordinationv1.Lease {
	lease := leases.New(namespace, r.ID().LeaseName(), NamespaceLabel, r.Namespace, r.ZoneLabels.String())
	lease.UID, lease.ResourceVersion = r.UID, r.ResourceVersion
	lease.Annotations[keyAnnotation], lease.Annotations[valueAnnotation] = r.Key, r.Value
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(r.Zone), leases.Seconds(r.TTL)
	if r.Founder != (Founder{}) {
		lease.Annotations[founderAnnotation] = r.Founder.Name + "/" + string(r.Founder.UID)
	}
	if r.Moved {
		lease.Annotations[movedAnnotation] = "true"
	}
	if !r.IdleSince.IsZero() {
		lease.Spec.RenewTime = &metav1.MicroTime{Time: r.IdleSince}
	}
	return lease
}

// Decode reads a record's Lease.
func Decode(lease *coordinationv1.Lease) (*Record, error) {
	founderName, founderUID, _ := strings.Cut(lease.Annotations[founderAnnotation], "/")
	r := &Record{
		Group:      zones.Group{Namespace: lease.Labels[NamespaceLabel], Key: lease.Annotations[keyAnnotation], Value: lease.Annotations[valueAnnotation]},
		ZoneLabels: settings.SplitList(lease.Annotations[leases.ZoneLabelsAnnotation]),
		Zone:       ptr.Deref(lease.Spec.HolderIdentity, ""),
		TTL:        time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
		Founder:    Founder{Name: founderName, UID: types.UID(founderUID)},
		Moved:      lease.Annotations[movedAnnotation] == "true",
		UID:        lease.UID, ResourceVersion: lease.ResourceVersion,
	}
	if lease.Spec.RenewTime != nil {
		r.IdleSince = lease.Spec.RenewTime.Time
	}
	complete := len(r.ZoneLabels) > 0 && r.Zone != "" && r.TTL > 0 && r.ID().LeaseName() == lease.Name
	if err := leases.Check(lease, complete, "a zone or a duration"); err != nil {
		return nil, fmt.Errorf("group record %s/%s is unreadable: %w; delete that Lease to reset the group", lease.Namespace, lease.Name, err)
	}
	return r, nil
}
