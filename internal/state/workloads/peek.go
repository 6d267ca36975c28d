package workloads

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
)

// Peek is Home for a simulation, and changes nothing. The pods that have a node are those of snapshot.
// Those that wait keep their homes; any that have none get theirs, oldest first.
func (l *Ledger) Peek(request Request, snapshot []fwk.NodeInfo) Answer {
	key, _ := KeyOf(request.Pod)
	family, nodes := familyOf(request.Pod, key), make(map[string]*v1.Node, len(snapshot))
	copies := map[Key]*workload{}
	add := func(pod *v1.Pod, promised *promise) *member {
		of, owned := KeyOf(pod)
		if !owned || !counts(pod) && pod != request.Pod || of != key && (family == "" || familyOf(pod, of) != family) {
			return nil
		}
		if copies[of] == nil {
			copies[of] = &workload{key: of, family: family, members: map[types.UID]*member{}}
		}
		if copies[of].members[pod.UID] == nil {
			copies[of].members[pod.UID] = &member{pod: pod}
			if promised != nil {
				copies[of].members[pod.UID].promise = new(*promised)
			}
		}
		return copies[of].members[pod.UID]
	}
	subject := add(request.Pod, nil)
	list := make([]*v1.Node, len(snapshot))
	for i, info := range snapshot {
		list[i], nodes[info.Node().Name] = info.Node(), info.Node()
		for _, pod := range info.GetPods() {
			if pod.GetPod().Namespace == key.Namespace {
				add(pod.GetPod(), nil)
			}
		}
	}
	subject.promise = l.copyWaiting(key, family, request.Pod.UID, add)

	fresh, w := newLayout(func() []*v1.Node { return list }), copies[key]
	q := l.inquire(request, fresh)
	var revisions []shares.Revision
	for _, each := range copies {
		if each.start(q.sharing, func(name string) *v1.Node { return nodes[name] }); each != w {
			revisions = append(revisions, shares.Revision{Tally: &each.books.tally, Order: each.books.order})
		}
	}
	for _, m := range w.homeless(subject) {
		l.inquire(Request{m.pod, request.Sharing, request.Service, request.Usable}, fresh).decide(w, m, revisions)
	}
	answer := q.decide(w, subject, revisions)
	answer.ByZone, answer.ByValue = q.sharing.Standings(&w.books.tally)
	return answer
}

// copyWaiting hands add the pods of a workload and its revisions that have no node. It returns a copy of the subject's promise.
func (l *Ledger) copyWaiting(key Key, family string, subject types.UID, add func(*v1.Pod, *promise) *member) (promised *promise) {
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
		// The shorter name has the lower ordinal.
		return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(len(a.pod.Name), len(b.pod.Name)), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	return waiting
}
