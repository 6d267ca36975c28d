package overview

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/homes"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// noDomain is the topology domain of a pod without a node. Such a pod adds to the total that is shared out,
// but fills no share, because no label can have this value.
var noDomain = shares.Domain{Zone: " ", Value: " "}

// count counts a revision's pods by zone, and finds those that are away. It uses package away, as the rebalancing controller does.
func (s *surveyor) count(ctx context.Context, r *revision) (Counts, []Away, error) {
	// The newest pod's settings apply to the whole revision.
	pods := r.pods
	if len(pods) == 0 {
		pods = r.terminating
	}
	newest := slices.MaxFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	labels := setup.ZoneLabels(s.Setup.ProfileFor(newest.Spec.SchedulerName))
	service := s.Service(labels)
	sharing, err := s.sharingOf(ctx, newest)
	if err != nil {
		return Counts{}, nil, err
	}
	var w away.Workload
	if sharing != nil {
		for _, pod := range r.pods {
			if node := s.Node(pod.Spec.NodeName); node != nil {
				sharing = sharing.Including(labels.Of(node))
			}
		}
		if w.Shares = sharing.Shares; !sharing.Strict(false) {
			w.Shares = sharing.Serving(service)
		}
	}
	counts, described := Counts{Pods: len(r.pods)}, make([]Away, len(r.pods))
	byZone, byValue := table{}, table{}
	for i, pod := range r.pods {
		d, counted := s.Decide(pod), away.Of(pod)
		home := homeOf(d)
		if home != "" {
			byZone.due(home, 1)
		}
		if pod.Spec.NodeName == "" {
			counts.Pending++
			counted.Domain = noDomain
		} else {
			counted.Zone, counted.Home = s.ZoneOf(pod, labels), home
			if node := s.Node(pod.Spec.NodeName); sharing != nil && node != nil {
				counted.Domain = sharing.DomainOf(node)
			}
			byZone.row(counted.Zone).Pods++
			byValue.row(counted.Domain.Value).Pods++
			described[i] = s.describe(pod, d, counted, w.Shares, len(r.pods))
			counted.Fixed = described[i].Stays != ""
		}
		w.Pods = append(w.Pods, counted)
	}
	for _, pod := range r.terminating {
		byZone.row(s.ZoneOf(pod, labels)).Terminating++
	}
	var found []Away
	for _, i := range w.Away() {
		// Skip a pod whose node is gone: it is about to be deleted.
		if pod := w.Pods[i]; s.Node(r.pods[i].Spec.NodeName) != nil {
			found = append(found, described[i])
			byZone.row(pod.Zone).Away++
			byValue.row(pod.Domain.Value).Away++
		}
	}
	if sharing != nil {
		addShares(w, sharing, byZone, byValue)
	}
	if counts.Zones = byZone.rows(func(row *Row) { row.State = cluster.StateOf(row.Name, service) }); w.Shares.Values.Divides() {
		counts.Values = byValue.rows(func(row *Row) { row.Label = sharing.SplitBy })
	}
	return counts, found, nil
}

// sharingOf returns the shares of the pod's workload, or nil if it has none.
func (s *surveyor) sharingOf(ctx context.Context, pod *v1.Pod) (_ *zones.Sharing, err error) {
	d := s.Decide(pod)
	switch {
	case d == nil || d.Rules.Sharing == nil:
		return nil, nil
	case !d.Rules.Sharing.Zones.Even:
		return d.Rules.Sharing, nil
	case s.counts == nil:
		if s.counts, err = s.Workloads(ctx, nil, nil); err != nil {
			return nil, err
		}
	}
	return s.counts.Resolve(ctx, pod, d), nil
}

// homeOf returns the home that the pod would have if every zone were in service, or "".
func homeOf(d *homes.Decision) string {
	if d == nil {
		return ""
	}
	home, _ := d.Rules.Belongs(d.Situation.Group.Zone, d.Situation.Now)
	return home
}

// describe returns the entry to show if this bound pod turns out to be away, including why it would not be moved.
func (s *surveyor) describe(pod *v1.Pod, d *homes.Decision, counted away.Pod, due shares.Shares, replicas int) Away {
	out := Away{Pod: pod.Name, Zone: counted.Zone}
	if counted.OutsideHome() {
		out.Home = counted.Home
	}
	if d == nil || d.Rules.ReturnAfter == zones.Never {
		out.Stays = "it has no return-after"
		return out
	}
	out.ReturnAfter = strings.TrimSpace(pod.Annotations[settings.ReturnAfter.Key()])
	service := d.Situation.Service
	// With a split, moving to another kind of node in the same zone can bring a pod home.
	helps := func(zone string) bool {
		return zone == out.Home || out.Home == "" && (zone != counted.Zone || due.Values.Divides())
	}
	switch reached := s.VolumeZones(s.Successor(pod), d.Profile.Zones.Labels); {
	case d.Profile.Zones.ComingHome != zones.Evict:
		out.Stays = "its profile has comingHome: " + d.Profile.Zones.ComingHome
	case !manifest.IsMovable(pod):
		out.Stays = "only a ReplicaSet's or StatefulSet's pod is moved"
	case replicas == 1:
		out.Stays = "it is the only replica"
	case away.Stays(pod, replicas) != "":
		out.Stays = away.Stays(pod, replicas)
	case service.Out(counted.Home):
		out.Stays = "zone " + message.Quote(counted.Home) + " is " + string(cluster.StateOf(counted.Home, service))
	case service.Out(counted.Zone):
		out.Stays = "zone " + message.Quote(counted.Zone) + " is " + string(cluster.StateOf(counted.Zone, service))
	case len(reached) > 0 && !slices.ContainsFunc(reached, helps):
		out.Stays = "its volume cannot follow"
	}
	return out
}

func addShares(w away.Workload, sharing *zones.Sharing, byZone, byValue table) {
	var tally shares.Tally
	for _, pod := range w.Pods {
		tally.Add(pod.Domain, 1)
	}
	// Show a zone even if the other zones have taken over its share.
	for _, zone := range sharing.Zones.Names() {
		byZone.due(zone, 0)
	}
	zoneShares, valueShares := w.Shares.Standings(&tally)
	for _, standing := range zoneShares {
		byZone.due(standing.Name, int(standing.Share))
	}
	for _, standing := range valueShares {
		byValue.due(standing.Name, int(standing.Share))
	}
	delete(byZone, noDomain.Zone)
	delete(byValue, noDomain.Value)
}

type table map[string]*Row

func (t table) row(name string) *Row {
	if t[name] == nil {
		t[name] = &Row{Name: name}
	}
	return t[name]
}

func (t table) due(name string, pods int) {
	row := t.row(name)
	row.Share = new(*cmp.Or(row.Share, new(0)) + pods)
}

// rows returns the rows sorted by name. If any row has a share, the rows without one get a share of 0.
func (t table) rows(complete func(*Row)) []Row {
	rows := []Row{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		complete(t[name])
		rows = append(rows, *t[name])
	}
	if slices.ContainsFunc(rows, func(row Row) bool { return row.Share != nil }) {
		for i := range rows {
			rows[i].Share = cmp.Or(rows[i].Share, new(0))
		}
	}
	return rows
}
