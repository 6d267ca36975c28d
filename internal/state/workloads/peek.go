package workloads

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Peek is Home for a simulation, and changes nothing. The pods that have a node are those of snapshot.
// Those that wait keep their homes; any that have none get theirs, oldest first.
func (l *Cache) Peek(request Request, snapshot []fwk.NodeInfo) Answer {
	return l.copyFor(request, snapshot).answer(request)
}

// Peeks are the copies that earlier calls of PeekAgain have made. They hold for one snapshot, until a pod is taken out of it.
type Peeks map[Key]*peek

// PeekAgain is Peek for one of many pods that are placed in turn. It walks all pods only for the first of a workload.
func (l *Cache) PeekAgain(kept Peeks, request Request, snapshot []fwk.NodeInfo) Answer {
	// An imagined pod would stay in the copy and count, even if it is never placed.
	if pod, err := l.pods.Pods(request.Pod.Namespace).Get(request.Pod.Name); err != nil || pod.UID != request.Pod.UID || pod.Spec.NodeName != "" || !counts(pod) || len(pod.Spec.SchedulingGates) > 0 {
		return l.Peek(request, snapshot)
	}
	key, _ := KeyOf(request.Pod)
	if p := kept[key]; p == nil || !p.follow(snapshot) || !p.serves(request) {
		kept[key] = l.copyFor(request, snapshot)
	}
	return kept[key].answer(request)
}

// peek is a copy of a workload and its revisions, as they stand in a simulation.
type peek struct {
	counts    *Cache
	key       Key
	family    string
	copies    map[Key]*workload
	revisions []shares.Revision
	nodes     map[string]*v1.Node
	layout    *layout
	// seen is the newest generation of a node whose pods it has.
	seen int64
}

func (l *Cache) copyFor(request Request, snapshot []fwk.NodeInfo) *peek {
	key, _ := KeyOf(request.Pod)
	list := make([]*v1.Node, len(snapshot))
	p := &peek{
		counts: l, key: key, family: familyOf(request.Pod, key), copies: map[Key]*workload{},
		nodes: make(map[string]*v1.Node, len(snapshot)), layout: newLayout(func() []*v1.Node { return list }),
	}
	w, subject := &workload{key: key, family: p.family, members: map[types.UID]*member{}}, &member{pod: request.Pod}
	p.copies[key], w.members[request.Pod.UID] = w, subject
	for i, info := range snapshot {
		list[i], p.nodes[info.Node().Name], p.seen = info.Node(), info.Node(), max(p.seen, info.GetGeneration())
		for _, pod := range info.GetPods() {
			p.add(pod.GetPod(), nil)
		}
	}
	subject.promise = l.copyWaiting(key, p.family, request.Pod.UID, p.add)

	resolved := p.layout.resolve(request.Sharing, request.Usable)
	w.start(resolved.Sharing, p.node)
	sharing := resolved.of(w.books)
	for _, each := range p.copies {
		if each.books == nil || !each.books.countBy(sharing) {
			each.start(sharing, p.node)
		}
		if each != w {
			p.revisions = append(p.revisions, shares.Revision{Tally: &each.books.tally, Order: each.books.order})
		}
	}
	for _, m := range w.homeless(subject) {
		l.inquire(Request{m.pod, request.Sharing, request.Service, request.Usable}, p.layout).about(w.books).decide(w, m, p.revisions)
	}
	return p
}

func (p *peek) node(name string) *v1.Node { return p.nodes[name] }

// add returns nil for a pod that does not count for the workload or its revisions.
func (p *peek) add(pod *v1.Pod, promised *promise) *member {
	if pod.Namespace != p.key.Namespace {
		return nil
	}
	of, owned := KeyOf(pod)
	if !owned || !counts(pod) || of != p.key && (p.family == "" || familyOf(pod, of) != p.family) {
		return nil
	}
	if p.copies[of] == nil {
		p.copies[of] = &workload{key: of, family: p.family, members: map[types.UID]*member{}}
	}
	members := p.copies[of].members
	if members[pod.UID] == nil {
		members[pod.UID] = &member{pod: pod}
		if promised != nil {
			members[pod.UID].promise = new(*promised)
		}
	}
	return members[pod.UID]
}

// follow counts the pods that have been placed since. It reports false if one is of a revision that it lacks.
func (p *peek) follow(snapshot []fwk.NodeInfo) bool {
	since := p.seen
	for _, info := range snapshot {
		if info.GetGeneration() <= since {
			continue
		}
		p.seen = max(p.seen, info.GetGeneration())
		for _, placed := range info.GetPods() {
			m := p.add(placed.GetPod(), nil)
			if m == nil {
				continue
			}
			of, _ := KeyOf(m.pod)
			w := p.copies[of]
			if w.books == nil {
				return false
			}
			m.pod, m.promise = placed.GetPod(), nil
			w.post(m, w.books.entryOf(m, p.node))
		}
	}
	return true
}

// serves reports whether the pod waits in the copy, and has the shares that it counts by.
func (p *peek) serves(request Request) bool {
	w := p.copies[p.key]
	sharing := p.layout.resolve(request.Sharing, request.Usable).of(w.books)
	m := w.members[request.Pod.UID]
	return m != nil && m.pod.Spec.NodeName == "" && w.books.countBy(sharing)
}

func (p *peek) answer(request Request) Answer {
	q, w := p.counts.inquire(request, p.layout), p.copies[p.key]
	answer := q.about(w.books).decide(w, w.members[request.Pod.UID], p.revisions)
	answer.ByZone, answer.ByValue = q.sharing.Standings(&w.books.tally)
	return answer
}

// copyWaiting hands add the pods of a workload and its revisions that have no node. It returns a copy of the subject's promise.
func (l *Cache) copyWaiting(key Key, family string, subject types.UID, add func(*v1.Pod, *promise) *member) (promised *promise) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range append(slices.Clone(l.families[family]), l.workloads[key]) {
		if w == nil {
			continue
		}
		for uid, m := range w.members {
			if uid == subject && m.promise != nil {
				promised = &promise{home: m.promise.home}
			} else if m.pod.Spec.NodeName == "" && (m.promise == nil || m.promise.node == "") {
				add(m.pod, m.promise)
			}
		}
	}
	return promised
}

// homeless lists the members that wait and have no home, in the order in which the scheduler meets them.
func (w *workload) homeless(subject *member) (waiting []*member) {
	for _, m := range w.members {
		if !m.posted.counted && (m == subject || len(m.pod.Spec.SchedulingGates) == 0) {
			waiting = append(waiting, m)
		}
	}
	slices.SortFunc(waiting, func(a, b *member) int {
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), zones.CompareNames(a.pod.Name, b.pod.Name))
	})
	return waiting
}
