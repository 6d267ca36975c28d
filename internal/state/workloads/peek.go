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

// Peek is Home for a simulation, and changes nothing. It takes the bound pods from snapshot. Waiting pods keep
// their homes, and those without one get theirs oldest first.
func (c *Cache) Peek(request Request, snapshot []fwk.NodeInfo) Answer {
	return c.copyFor(request, snapshot).answer(request)
}

// Peeks caches the copies that PeekAgain makes. They are valid for one snapshot, until a pod is removed from it.
type Peeks map[Key]*peek

// PeekAgain is Peek for one of many pods that are placed in turn. It walks all pods only for the first of a workload.
func (c *Cache) PeekAgain(kept Peeks, request Request, snapshot []fwk.NodeInfo) Answer {
	// A pod that is not really waiting would stay in the cached copy and count, even if it is never placed.
	if pod, err := c.pods.Pods(request.Pod.Namespace).Get(request.Pod.Name); err != nil || pod.UID != request.Pod.UID || pod.Spec.NodeName != "" || !isActive(pod) || len(pod.Spec.SchedulingGates) > 0 {
		return c.Peek(request, snapshot)
	}
	key, _ := KeyOf(request.Pod)
	if p := kept[key]; p == nil || !p.follow(snapshot) || !p.serves(request) {
		kept[key] = c.copyFor(request, snapshot)
	}
	return kept[key].answer(request)
}

// peek is a copy of a workload and its revisions, as they stand in a simulation.
type peek struct {
	cache     *Cache
	key       Key
	parent    string
	copies    map[Key]*workload
	revisions []shares.Revision
	nodes     map[string]*v1.Node
	layout    *layout
	// seen is the highest NodeInfo generation that the copy includes.
	seen int64
}

func (c *Cache) copyFor(request Request, snapshot []fwk.NodeInfo) *peek {
	key, _ := KeyOf(request.Pod)
	list := make([]*v1.Node, len(snapshot))
	p := &peek{
		cache: c, key: key, parent: parentOf(request.Pod, key), copies: map[Key]*workload{},
		nodes: make(map[string]*v1.Node, len(snapshot)), layout: newLayout(func() []*v1.Node { return list }),
	}
	w, subject := &workload{key: key, parent: p.parent, members: map[types.UID]*member{}}, &member{pod: request.Pod}
	p.copies[key], w.members[request.Pod.UID] = w, subject
	for i, info := range snapshot {
		list[i], p.nodes[info.Node().Name], p.seen = info.Node(), info.Node(), max(p.seen, info.GetGeneration())
		for _, pod := range info.GetPods() {
			p.add(pod.GetPod(), nil)
		}
	}
	subject.assumption = c.copyWaiting(key, p.parent, request.Pod.UID, p.add)

	resolved := p.layout.resolve(request.Sharing, request.Usable)
	w.rebuildCounts(resolved.Sharing, p.node)
	sharing := resolved.of(w.counts)
	for _, each := range p.copies {
		if each.counts == nil || !each.counts.countBy(sharing) {
			each.rebuildCounts(sharing, p.node)
		}
		if each != w {
			p.revisions = append(p.revisions, shares.Revision{Tally: &each.counts.tally, Order: each.counts.order})
		}
	}
	for _, m := range w.withoutHome(subject) {
		c.newQuery(Request{m.pod, request.Sharing, request.Service, request.Usable}, p.layout).withCounts(w.counts).decide(w, m, p.revisions)
	}
	return p
}

func (p *peek) node(name string) *v1.Node { return p.nodes[name] }

// add adds a pod to the copy. It returns nil unless the pod is active in the workload or one of its revisions.
func (p *peek) add(pod *v1.Pod, assumed *assumption) *member {
	if pod.Namespace != p.key.Namespace {
		return nil
	}
	of, owned := KeyOf(pod)
	if !owned || !isActive(pod) || of != p.key && (p.parent == "" || parentOf(pod, of) != p.parent) {
		return nil
	}
	if p.copies[of] == nil {
		p.copies[of] = &workload{key: of, parent: p.parent, members: map[types.UID]*member{}}
	}
	members := p.copies[of].members
	if members[pod.UID] == nil {
		members[pod.UID] = &member{pod: pod}
		if assumed != nil {
			members[pod.UID].assumption = new(*assumed)
		}
	}
	return members[pod.UID]
}

// follow counts the pods placed in snapshot since the last call. It reports false if one is of a revision that the copy lacks.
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
			if w.counts == nil {
				return false
			}
			m.pod, m.assumption = placed.GetPod(), nil
			w.setEntry(m, w.counts.entryOf(m, p.node))
		}
	}
	return true
}

// serves reports whether the copy can answer request: the pod waits in it, and has the shares that the copy counts by.
func (p *peek) serves(request Request) bool {
	w := p.copies[p.key]
	sharing := p.layout.resolve(request.Sharing, request.Usable).of(w.counts)
	m := w.members[request.Pod.UID]
	return m != nil && m.pod.Spec.NodeName == "" && w.counts.countBy(sharing)
}

func (p *peek) answer(request Request) Answer {
	q, w := p.cache.newQuery(request, p.layout), p.copies[p.key]
	answer := q.withCounts(w.counts).decide(w, w.members[request.Pod.UID], p.revisions)
	answer.ByZone, answer.ByValue = q.sharing.Standings(&w.counts.tally)
	return answer
}

// copyWaiting calls add for each pod of a workload and its revisions that has no node. It returns the home assumed for subject, if any.
func (c *Cache) copyWaiting(key Key, parent string, subject types.UID, add func(*v1.Pod, *assumption) *member) (assumed *assumption) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range append(slices.Clone(c.byParent[parent]), c.workloads[key]) {
		if w == nil {
			continue
		}
		for uid, m := range w.members {
			if uid == subject && m.assumption != nil {
				assumed = &assumption{home: m.assumption.home}
			} else if m.pod.Spec.NodeName == "" && (m.assumption == nil || m.assumption.node == "") {
				add(m.pod, m.assumption)
			}
		}
	}
	return assumed
}

// withoutHome lists the waiting members that have no home, in the order in which the scheduler would try them.
func (w *workload) withoutHome(subject *member) (waiting []*member) {
	for _, m := range w.members {
		if !m.countedAs.counted && (m == subject || len(m.pod.Spec.SchedulingGates) == 0) {
			waiting = append(waiting, m)
		}
	}
	slices.SortFunc(waiting, func(a, b *member) int {
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), zones.CompareNames(a.pod.Name, b.pod.Name))
	})
	return waiting
}
