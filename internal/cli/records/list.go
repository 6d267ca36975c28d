// Package records implements kubectl zone groups: it lists, moves and deletes records. A record is the Lease that stores a group's zone.
package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Group describes one group and its record.
type Group struct {
	Namespace string `json:"namespace"`
	// Name is KEY=VALUE.
	Name  string `json:"group,omitempty"`
	Zone  string `json:"zone,omitempty"`
	Lease string `json:"lease"`
	// Moved is set from kubectl zone groups move until the members have followed.
	Moved bool `json:"moved,omitempty"`
	// ZoneState is "" if it is not known. FallbackZone is where new members go while Zone is out of service.
	ZoneState    reader.ZoneState `json:"zoneState,omitempty"`
	FallbackZone string           `json:"refuge,omitempty"`
	// Members is nil if the user may not list pods.
	Members *Members `json:"members,omitempty"`
	// Expires is set once the scheduler has recorded that the group has no members left.
	Expires time.Time `json:"expires,omitzero"`
	TTL     string    `json:"ttl,omitempty"`
	// Problem says why the record is unreadable.
	Problem string `json:"problem,omitempty"`

	uid types.UID
}

// Members counts a group's pods that are neither terminating nor finished.
type Members struct {
	Bound    int `json:"bound"`
	FellBack int `json:"fellBack"`
	Pending  int `json:"pending"`
	// Elsewhere is how many of the Bound and FellBack pods are outside the recorded zone.
	Elsewhere int `json:"elsewhere,omitempty"`
}

// Listing is the records of one namespace, or of all.
type Listing struct {
	Config          string   `json:"configSource"`
	RecordNamespace string   `json:"recordNamespace"`
	Groups          []Group  `json:"groups"`
	Notes           []string `json:"notes,omitempty"`

	namespace string
	now       time.Time
}

// List reads the records of the groups in a namespace, or in all for "".
func List(ctx context.Context, c *reader.Cluster, s *setup.Setup, namespace string, now time.Time) (*Listing, error) {
	leases, err := c.Leases(ctx, namespace)
	if err != nil {
		return nil, whereRecordsAre(err)
	}
	listing := &Listing{Config: s.Source, RecordNamespace: c.RecordNamespace, Groups: []Group{}, namespace: namespace, now: now}
	if len(leases) == 0 {
		return listing, nil
	}
	closings, err := c.Closings(ctx)
	if err != nil {
		return nil, err
	}
	scheduler, err := c.Placement(ctx, s, namespace)
	if c.Tolerate("Members are not counted", err) != nil {
		return nil, err
	}
	listing.Notes = slices.Concat(c.Notes, closings.Problems)
	labelled := podsByLabel(c)
	for _, lease := range leases {
		listing.Groups = append(listing.Groups, describe(lease, scheduler, labelled, closings, now))
	}
	slices.SortStableFunc(listing.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return listing, nil
}

func whereRecordsAre(err error) error {
	return fmt.Errorf("%w, where the group records are looked for (--scheduler-namespace names another)", err)
}

// podsByLabel has each pod under every group whose label it has.
func podsByLabel(c *reader.Cluster) map[zones.Group][]*v1.Pod {
	labelled := map[zones.Group][]*v1.Pod{}
	for _, pod := range reader.Pods.In(c) {
		for key, value := range pod.Labels {
			group := zones.Group{Namespace: pod.Namespace, Key: key, Value: value}
			labelled[group] = append(labelled[group], pod)
		}
	}
	return labelled
}

// describe turns a record into a Group. scheduler is nil if the pods could not be read.
func describe(lease *coordinationv1.Lease, scheduler *placement.Shared, labelled map[zones.Group][]*v1.Pod, closings reader.Closings, now time.Time) Group {
	group := Group{Namespace: lease.Labels[groups.NamespaceLabel], Lease: lease.Name, uid: lease.UID}
	record, err := groups.Decode(lease)
	if err != nil {
		group.Problem = err.Error()
		return group
	}
	group.Name, group.Zone, group.Moved, group.TTL = record.String(), record.Zone, record.Moved, duration.HumanDuration(record.TTL)
	if !record.IdleSince.IsZero() {
		group.Expires = record.IdleSince.Add(record.TTL).UTC()
	}
	if closings.Of(record.Zone, record.ZoneLabels[0], now) != nil {
		group.ZoneState = reader.Closed
	}
	if scheduler == nil || scheduler.State == nil {
		return group
	}
	group.ZoneState, group.Members = cmp.Or(group.ZoneState, reader.StateOf(record.Zone, scheduler.Outages.States(record.ZoneLabels))), &Members{}
	group.FallbackZone = scheduler.Locate(record.Group, record.ZoneLabels).FallbackZone
	for _, pod := range labelled[record.Group] {
		zone := scheduler.State.ZoneOf(pod, record.ZoneLabels)
		switch _, member := groups.MemberOf(pod, record.Key); {
		case !member, pod.DeletionTimestamp != nil:
			continue
		case pod.Spec.NodeName == "":
			group.Members.Pending++
		case pod.Annotations[settings.FellBackFrom] != "" && zone != record.Zone:
			group.Members.FellBack++
		default:
			group.Members.Bound++
		}
		if zone != "" && zone != record.Zone {
			group.Members.Elsewhere++
		}
	}
	return group
}

// state returns the text of the STATE column, or "" if there is nothing unusual.
func (g Group) state() string {
	var facts []string
	if g.Moved {
		facts = append(facts, "moved")
	}
	if g.Moved && g.Members != nil && g.Members.Elsewhere > 0 {
		facts = append(facts, output.Count(g.Members.Elsewhere, "member")+" still elsewhere")
	}
	if g.ZoneState == reader.Closed || g.ZoneState == reader.Down {
		facts = append(facts, "zone "+string(g.ZoneState))
	}
	if g.FallbackZone != "" {
		facts = append(facts, "falling back to "+g.FallbackZone)
	}
	return strings.Join(facts, ", ")
}

// Print prints a table.
func (l *Listing) Print(p *output.Printer) {
	rows := [][]string{{"NAMESPACE", "GROUP", "ZONE", "BOUND", "FELL BACK", "PENDING", "EXPIRES", ""}}
	notes := slices.Clone(l.Notes)
	for _, g := range l.Groups {
		counts := []string{"?", "?", "?"}
		if m := g.Members; m != nil {
			counts = []string{strconv.Itoa(m.Bound), strconv.Itoa(m.FellBack), strconv.Itoa(m.Pending)}
		}
		rows = append(rows, slices.Concat([]string{g.Namespace, cmp.Or(g.Name, g.Lease), cmp.Or(g.Zone, "?")}, counts, []string{l.expiry(g), g.state()}))
		if g.state() != "" {
			rows[0][len(rows[0])-1] = "STATE"
		}
		if g.Problem != "" {
			notes = append(notes, g.Problem)
		}
	}
	if len(l.Groups) == 0 {
		p.Linef("No group of %s has a record.", reader.Scope(l.namespace))
	} else {
		p.Table("", rows)
	}
	p.List("Notes", notes)
	p.Sources(l.RecordNamespace, l.Config)
}

func (l *Listing) expiry(g Group) string {
	switch {
	case g.Problem != "":
		return "?"
	case g.Expires.IsZero() || g.Members != nil && g.Members.Bound > 0:
		return g.TTL + " after its last pod"
	case g.Expires.After(l.now):
		return "in " + duration.HumanDuration(g.Expires.Sub(l.now))
	}
	return "expired"
}
