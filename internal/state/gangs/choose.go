package gangs

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// choose finds the zones that are left to try, moving on to the next pass if there are none.
func (a *Attempt) choose(ctx context.Context, placement Placement, members census, nodes []fwk.NodeInfo) error {
	g := a.gang
	for {
		oneZone := placement.ZoneOf != nil && (!g.lastResort || !placement.MayScatter)
		a.MayPreempt, a.chooses = g.lastResort, oneZone && placement.Chooses
		if g.zone != "" && a.chooses {
			a.Zones = []string{g.zone}
			return nil
		}
		if len(g.waiting)+len(g.preempting)+members.placed > 0 && !a.chooses {
			// The room was checked before the first member took some of it.
			if oneZone {
				a.Zones = placement.Candidates.Values()
			}
			return nil
		}
		need := demandOf(a.spec.MinResources, members.pending, a.minMember())
		areaOf := func(*v1.Node) string { return "cluster" }
		if oneZone {
			areaOf = func(node *v1.Node) string {
				if zone := placement.ZoneOf(node); placement.Candidates.Admits(zone) && !g.tried.Has(zone) {
					return zone
				}
				return ""
			}
		}
		roomyAmong := func(filters []string) []string {
			usable := usableBy(ctx, placement.Handle, filters, append([]*v1.Pod{a.pod}, members.pending...))
			return need.roomy(a.pod, nodes, func(node fwk.NodeInfo) string {
				if area := areaOf(node.Node()); area != "" && usable(node) {
					return area
				}
				return ""
			}, g.lastResort)
		}
		roomy := roomyAmong(slices.Concat(taintFilters, selectorFilters))
		if len(roomy) == 0 && need.exceedsPods {
			// Pods that come later, such as a driver's executors, may select other nodes.
			roomy = roomyAmong(taintFilters)
		}
		if len(roomy) > 0 {
			if oneZone {
				a.Zones = roomy
			}
			return nil
		}
		reason := g.rest.reason
		if len(g.tried) == 0 {
			reason = noRoom(g, need, oneZone, placement.Candidates)
		}
		a.coordinator.abandon(g, reason)
		if !a.coordinator.nextPass(g, reason) {
			return reason
		}
	}
}

func noRoom(g *gang, need demand, oneZone bool, candidates scope.Scope) error {
	where := "the cluster does not have"
	if oneZone {
		where = "no single zone has"
		if len(candidates.Values()) > 0 {
			where = "no single zone of " + message.QuoteAll(candidates.Values()) + " has"
		}
	}
	return refusal(g.name, "does not fit: %s room for its minMember pods and minResources (%s)", where, message.Clip(need.String(), 500))
}
