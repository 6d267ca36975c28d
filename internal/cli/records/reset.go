package records

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func unknownGroup(c *reader.Cluster, namespace, name, lacks string, known []string) error {
	err := fmt.Errorf("group %s of namespace %s has %s among the Leases in %s", message.Quote(name), namespace, lacks, c.RecordNamespace)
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
// With an error, it returns the records deleted so far.
func (l *Listing) Reset(ctx context.Context, c *reader.Cluster, names []string, dryRun bool) (*Deletion, error) {
	deletion := &Deletion{DryRun: dryRun, Groups: []Group{}}
	var known, leases []string
	for _, g := range l.Groups {
		known, leases = append(known, cmp.Or(g.Name, g.Lease)), append(leases, g.Lease)
	}
	for _, name := range names {
		if !slices.Contains(known, name) && !slices.Contains(leases, name) {
			return deletion, unknownGroup(c, l.namespace, name, "no record", known)
		}
	}
	for _, g := range l.Groups {
		if len(names) > 0 && !slices.Contains(names, g.Name) && !slices.Contains(names, g.Lease) {
			continue
		}
		if err := c.DeleteLease(ctx, g.Lease, g.uid, dryRun); err != nil {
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
