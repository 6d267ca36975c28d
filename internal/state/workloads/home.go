package workloads

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Request asks for the home of a pod that has a share.
type Request struct {
	Pod     *v1.Pod
	Sharing *zones.Sharing
	Service zones.Service
	// Usable is called only for an even spread.
	Usable func() Usable
}

// Requester makes the Request for a pod under a profile that has ZonePlacement.
type Requester func(ctx context.Context, profile string, pod *v1.Pod, sharing *zones.Sharing) Request

// Answer is a pod's home, and how long it holds out for it.
type Answer struct {
	zones.Share
	// Undecided is set if one of the pod's volumes may yet be bound outside its home.
	Undecided bool
	// SpareZones are the tied zones that the pod may take instead of its home without displacing a later pod. See shares.Quota.
	SpareZones []string
	// ByZone and ByValue count the workload's pods, this one too. Only Peek fills them in.
	ByZone, ByValue []shares.Standing
}

// query is a Request with all that can be computed before the cache is locked.
type query struct {
	*Cache
	pod     *v1.Pod
	usable  evenZones
	sharing *zones.Sharing
	layout  *layout
	volumes storage.Volumes
	service zones.Service
	// due are the shares that the home is chosen from: those of sharing, less the zones that the pod should not wait for.
	due shares.Shares
	// reach are the domains that the pod's volumes allow, or nil if they allow all.
	reach []shares.Domain
}

func (c *Cache) newQuery(request Request, nodes *layout) *query {
	q := &query{Cache: c, pod: request.Pod, usable: nodes.resolve(request.Sharing, request.Usable), layout: nodes, volumes: c.claims.Of(request.Pod), service: request.Service}
	q.sharing = q.usable.Sharing
	q.reach = q.domainsWithin(q.volumes)
	return q
}

// withCounts completes the query with what depends on the counts of the pod's workload.
func (q *query) withCounts(wc *counts) *query {
	q.sharing = q.usable.of(wc)
	due := *q.sharing
	// Unless its settings are strict, a pod must not wait for ever for a zone that has no node that it could use.
	if q.sharing.HoldOut(q.volumes.New) == zones.Never && !q.sharing.Strict(false) {
		due.Zones = q.usable.Zones
	}
	if stored := q.usable.withStorage; len(stored) > 0 {
		due.Zones = due.Zones.Only(func(zone string) bool { return slices.Contains(stored, zone) })
	}
	if q.due = due.Shares; !q.sharing.Strict(q.volumes.New) {
		q.due = due.Serving(q.service)
	}
	return q
}

// maxImagined bounds the work for settings that list hundreds of zones and values.
const maxImagined = 2048

// domainsWithin returns the domains that the volumes allow, or nil if they allow all. Made-up nodes stand in for domains that have none.
func (q *query) domainsWithin(s storage.Volumes) []shares.Domain {
	if !s.Limited() {
		return nil
	}
	nodes := slices.DeleteFunc(slices.Clone(q.layout.all()), func(node *v1.Node) bool { return !s.Reach(node) })
	values := q.sharing.Values.Names()
	if len(values) == 0 {
		values = []string{""}
	}
	zones := append(q.sharing.Labels.Existing(nodes), q.sharing.Zones.Names()...)
	for i := range min(len(zones)*len(values), maxImagined) {
		imagined := s.NodeIn(q.sharing.Labels, zones[i/len(values)])
		if _, isZone := imagined.Labels[q.sharing.SplitBy]; !isZone {
			imagined.Labels[q.sharing.SplitBy] = values[i%len(values)]
		}
		if s.Reach(imagined) {
			nodes = append(nodes, imagined)
		}
	}
	if len(nodes) == 0 {
		return []shares.Domain{{}} // No home: the volume's own filter reports what is wrong.
	}
	return domainsOf(q.sharing, nodes)
}

// Home gives a pod its home, and counts it there until it has a node.
func (c *Cache) Home(ctx context.Context, request Request) Answer {
	q := c.newQuery(request, c.layout)
	w, m := c.lockAfterEvent(ctx, request.Pod)
	defer c.mu.Unlock()
	return q.answerFor(w, m)
}

func (q *query) answerFor(w *workload, m *member) Answer {
	if m == nil || m.pod.Spec.NodeName != "" { // The pod is gone or bound, so its Binding will fail.
		return Answer{Share: zones.Share{Sharing: q.sharing}}
	}
	q.withCounts(q.countsByZone(w, q.sharing))
	q.countsFor(w, q.sharing)
	var revisions []shares.Revision
	for _, other := range q.byParent[w.parent] {
		if other != w {
			wc := q.countsByZone(other, q.sharing)
			revisions = append(revisions, shares.Revision{Tally: &wc.tally, Order: wc.order})
		}
	}
	answer := q.decide(w, m, revisions)
	holds := answer.HoldOut == zones.Never || answer.HoldOut > 0 && q.clock.Since(q.pod.CreationTimestamp.Time) < answer.HoldOut
	if delete(q.holdingOut, m); holds && q.sharing.Zones.Even {
		q.holdingOut[m] = choice{q.sharing.Labels, q.due.Zones}
	}
	return answer
}

