package workloads

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// workload is the pods of one controller that are neither terminating nor finished.
type workload struct {
	key Key
	// family is the same for all revisions of a Deployment, and "" for other workloads.
	family  string
	members map[types.UID]*member
	changed time.Time
	// books is nil until a pod with a share needs it.
	books *books
}

// books count a workload's members by one Sharing.
type books struct {
	sharing *zones.Sharing
	tally   shares.Tally
	order   *shares.Order
	// running counts the members that have a node, by zone.
	running map[string]int
	// held are the homes of a StatefulSet's ordinals that have none of their own yet.
	held map[uint64]shares.Domain
	// relabellings is the cache's, when the members' nodes were last looked up.
	relabellings uint64
}

type member struct {
	pod *v1.Pod
	// promise is what this process has given a pod that is not bound yet.
	promise *promise
	// posted is how the books count it.
	posted entry
}

type promise struct {
	home shares.Domain
	// node is set while the pod is on its way there.
	node string
	// cost is 0 unless one is on its way to the pod.
	cost int32
}

type entry struct {
	counted, ordered, bound bool
	domain                  shares.Domain
	cost                    int32
}

func without(all []*workload, one *workload) []*workload {
	return slices.DeleteFunc(slices.Clone(all), func(w *workload) bool { return w == one })
}

// bearsOnShares leaves out a pod's status, which changes far more often.
func bearsOnShares(before, after *v1.Pod) bool {
	return before.Spec.NodeName != after.Spec.NodeName || !maps.Equal(before.Annotations, after.Annotations)
}

// seed is the same for a Deployment's revisions, so that a single replica stays in its zone through rollouts.
func (w *workload) seed() string { return cmp.Or(w.family, w.key.String()) }

// post replaces how a member is counted.
func (w *workload) post(m *member, now entry) {
	b, was := w.books, m.posted
	if b == nil {
		return
	}
	if was.bound {
		b.running[was.domain.Zone]--
	}
	if now.bound {
		b.running[now.domain.Zone]++
	}
	// A Binding alone must leave the order as it is.
	if m.posted, was.bound = now, now.bound; was == now {
		return
	}
	if was.counted {
		b.tally.Add(was.domain, -1)
	}
	if now.counted {
		b.tally.Add(now.domain, 1)
	}
	if was.ordered {
		b.order.Remove(was.domain, was.cost)
	}
	if now.ordered {
		b.order.Add(now.domain, now.cost)
	}
}

func (l *Cache) recount(w *workload, m *member) {
	if w.books != nil {
		w.post(m, w.books.entryOf(m, l.node))
	}
}

// entryOf counts a pod where it runs, else where it is going, else at its home.
func (b *books) entryOf(m *member, nodeNamed func(string) *v1.Node) entry {
	var promised promise
	if m.promise != nil {
		promised = *m.promise
	}
	bound := m.pod.Spec.NodeName != ""
	e := entry{counted: true, bound: bound}
	var record shares.Record
	var gated bool
	if !bound {
		record, gated = shares.RecordOf(m.pod)
	}
	switch name := cmp.Or(m.pod.Spec.NodeName, promised.node); {
	case name != "":
		// The pods of a deleted node are about to go too, and until then need no patch.
		e.domain = m.posted.domain
		if node := nodeNamed(name); node != nil {
			e.domain = b.sharing.DomainOf(node)
		}
	case m.promise != nil:
		e.domain = b.sharing.Domain(promised.home.Zone, promised.home.Value)
	case gated:
		e.domain = b.sharing.Domain(record.Zone, record.Value)
	default:
		return entry{}
	}
	switch stored := shares.CostOf(m.pod); {
	case !OfReplicaSet(m.pod):
	case promised.cost != 0 && stored.By != shares.Author:
		e.ordered, e.cost = true, promised.cost
	// The cost on a pod that has no node holds only for the home that the gate gave with it.
	case stored.By == shares.Scheduler && (bound || gated && record.Domain == e.domain), bound && stored.Value >= 0:
		e.ordered, e.cost = true, stored.Value
	}
	return e
}

func (b *books) countBy(sharing *zones.Sharing) bool {
	return b.sharing.Equal(sharing.Shares) && b.sharing.SplitBy == sharing.SplitBy && slices.Equal(b.sharing.Labels, sharing.Labels)
}

// open brings a workload's books up to date, or starts new ones if they count by other rules.
func (l *Cache) open(w *workload, sharing *zones.Sharing) *books {
	b := w.books
	if b == nil || !b.countBy(sharing) {
		w.start(sharing, l.node)
	} else if b.relabellings != l.relabellings {
		for _, m := range w.members {
			l.recount(w, m)
		}
	}
	w.books.relabellings = l.relabellings
	return w.books
}

func (w *workload) start(sharing *zones.Sharing, nodeNamed func(string) *v1.Node) {
	w.books = &books{sharing: sharing, order: shares.NewOrder(sharing.Shares), running: map[string]int{}}
	type posting struct {
		*member
		entry
	}
	all := make([]posting, 0, len(w.members))
	for _, m := range w.members {
		m.posted = entry{domain: sharing.Domain(m.posted.domain.Zone, m.posted.domain.Value)}
		all = append(all, posting{m, w.books.entryOf(m, nodeNamed)})
	}
	// By falling cost, each is added at the order's end.
	slices.SortFunc(all, func(a, b posting) int { return cmp.Compare(b.cost, a.cost) })
	for _, p := range all {
		w.post(p.member, p.entry)
	}
}
