// Package records lists and deletes the Leases that hold groups' zones.
package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Group is one record.
type Group struct {
	Namespace string `json:"namespace"`
	// Name is KEY=VALUE.
	Name  string `json:"group,omitempty"`
	Zone  string `json:"zone,omitempty"`
	Lease string `json:"lease"`
	// Members is nil if the user may not list pods.
	Members *Members `json:"members,omitempty"`
	// Expires is set once the scheduler has stored that the group is idle.
	Expires time.Time `json:"expires,omitzero"`
	TTL     string    `json:"ttl,omitempty"`
	// Problem says why the record is unreadable.
	Problem string `json:"problem,omitempty"`

	uid types.UID
}

// Members counts a group's unfinished pods.
type Members struct {
	Bound    int `json:"bound"`
	FellBack int `json:"fellBack"`
	Pending  int `json:"pending"`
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

// List reads the records of namespace's groups.
func List(ctx context.Context, c *cluster.Cluster, namespace string, now time.Time) (*Listing, error) {
	leases, err := c.Leases(ctx, namespace)
	if err != nil {
		return nil, fmt.Errorf("%w, where the group records are looked for (--scheduler-namespace names another)", err)
	}
	listing := &Listing{RecordNamespace: c.RecordNamespace, Groups: []Group{}, namespace: namespace, now: now}
	if len(leases) == 0 {
		return listing, nil
	}
	pods, err := c.PodsIn(ctx, namespace, "")
	if apierrors.IsForbidden(err) {
		listing.Notes = append(listing.Notes, "Members are not counted: "+err.Error()+".")
	} else if err != nil {
		return nil, err
	}
	podsIn := map[string][]*v1.Pod{}
	for _, pod := range pods {
		podsIn[pod.Namespace] = append(podsIn[pod.Namespace], pod)
	}
	for _, lease := range leases {
		listing.Groups = append(listing.Groups, describe(lease, podsIn, err == nil))
	}
	slices.SortStableFunc(listing.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return listing, nil
}

func describe(lease *coordinationv1.Lease, podsIn map[string][]*v1.Pod, podsKnown bool) Group {
	group := Group{Namespace: lease.Labels[groups.NamespaceLabel], Lease: lease.Name, uid: lease.UID}
	record, err := groups.Decode(lease)
	if err != nil {
		group.Problem = err.Error()
		return group
	}
	group.Name, group.Zone, group.TTL = record.String(), record.Zone, duration.HumanDuration(record.TTL)
	if !record.IdleSince.IsZero() {
		group.Expires = record.IdleSince.Add(record.TTL).UTC()
	}
	if podsKnown {
		group.Members = &Members{}
	}
	for _, pod := range cluster.Members(record.Group, podsIn[record.Namespace]) {
		switch {
		case pod.Spec.NodeName == "":
			group.Members.Pending++
		case pod.Annotations[settings.FellBackFrom] != "":
			group.Members.FellBack++
		default:
			group.Members.Bound++
		}
	}
	return group
}

// Print prints a table.
func (l *Listing) Print(p *output.Printer) {
	rows := [][]string{{"NAMESPACE", "GROUP", "ZONE", "BOUND", "FELL BACK", "PENDING", "EXPIRES"}}
	notes := slices.Clone(l.Notes)
	for _, g := range l.Groups {
		counts := []string{"?", "?", "?"}
		if m := g.Members; m != nil {
			counts = []string{strconv.Itoa(m.Bound), strconv.Itoa(m.FellBack), strconv.Itoa(m.Pending)}
		}
		rows = append(rows, slices.Concat([]string{g.Namespace, cmp.Or(g.Name, g.Lease), cmp.Or(g.Zone, "?")}, counts, []string{l.expiry(g)}))
		if g.Problem != "" {
			notes = append(notes, g.Problem)
		}
	}
	if len(l.Groups) == 0 {
		p.Linef("No group of %s has a record.", cluster.Scope(l.namespace))
	} else {
		p.Table("", rows)
	}
	p.List("Notes", notes)
	p.Linef("")
	p.Linef("Records: Leases in namespace %s", l.RecordNamespace)
	p.Linef("Config: %s", l.Config)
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