// countsByZone is countsFor, but keeps counts that use the same zone labels as like. Another revision may have other shares, or none.
func (c *Cache) countsByZone(w *workload, like *zones.Sharing) *counts {
	if wc := w.counts; wc != nil && wc.sharing.Zones.Divides() == like.Zones.Divides() && slices.Equal(wc.sharing.Labels, like.Labels) {
		return c.countsFor(w, wc.sharing)
	}
	return c.countsFor(w, like)
}

// decide chooses the pod's home, and counts the pod there. w.counts must be up to date.
func (q *query) decide(w *workload, m *member, revisions []shares.Revision) Answer {
	wc, ties := w.counts, shares.Ties{Seed: w.seed(), Revisions: revisions}
	var current *shares.Domain
	if m.countedAs.counted {
		current = new(m.countedAs.domain)
	} else {
		current = q.takeOrdinalHome(w, ties)
	}
	if m.countedAs.counted {
		wc.tally.Add(m.countedAs.domain, -1)
	}
	record, gated := shares.RecordOf(q.pod)
	within, size := q.reach, len(w.members)
	if record.Required {
		within = nil
		for _, zone := range record.Zones() {
			within = append(within, q.sharing.Domain(zone, record.Value))
		}
	}
	among := within
	if set, err := q.replicaSets.ReplicaSets(w.key.Namespace).Get(w.key.Name); err == nil {
		replicas := int(ptr.Deref(set.Spec.Replicas, 1))
		if size = max(size, replicas); among == nil && current == nil && q.service.Full() {
			among = q.sharing.Lost(&wc.tally, wc.order, replicas)
		}
	} else if set, err := q.statefulSets.StatefulSets(w.key.Namespace).Get(w.key.Name); err == nil {
		size = max(size, int(ptr.Deref(set.Spec.Replicas, 1)))
	}
	home := q.due.Home(&wc.tally, among, current, ties)
	// Only a pod that may not fall back gets a home that is out of service. If a zone in service is tied with it, take that one.
	if q.service.Out(home.Zone) {
		if serving := slices.DeleteFunc(q.due.Tied(&wc.tally, within, home), func(c shares.Domain) bool { return q.service.Out(c.Zone) }); len(serving) > 0 {
			home = q.due.Home(&wc.tally, serving, nil, ties)
		}
	}
	share := q.shareIn(home)
	if share.Ties = q.due.Tied(&wc.tally, within, home); record.Required {
		share.Why = zones.Gate
	}
	var spareZones []string
	if len(share.Ties) > 0 && q.due.Zones.Fills(home.Zone, wc.tally.InZone(home.Zone), int64(size)) {
		spareZones = share.TiedZones()
	}
	if gated && !record.Backoff.Until.IsZero() && !share.Strict {
		share.HoldOut = 0 // The pod that it replaces has held out already.
	}
	q.due.Rank(share.Fallbacks, &wc.tally, ties)
	if m.countedAs.counted {
		wc.tally.Add(m.countedAs.domain, 1)
	}
	if m.assumption == nil || m.assumption.home != share.Home {
		m.assumption = &assumption{home: share.Home}
		w.setEntry(m, wc.entryOf(m, q.node))
	}
	return Answer{Share: share, Undecided: q.volumes.Undecided, SpareZones: spareZones}
}

// shareIn returns the pod's share for a given home: why it is there, how long it holds out, and where it may fall back to.
func (q *query) shareIn(home shares.Domain) zones.Share {
	share := zones.Share{
		Sharing: q.sharing, Home: home, Fallbacks: q.layout.existing(q.sharing),
		HoldOut: q.sharing.HoldOut(q.volumes.New), Strict: q.sharing.Strict(q.volumes.New), Why: zones.FurthestShort,
	}
	if q.reach != nil {
		share.Why = zones.BoundVolume
	} else if share.Strict && !q.sharing.Strict(false) {
		share.Why = zones.NewVolume
	}
	if q.sharing.LetsGo(home.Zone, q.service, q.volumes.New) {
		share.HoldOut, share.Strict = 0, false
	} else if q.sharing.OnOutage() && !share.Strict && !slices.Contains(share.Fallbacks, home) {
		share.HoldOut = min(share.HoldOut, zones.UnusableTimeout) // The home has no node. zones.Service notices that for a zone, but not for a split's value.
	}
	return share
}
