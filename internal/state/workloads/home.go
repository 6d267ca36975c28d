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

// Request is a pod with a share.
type Request struct {
	Pod     *v1.Pod
	Sharing *zones.Sharing
	Service zones.Service
	// Usable is called only for an even spread.
	Usable func() Usable
}

// Requester makes the Request for a pod under a profile that has ZonePlacement.
type Requester func(ctx context.Context, profile string, pod *v1.Pod, sharing *zones.Sharing) Request

// Answer is the pod's share.
type Answer struct {
	zones.Share
	// Undecided is set if one of its volumes may yet turn up outside its home.
	Undecided bool
	// SpareZones are those of its Ties, if the pod is left over once each zone has the pods that it is sure of. No later pod then needs its place.
	SpareZones []string
	// ByZone and ByValue count the workload's pods, this one too. Only Peek fills them in.
	ByZone, ByValue []shares.Standing
}

// inquiry is a request with what can be found out before the cache is locked.
type inquiry struct {
	*Cache
	pod     *v1.Pod
	usable  evenZones
	sharing *zones.Sharing
	layout  *layout
	volumes storage.Volumes
	service zones.Service
	// due are the shares that the pod's home is taken from.
	due shares.Shares
	// reach is nil unless the pod's volumes limit its nodes.
	reach []shares.Domain
}

func (l *Cache) inquire(request Request, nodes *layout) *inquiry {
	q := &inquiry{Cache: l, pod: request.Pod, usable: nodes.resolve(request.Sharing, request.Usable), layout: nodes, volumes: l.claims.Of(request.Pod), service: request.Service}
	q.sharing = q.usable.Sharing
	q.reach = q.domainsWithin(q.volumes)
	return q
}

// about completes the inquiry with the pod's workload.
func (q *inquiry) about(b *books) *inquiry {
	q.sharing = q.usable.of(b)
	due := *q.sharing
	// A hold-out with no end is not begun for a zone that could never take the pod, unless its settings insist.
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

// domainsWithin returns nil if the volumes limit nothing. A domain that has no node is judged by an imagined one.
func (q *inquiry) domainsWithin(s storage.Volumes) []shares.Domain {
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
		imagined := s.Imagine(q.sharing.Labels, zones[i/len(values)])
		if _, isZone := imagined.Labels[q.sharing.SplitBy]; !isZone {
			imagined.Labels[q.sharing.SplitBy] = values[i%len(values)]
		}
		if s.Reach(imagined) {
			nodes = append(nodes, imagined)
		}
	}
	if len(nodes) == 0 {
		return []shares.Domain{{}} // No share: the volume's own filter says what is wrong.
	}
	return domainsOf(q.sharing, nodes)
}

// Home gives a pod its home, and counts it there until it has a node.
func (l *Cache) Home(ctx context.Context, request Request) Answer {
	q := l.inquire(request, l.layout)
	w, m := l.lockAt(ctx, request.Pod)
	defer l.mu.Unlock()
	return q.answerFor(w, m)
}

func (q *inquiry) answerFor(w *workload, m *member) Answer {
	if m == nil || m.pod.Spec.NodeName != "" { // It is gone or bound, so its Binding will fail.
		return Answer{Share: zones.Share{Sharing: q.sharing}}
	}
	q.about(q.openByZone(w, q.sharing))
	q.open(w, q.sharing)
	var revisions []shares.Revision
	for _, other := range q.families[w.family] {
		if other != w {
			b := q.openByZone(other, q.sharing)
			revisions = append(revisions, shares.Revision{Tally: &b.tally, Order: b.order})
		}
	}
	answer := q.decide(w, m, revisions)
	holds := answer.HoldOut == zones.Never || answer.HoldOut > 0 && q.clock.Since(q.pod.CreationTimestamp.Time) < answer.HoldOut
	if delete(q.holders, m); holds && q.sharing.Zones.Even {
		q.holders[m] = q.sharing.Labels
	}
	return answer
}

// openByZone leaves books as they are if they count by the same zone labels. Another revision may have other shares, or none.
func (l *Cache) openByZone(w *workload, like *zones.Sharing) *books {
	if b := w.books; b != nil && b.sharing.Zones.Divides() == like.Zones.Divides() && slices.Equal(b.sharing.Labels, like.Labels) {
		return l.open(w, b.sharing)
	}
	return l.open(w, like)
}

// decide needs the workload's books to be open.
func (q *inquiry) decide(w *workload, m *member, revisions []shares.Revision) Answer {
	b, ties := w.books, shares.Ties{Seed: w.seed(), Revisions: revisions}
	var current *shares.Domain
	if m.posted.counted {
		current = new(m.posted.domain)
	} else {
		current = q.claimOrdinal(w, ties)
	}
	if m.posted.counted {
		b.tally.Add(m.posted.domain, -1)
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
			among = q.sharing.Lost(&b.tally, b.order, replicas)
		}
	} else if set, err := q.statefulSets.StatefulSets(w.key.Namespace).Get(w.key.Name); err == nil {
		size = max(size, int(ptr.Deref(set.Spec.Replicas, 1)))
	}
	home := q.due.Home(&b.tally, among, current, ties)
	// Only a strict pod can have a home that is out of service, and a tie is no reason to wait for that.
	if q.service.Out(home.Zone) {
		if serving := slices.DeleteFunc(q.due.Tied(&b.tally, within, home), func(c shares.Domain) bool { return q.service.Out(c.Zone) }); len(serving) > 0 {
			home = q.due.Home(&b.tally, serving, nil, ties)
		}
	}
	share := q.shareIn(home)
	if share.Ties = q.due.Tied(&b.tally, within, home); record.Required {
		share.Why = zones.Gate
	}
	var spareZones []string
	if len(share.Ties) > 0 && q.due.Zones.Fills(home.Zone, b.tally.InZone(home.Zone), int64(size)) {
		spareZones = share.TiedZones()
	}
	if gated && !record.Backoff.Until.IsZero() && !share.Strict {
		share.HoldOut = 0 // The pod that it replaces has held out already.
	}
	q.due.Rank(share.Fallbacks, &b.tally, ties)
	if m.posted.counted {
		b.tally.Add(m.posted.domain, 1)
	}
	if m.promise == nil || m.promise.home != share.Home {
		m.promise = &promise{home: share.Home}
		w.post(m, b.entryOf(m, q.node))
	}
	return Answer{Share: share, Undecided: q.volumes.Undecided, SpareZones: spareZones}
}

// shareIn says how the pod holds out for a home.
func (q *inquiry) shareIn(home shares.Domain) zones.Share {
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
		share.HoldOut = min(share.HoldOut, zones.Vacancy) // The zones' state does not tell of a split's value that has no node.
	}
	return share
}
