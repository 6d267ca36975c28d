package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Gap is why a gang has no plan.
type Gap struct {
	// Brief is a short key for the gap. It changes when the gang gets closer to fitting, or further from it.
	Brief string
	// Reason is the message for the members. It is nil if Brief equals Request.Known.
	Reason *podgroups.Refusal
	// Domain is the closest to fitting, with room for Room of the Needed members. It is "" for the cluster.
	Domain       string
	Room, Needed int
	// TimedOut is set if the deadline ended the search, so the gang may fit after all.
	TimedOut bool
	// Spared is set if the gang would fit with evictions, which Request.Spares forbids.
	Spared bool
	// Shared, if set, is a claim that may keep the gang waiting however much room there is.
	Shared *SharedClaim
}

func (r *run) plainGap(predicate string) *Gap {
	return &Gap{Brief: predicate, Reason: r.Name.Refusal(predicate)}
}

// explain fills the best domain as far as it goes, and has the search say why the next member finds no node.
func (r *run) explain(ctx context.Context) (*Gap, error) {
	g, needed := r.loosest, max(r.need, r.evictFor)
	widest, _ := g.widestLevel()
	best, room := r.nearest(ctx, widest)
	switch {
	case r.later != nil && r.later.lacking && room >= needed:
		where := "the cluster does not have"
		if widest.depth > 0 {
			where = "no single " + r.noun(widest) + " has"
		}
		return r.plainGap(fmt.Sprintf("does not fit: %s room for its minResources (%s)", where, message.Clip(describe(r.Spec.MinResources), 500))), nil
	case best == nil && g.zone != "":
		return r.plainGap(fmt.Sprintf("does not fit: its group is in zone %s, where no node has the label %s", message.Quote(g.zone), g.labels[widest.depth-1][0])), nil
	case best == nil:
		return r.plainGap(fmt.Sprintf("does not fit: it must share one %s, and no node has the label %s", r.noun(widest), g.labels[widest.depth-1][0])), nil
	}
	gap := &Gap{Domain: best.String(), Room: room, Needed: needed, Spared: r.needsEviction, Shared: r.findSharedClaim(needed)}
	if gap.Brief = fmt.Sprintln(best.wider(), gap.Domain, room, needed, r.needsEviction, gap.Shared); gap.Brief == r.Known {
		return gap, nil
	}
	best, room, err := r.confirmNearest(ctx, widest, needed)
	if err != nil {
		return nil, err
	}
	gap.Domain = best.String()
	evenSo := ""
	if r.preempts && !r.needsEviction && len(r.Bound) == 0 {
		if most := r.atMost(ctx, best, emptied); most > room && most < needed {
			evenSo = fmt.Sprintf(", and for %d at most without the pods of lower priority", most)
		}
	}
	placed, cause, err := r.findCause(ctx, best, needed)
	if err != nil {
		return nil, err
	}
	if gap.Shared != nil {
		cause = gap.Shared.obstacle() + ". " + cause
	}
	// A failed trial proved that fewer than needed fit, whatever this one placed.
	gap.Room = min(max(placed, best.placed), needed-1)
	gap.Reason = r.Name.Refusal(fmt.Sprintf("does not fit: %s has room for %d of %d%s. %s", r.where(widest, best), gap.Room, needed, evenSo, cause))
	return gap, nil
}

// nearest returns the domain with room for the most members, and about how many. It is nil if the level has no domain.
func (r *run) nearest(ctx context.Context, l level) (best *domain, most int) {
	preference := r.preference(ctx, free)
	for _, d := range l.domains() {
		room := d.placed
		if room < 0 {
			room = r.atMost(ctx, d, free)
		}
		open := func(d *domain) bool { return slices.ContainsFunc(d.nodes, r.kinds[0].route.Open.Contains) }
		if best == nil || room > most || room == most && cmp.Or(compareBools(open(best), open(d)), cmp.Compare(preference(d), preference(best)),
			cmp.Compare(d.value, best.value), cmp.Compare(d.wider(), best.wider())) < 0 {
			best, most = d, room
		}
	}
	return best, most
}

// confirmNearest is nearest, checked by trials in a few domains. Counts are too high where kinds compete for nodes, or other filters refuse.
func (r *run) confirmNearest(ctx context.Context, l level, needed int) (best *domain, room int, _ error) {
	for trials := 0; ; trials++ {
		if best, room = r.nearest(ctx, l); best.placed >= 0 || l.depth == 0 || r.isUniform() || trials == retries {
			return best, room, nil
		}
		t, err := r.fillAsFarAsItGoes(ctx, best, needed)
		if best.placed = len(t.placed); err == nil {
			err = t.undo(ctx)
		}
		if err != nil {
			return nil, 0, err
		}
	}
}

func (r *run) noun(l level) string {
	if l.byZone && l.depth == 1 {
		return "zone"
	}
	return l.labels[l.depth-1][0]
}

func (r *run) where(l level, d *domain) string {
	if l.depth == 0 {
		return "the cluster"
	}
	name := r.noun(l) + " " + d.value
	if wider := d.wider(); wider != "" {
		name = "in " + wider + ", " + name
	}
	if d.bound == 0 && (l.zone == "" || l.depth > 1) {
		name = "no single " + r.noun(l) + " holds it, and " + name
	}
	return name
}

// fillAsFarAsItGoes places as many members as fit. Its trial has no goal, since a trial stops once its goal is out of reach.
func (r *run) fillAsFarAsItGoes(ctx context.Context, d *domain, needed int) (*trial, error) {
	t := &trial{run: r, domain: d, most: r.want}
	return t, t.assignAll(ctx, r.order(needed), t.byTightness([]*domain{d}))
}

// findCause returns how many members a domain takes, and why it takes no more.
func (r *run) findCause(ctx context.Context, d *domain, needed int) (placed int, cause string, _ error) {
	t, err := r.fillAsFarAsItGoes(ctx, d, needed)
	if err != nil {
		return 0, "", err
	}
	cause = fmt.Sprintf("It cannot place its %s of %d pods", r.Spec.MinField(), r.Spec.MinMember)
	if r.Lacking() <= 0 {
		cause = "It cannot place its later members"
	}
	if t.unplaced == nil {
		return len(t.placed), cause, nil
	}
	placed = len(t.placed)
	limits := t.limits(t.unplaced, d)
	limits.Terse = false
	_, refusal, err := r.sim.Seat(ctx, t.unplaced.pod, limits)
	if refusal != nil {
		cause += fmt.Sprintf(": pod %s: %s", message.Quote(t.unplaced.pod.Name), message.Clip(strings.TrimSuffix(refusal.Error(), "."), 600))
	}
	return placed, cause, err
}
