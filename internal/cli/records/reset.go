package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func unknownGroup(err error, name string, known []string) error {
	if len(known) == 0 {
		return err
	}
	return fmt.Errorf("%w; did you mean %s?", err, message.Quote(message.Nearest(name, known)))
}

// Deletion is the records that were deleted.
type Deletion struct {
	DryRun bool    `json:"dryRun"`
	Groups []Group `json:"groups"`
}

// Reset deletes the records of the named groups, or with no names all. An unknown name is a typing error, so it deletes nothing.
// On an error it also returns the records deleted so far, if there are any.
func (l *Listing) Reset(ctx context.Context, c *reader.Cluster, names []string, dryRun bool) (*Deletion, error) {
	var known []string
	var chosen []Group
	unknown := sets.New(names...)
	for _, g := range l.Groups {
		known = append(known, cmp.Or(g.Name, g.Lease))
		if len(names) == 0 || slices.Contains(names, cmp.Or(g.Name, g.Lease)) || slices.Contains(names, g.Lease) {
			chosen = append(chosen, g)
			unknown.Delete(cmp.Or(g.Name, g.Lease), g.Lease)
		}
	}
	if len(unknown) > 0 {
		name := sets.List(unknown)[0]
		return nil, unknownGroup(fmt.Errorf("group %s of namespace %s has no record among the Leases in %s", message.Quote(name), l.namespace, l.RecordNamespace), name, known)
	}
	deletion := &Deletion{DryRun: dryRun, Groups: []Group{}}
	for _, g := range chosen {
		if err := c.DeleteLease(ctx, g.Lease, g.uid, dryRun); err != nil {
			if len(deletion.Groups) == 0 {
				deletion = nil
			}
			return deletion, err
		}
		deletion.Groups = append(deletion.Groups, g)
	}
	return deletion, nil
}

// Print says what each deletion does, and does not, change.
func (d *Deletion) Print(p *output.Printer) {
	if len(d.Groups) == 0 {
		p.Linef("No group has a record, so there is nothing to reset.")
	}
	verb := "Deleted"
	if d.DryRun {
		verb = "Would delete"
	}
	for _, g := range d.Groups {
		if g.Problem != "" {
			p.Linef("%s the unreadable record %s.", verb, g.Lease)
			continue
		}
		p.Linef("%s the record of group %s (zone %s).", verb, g.Name, g.Zone)
		switch {
		case g.Members == nil:
			p.Styledf(output.Yellow, "  Any members that still run hold the group in their zone. The next member to be bound writes a new record.")
		case g.Members.Bound > 0:
			p.Styledf(output.Yellow, "  The group stays where it is while it has %s. The next member to be bound writes a new record.", output.Count(g.Members.Bound, "running member"))
		default:
			p.Linef("  The next member to be bound chooses a zone, and writes a new record.")
		}
	}
}
