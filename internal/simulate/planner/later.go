package planner

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Expectation is a gang that has started, and whose minResources may cover pods that do not exist yet.
type Expectation struct {
	MinResources v1.ResourceList
	Bound        []*v1.Pod
}

// These filters judge a node by itself, whatever runs on it.
var (
	taintFilters    = []string{names.NodeUnschedulable, names.TaintToleration}
	selectorFilters = []string{settings.NodeSelectorPlugin, settings.ZoneAnnotatePlugin, names.NodeAffinity}
)

// The values of pressure: how well a domain serves minResources, the best first.
const (
	roomy = iota
	// roomyElsewhere has enough room only if the nodes that the members do not select are counted.
	roomyElsewhere
	// contested has enough room only if other gangs do not use the rest of their minResources.
	contested
	cramped
)

// laterRoom checks the part of minResources that goes beyond the planned members. Filters cannot run on pods that do not exist,
// so this is the only check that adds up resources. It can make a gang wait, but never evicts a pod.
type laterRoom struct {
	*run
	// checked has the resources of minResources that exceed what the required members request.
	checked amounts
	// expected is the unused minResources of other gangs, each under the node of one of its members.
	expected map[string][]amounts
	// lacking is set once minResources has ruled out a domain that might have fitted the members.
	lacking bool
}

func (r *run) newLaterRoom() *laterRoom {
	l := &laterRoom{run: r, expected: map[string][]amounts{}}
	if len(r.Bound) > 0 || r.Finished > 0 { // A gang that has started is not held back.
		return l
	}
	proven := amounts{v1.ResourcePods: float64(r.need)}
	for _, m := range r.members[:min(r.need, len(r.members))] {
		proven.add(m.requests, 1)
	}
	l.checked = amountsOf(r.Spec.MinResources)
	maps.DeleteFunc(l.checked, func(name v1.ResourceName, amount float64) bool { return amount <= proven[name] || r.isDevice(name) })
	for _, other := range r.Expected {
		rest, node := amountsOf(other.MinResources), other.Bound[0].Spec.NodeName
		for _, pod := range other.Bound {
			rest.add(requestsOf(pod), -1)
		}
		// Only the resources that both gangs want matter.
		maps.DeleteFunc(rest, func(name v1.ResourceName, amount float64) bool {
			return amount == 0 || r.total[name]+l.checked[name] == 0
		})
		l.expected[node] = append(l.expected[node], rest)
	}
	return l
}

// isDevice reports whether DRA may serve a resource, which then shows on no node.
func (r *run) isDevice(name v1.ResourceName) bool {
	return upstream.IsDRAExtendedResourceName(name) &&
		slices.ContainsFunc(r.kinds, func(k *kind) bool { return len(k.pod.Spec.ResourceClaims) > 0 || k.servedByDRA(name) })
}

// pressure rates a domain, once for each basis.
func (l *laterRoom) pressure(d *domain, on basis) int {
	if len(l.checked)+len(l.expected) == 0 {
		return roomy
	}
	if d.pressure[on] < 0 {
		d.pressure[on] = l.judge(d, on)
	}
	l.lacking = l.lacking || d.pressure[on] == cramped
	return d.pressure[on]
}

func (l *laterRoom) judge(d *domain, on basis) int {
	// ofAll is this gang's need plus that of the other gangs in the domain.
	ofAll := amounts{}
	for node := range l.nodesIn(d) {
		for _, rest := range l.expected[node.Node().Name] {
			ofAll.add(rest, 1)
		}
	}
	for name := range ofAll {
		ofAll[name] += max(l.total[name]-l.checked[name], 0)
	}
	ofAll.add(l.checked, 1)
	unused := l.unusedIn(d, slices.Concat(taintFilters, selectorFilters), on, ofAll.names())
	if unused.covers(ofAll) {
		return roomy
	}
	// If minResources covers pods that do not exist yet, those may select other nodes than the members do.
	if !l.total.covers(l.checked) {
		unused = l.unusedIn(d, taintFilters, on, ofAll.names())
	}
	switch {
	case unused.covers(ofAll):
		return roomyElsewhere
	case unused.covers(l.checked):
		return contested
	}
	return cramped
}

// unusedIn adds up the unused amounts of some resources, on the domain's nodes that filters admit some member to.
func (l *laterRoom) unusedIn(d *domain, filters []string, on basis, resources []v1.ResourceName) amounts {
	var admit []func(fwk.NodeInfo) bool
	for _, k := range l.counted() {
		passes := upstream.Passes(l.ctx, k.profile, filters, upstream.NewCycleState(), k.pod)
		admit = append(admit, func(node fwk.NodeInfo) bool { return k.route.Open.Contains(node.Node()) && passes(node) })
	}
	unused := amounts{}
	for node := range l.nodesIn(d) {
		if !slices.ContainsFunc(admit, func(admits func(fwk.NodeInfo) bool) bool { return admits(node) }) {
			continue
		}
		for _, name := range resources {
			amount := unusedOn(node, name)
			for _, lower := range l.evictable(node, on) {
				amount += usedBy(lower, name)
			}
			unused[name] += max(amount, 0)
		}
	}
	return unused
}
