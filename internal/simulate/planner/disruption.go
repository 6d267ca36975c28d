package planner

import (
	"cmp"
	"context"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// disruption ranks sets of victims as kube-scheduler does, but also avoids the members of other gangs: evicting one stops many pods.
type disruption struct {
	violations         int
	priority           int32
	members, evictions int
}

func disruptionOf(victims []*v1.Pod, violations int) disruption {
	h := disruption{violations: violations, priority: math.MinInt32, evictions: len(victims)}
	for _, victim := range victims {
		h.priority = max(h.priority, corev1helpers.PodPriority(victim))
		if _, member := podgroups.Of(victim); member {
			h.members++
		}
	}
	return h
}

func (h disruption) compare(other disruption) int {
	return cmp.Or(cmp.Compare(h.violations, other.violations), cmp.Compare(h.priority, other.priority), cmp.Compare(h.members, other.members), cmp.Compare(h.evictions, other.evictions))
}

// budgets are copies of the cluster's PodDisruptionBudgets. A plan's victims are deducted from them as they are chosen.
type budgets []*policyv1.PodDisruptionBudget

func (r *run) budgets() (budgets, error) {
	all, err := r.preempter.Budgets()
	copies := make(budgets, len(all))
	for i, budget := range all {
		copies[i] = new(*budget)
	}
	return copies, err
}

// spend deducts the victims, and returns how many of them violate a budget.
func (b budgets) spend(victims []*v1.Pod) (violations int) {
	for _, victim := range victims {
		violates := false
		for _, budget := range b {
			if _, counted := budget.Status.DisruptedPods[victim.Name]; counted || budget.Namespace != victim.Namespace {
				continue
			}
			// As in kube-scheduler, an empty selector guards nothing against preemption.
			if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && !selector.Empty() && selector.Matches(labels.Set(victim.Labels)) {
				budget.Status.DisruptionsAllowed--
				violates = violates || budget.Status.DisruptionsAllowed < 0
			}
		}
		if violates {
			violations++
		}
	}
	return violations
}

// option is the victims whose eviction would fit one more member on a node.
type option struct {
	node       string
	victims    []*v1.Pod
	disruption disruption
	// index is the option's position in the order of the nodes asked. It breaks ties.
	index int
}

func (o *option) compare(other *option) int {
	return cmp.Or(o.disruption.compare(other.disruption), cmp.Compare(o.index, other.index))
}

// evictor assigns members one by one as preemption would, but only in the simulation, and with the budgets shared between them.
type evictor struct {
	*trial
	inFreeRoom assigner
	left       budgets
	// options are for one kind, the best first. They go stale as the trial goes on, so the best is computed again before it is taken.
	kind    *kind
	options []*option
	// full is set once the kind has found no free room.
	full bool
}

func (t *trial) byEviction() assigner {
	return (&evictor{trial: t, inFreeRoom: t.byTightness(t.leaves)}).assignMember
}

func (e *evictor) assignMember(ctx context.Context, m *member) (assigned bool, err error) {
	if m.kind != e.kind || e.asksAnew(m) {
		e.kind, e.options, e.full = m.kind, nil, false
	}
	if e.full && len(e.placed) > 0 { // The last victims may have left room for more than one.
		assigned, err = e.assignTo(ctx, m, e.placed[len(e.placed)-1].copy.Spec.NodeName)
	} else {
		assigned, err = e.inFreeRoom(ctx, m)
	}
	if assigned || err != nil {
		return assigned, err
	}
	if e.full {
		if assigned, err = e.takeBestOption(ctx, m); assigned || err != nil {
			return assigned, err
		}
		// This member's volumes may reach nodes that the previous member's did not.
		if assigned, err = e.inFreeRoom(ctx, m); assigned || err != nil {
			return assigned, err
		}
	}
	if e.options, err = e.ask(ctx, m, e.tightestFirst(m.kind, e.leaves)); err != nil {
		return false, err
	}
	slices.SortFunc(e.options, (*option).compare)
	e.full = true
	return e.takeBestOption(ctx, m)
}

// asksAnew reports whether the options computed for the previous member may not apply to m.
func (e *evictor) asksAnew(m *member) bool {
	return m.kind.dependent || m.ownClaims && len(e.members) <= smallGang
}

// assignOrEvict puts a member on one of the given nodes, and evicts pods if it has to.
func (e *evictor) assignOrEvict(ctx context.Context, m *member, nodes ...string) (assigned bool, err error) {
	if assigned, err = e.assignTo(ctx, m, nodes...); assigned || err != nil {
		return assigned, err
	}
	if e.options, err = e.ask(ctx, m, nodes); err != nil {
		return false, err
	}
	return e.takeBestOption(ctx, m)
}

func (e *evictor) takeBestOption(ctx context.Context, m *member) (bool, error) {
	for len(e.options) > 0 {
		best := e.options[0]
		fresh, err := e.ask(ctx, m, []string{best.node})
		if err != nil {
			return false, err
		}
		if len(fresh) > 0 && fresh[0].disruption.compare(best.disruption) <= 0 {
			if assigned, err := e.take(ctx, m, fresh[0]); assigned || err != nil {
				return assigned, err
			}
		}
		if e.options = e.options[1:]; len(fresh) > 0 && fresh[0].disruption.compare(best.disruption) > 0 {
			best.disruption = fresh[0].disruption
			at, _ := slices.BinarySearchFunc(e.options, best, (*option).compare)
			e.options = slices.Insert(e.options, at, best)
		}
	}
	return false, nil
}

// take removes an option's victims and assigns the member, if the full search, with its extenders, accepts the node.
func (e *evictor) take(ctx context.Context, m *member, o *option) (bool, error) {
	if err := e.removeAll(ctx, o.victims); err != nil {
		return false, err
	}
	if assigned, err := e.assignTo(ctx, m, o.node); !assigned {
		return false, cmp.Or(err, e.addAll(ctx, o.victims))
	}
	e.victims = append(e.victims, o.victims...)
	e.left.spend(o.victims)
	return true, nil
}

// ask returns an option for each of the named nodes on which evictions help, in the same order.
func (e *evictor) ask(ctx context.Context, m *member, names []string) (options []*option, err error) {
	if e.left == nil {
		if e.left, err = e.budgets(); err != nil {
			return nil, err
		}
	}
	lowered := new(*m.pod)
	lowered.Spec.Priority = &e.priority
	state, err := e.sim.Prefilter(ctx, lowered, e.limits(m, e.domain))
	if state == nil {
		return nil, err
	}
	preempter, _ := upstream.PreempterOf(e.sim.Profile(m.pod.Spec.SchedulerName))
	const nodesAtOnce = 128
	for chunk := range slices.Chunk(names, nodesAtOnce) {
		if err := e.sim.Yield(ctx); err != nil {
			return nil, err
		}
		var nodes []fwk.NodeInfo
		for _, name := range chunk {
			if node, err := e.sim.Node(name); err == nil && len(e.evictable(node, emptied)) > 0 {
				nodes = append(nodes, node)
			}
		}
		found := preempter.Victims(ctx, state, lowered, nodes, e.left)
		for _, name := range chunk {
			if victims := found[name]; victims != nil && !slices.ContainsFunc(victims.Pods, e.overdue) {
				options = append(options, &option{name, victims.Pods, disruptionOf(victims.Pods, int(victims.NumPDBViolations)), len(options)})
			}
		}
		// Options that serve only one member are sampled, as kube-scheduler samples its candidates.
		if e.asksAnew(m) && len(options) >= nodesAtOnce && slices.ContainsFunc(options, func(o *option) bool { return o.disruption.violations == 0 }) {
			break
		}
	}
	return options, nil
}
