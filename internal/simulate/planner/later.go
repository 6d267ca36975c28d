package planner

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/util"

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

// laterRoom checks the part of minResources that goes beyond the planned members. Filters cannot run on pods that do not exist,
// so this is the only check that adds up resources. It can make a gang wait, but never evicts a pod.
type laterRoom struct {
	*run
	// checked has the resources of minResources that exceed what the required members request.
	checked amounts
	// forOthers is set if minResources covers pods that do not exist yet, which may select other nodes than the members do.
	forOthers bool
	// expected is the unused minResources of other gangs, each under the node of one of its members.
	expected map[string]amounts
	known    map[pressureKey]int
	// lacking is set once minResources has ruled out a domain that might have fitted the members.
	lacking bool
}

type pressureKey struct {
	*domain
	basis
}

// newLaterRoom returns nil if the gang has started, or if neither its own minResources nor another gang's matters.
func (r *run) newLaterRoom() *laterRoom {
	if len(r.Bound) > 0 || r.Finished > 0 {
		return nil
	}
	l := &laterRoom{run: r, checked: amounts{}, expected: map[string]amounts{}, known: map[pressureKey]int{}}
	proven := amounts{v1.ResourcePods: int64(r.need)}
	for _, m := range r.members[:min(r.need, len(r.members))] {
		proven.add(m.requests, 1)
	}
	for name, quantity := range r.Spec.MinResources {
		if amount := amountOf(name, quantity); amount > proven[name] && !r.isDevice(name) {
			l.checked[name], l.forOthers = amount, l.forOthers || amount > r.total[name]
		}
	}
	for _, other := range r.Expected {
		rest := amounts{}
		rest.add(other.MinResources, 1)
		for _, pod := range other.Bound {
			rest.add(requestsOf(pod), -1)
		}
		if node := other.Bound[0].Spec.NodeName; l.expected[node] == nil {
			l.expected[node] = rest
		} else {
			l.expected[node].merge(rest)
		}
	}
	if len(l.checked)+len(l.expected) == 0 {
		return nil
	}
	return l
}

// isDevice reports whether DRA may serve a resource, which then shows on no node.
func (r *run) isDevice(name v1.ResourceName) bool {
	if !util.IsDRAExtendedResourceName(name) {
		return false
	}
	return slices.ContainsFunc(r.kinds, func(k *kind) bool {
		return len(k.pod.Spec.ResourceClaims) > 0 || servedByDRA(r.sim.Profile(k.pod.Spec.SchedulerName), name)
	})
}

// The values of pressure: how well a domain serves minResources, the best first.
const (
	roomy = iota
	// roomyElsewhere has enough room only if the nodes that the members do not select are counted.
	roomyElsewhere
	// contested has enough room only if other gangs do not use the rest of their minResources.
	contested
	cramped
)

// pressure rates a domain, and reports false if it lacks the room for minResources.
func (l *laterRoom) pressure(ctx context.Context, d *domain, on basis) (int, bool) {
	if l == nil {
		return roomy, true
	}
	pressure, known := l.known[pressureKey{d, on}]
	if !known {
		pressure = l.judge(ctx, d, on)
		l.known[pressureKey{d, on}] = pressure
	}
	l.lacking = l.lacking || pressure == cramped
	return pressure, pressure != cramped
}

func (l *laterRoom) judge(ctx context.Context, d *domain, on basis) int {
	// beside is this gang's need plus that of the other gangs, for the resources that both want.
	beside := amounts{}
	for _, node := range d.nodes {
		beside.merge(l.expected[node.Name])
	}
	maps.DeleteFunc(beside, func(name v1.ResourceName, amount int64) bool {
		return amount == 0 || l.total[name]+l.checked[name] == 0
	})
	for name := range beside {
		beside[name] += max(l.total[name], l.checked[name])
	}
	if len(beside)+len(l.checked) == 0 {
		return roomy
	}
	verdict := cramped
	for best, filters := range [][]string{roomy: slices.Concat(taintFilters, selectorFilters), roomyElsewhere: taintFilters} {
		if best == roomyElsewhere && !l.forOthers {
			break
		}
		switch unused := l.unusedIn(ctx, d, filters, on, beside); {
		case !unused.covers(l.checked):
		case unused.covers(beside):
			return best
		default:
			verdict = contested
		}
	}
	return verdict
}

// unusedIn adds up the unused amounts of the resources in checked and more, on the domain's nodes that filters admit some member to.
func (l *laterRoom) unusedIn(ctx context.Context, d *domain, filters []string, on basis, more amounts) amounts {
	var admit []func(fwk.NodeInfo) bool
	for _, k := range l.kinds[:min(len(l.kinds), countedKinds)] {
		passes := upstream.Passes(ctx, l.sim.Profile(k.pod.Spec.SchedulerName), filters, framework.NewCycleState(), k.pod)
		admit = append(admit, func(node fwk.NodeInfo) bool { return k.route.Open.Contains(node.Node()) && passes(node) })
	}
	unused := amounts{}
	for _, list := range []amounts{l.checked, more} {
		for name := range list {
			unused[name] = 0
		}
	}
	for _, index := range d.indexes {
		node := l.sim.Nodes()[index]
		if !slices.ContainsFunc(admit, func(admits func(fwk.NodeInfo) bool) bool { return admits(node) }) {
			continue
		}
		for name := range unused {
			amount := unusedOn(node, name)
			for _, lower := range l.evictable(node, on) {
				amount += amountIn(lower.CalculateResource().Resource, name, 1)
			}
			unused[name] = min(unused[name]+max(amount, 0), mostOfAnything-1)
		}
	}
	return unused
}
