package search

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/search/batching"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/search/failures"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// attempt is the state of one call of Search.Run.
type attempt struct {
	*Search
	state       fwk.CycleState
	pod         *v1.Pod
	nodes       []fwk.NodeInfo
	route       scope.Route
	prefiltered upstream.Prefiltered
	// scored is the pod that the Score plugins are given. See forScoring.
	scored *v1.Pod

	// known is the remembered failures of the pod's shape. It is looked up only when needed, since most pods get their node from a ranking.
	known    *failures.Known
	recalled bool
	// lastRefusers are the plugins that refused the nodes of the relaxed route. Their events must requeue the pod too.
	lastRefusers sets.Set[string]
}

// scopes yields the route's scopes in order, each with whether it is the last.
func (a *attempt) scopes(yield func(scope.Scope, bool) bool) {
	var existing sets.Set[string]
	if len(a.route.Preferred) > 0 {
		existing = a.index.Values(a.nodes, a.route.Label.String(), a.route.Label.Of)
	}
	for before := range a.route.Before(existing) {
		if !yield(before, false) {
			return
		}
	}
	yield(a.route.Open, true)
}

// takesShortcuts reports whether cached results may be used. They may not if PreFilter has named the nodes, for an in-place resize,
// or in the cycles of Kubernetes' own PodGroups, which change the snapshot's nodes without giving them a new generation.
func (a *attempt) takesShortcuts() bool {
	return a.prefiltered.Nodes.AllNodes() && !a.state.IsPodGroupSchedulingCycle() && !cycle.Resizing(a.pod)
}

func (a *attempt) rankingSlot(ctx context.Context) *batching.Slot {
	if !a.takesShortcuts() || a.pod.Status.NominatedNodeName != "" {
		return nil
	}
	return a.rankings.Slot(ctx, a.state, a.pod, a.route.Open).ScoredAs(a.scored)
}

// candidates returns the nodes to filter in one scope, or nil for all nodes. The caller must not change the result.
func (a *attempt) candidates(ctx context.Context, within scope.Scope, last bool) sets.Set[string] {
	if !a.recalled && a.takesShortcuts() {
		a.known, a.recalled = a.failures.Recall(ctx, a.state, a.pod, a.route.Open), true
	}
	untried := a.known.Untried()
	key, admits := within.Key(), within.Contains
	rule, selects := cycle.Selector.Read(a.state)
	if selects = selects && !rule.FitsEveryNode(); selects {
		key, admits = key+"\n"+rule.Key(), func(node *v1.Node) bool { return within.Contains(node) && rule.Admits(node) }
	}
	var indexed sets.Set[string]
	switch {
	case !last: // No filter keeps a pod inside a preferred scope, so the index must.
		indexed = a.index.Matching(a.nodes, key, admits)
	case untried == nil && a.takesShortcuts() && (selects || !within.Everywhere()):
		indexed = a.index.Narrow(a.nodes, key, admits)
	}
	switch {
	case indexed == nil:
		return untried
	case untried == nil:
		return indexed
	}
	maps.DeleteFunc(untried, func(name string, _ sets.Empty) bool { return !indexed.Has(name) })
	return untried
}

// forScoring returns the pod without default spreading over zones, if its route spreads it already. Within one zone
// that score is the same for every node, drowns out the spreading over hosts, and takes longer with each replica.
func (a *attempt) forScoring() *v1.Pod {
	if !a.route.Spreads || a.defaultSelector == nil || len(a.pod.Spec.TopologySpreadConstraints) > 0 {
		return a.pod
	}
	return upstream.OverHostsOnly(a.pod, a.defaultSelector(a.pod))
}

// withNominationIn returns the pod without its nomination if that is outside the scope, since kube-scheduler would try that node first.
func (a *attempt) withNominationIn(within scope.Scope) *v1.Pod {
	if a.pod.Status.NominatedNodeName == "" {
		return a.scored
	}
	if node, err := a.Profile.SnapshotSharedLister().NodeInfos().Get(a.pod.Status.NominatedNodeName); err != nil || within.Contains(node.Node()) {
		return a.scored
	}
	hidden := *a.scored
	hidden.Status.NominatedNodeName = ""
	return &hidden
}

// relax searches the nodes that only the relaxed route allows. If none fits, it returns no node and restores the cycle state.
func (a *attempt) relax(ctx context.Context) (Result, error) {
	wider := a.route.Relaxed
	if wider == nil {
		return Result{}, nil
	}
	among := a.index.Matching(a.nodes, wider.Open.Key()+"\nnot "+a.route.Open.Key(), func(node *v1.Node) bool { return wider.Open.Contains(node) && !a.route.Open.Contains(node) })
	if len(among) == 0 {
		return Result{}, nil
	}
	if err := upstream.RecountSpread(ctx, a.Profile, a.state, a.pod, wider.Domains.Counted.Contains, wider.Domains.CountUnavailable).AsError(); err != nil {
		return Result{}, err
	}
	cycle.Relaxed.Write(a.state, true)
	result, err := a.choose(ctx, upstream.Pass{Among: among}, wider.Open)
	if result.Refusal == nil {
		return result, err
	}
	cycle.Relaxed.Write(a.state, false)
	a.lastRefusers = result.Refusal.Diagnosis.UnschedulablePlugins
	return Result{}, upstream.RecountSpread(ctx, a.Profile, a.state, a.pod, a.route.Domains.Counted.Contains, a.route.Domains.CountUnavailable).AsError()
}

// refusal gives every node a reason. Nodes that the shortcuts skipped are filtered now, or their reason would name no label, zone or resource.
// last is the outcome in the route's Open scope, or nil if no node was left to try there.
func (a *attempt) refusal(ctx context.Context, last *Refusal) (Result, error) {
	if !a.takesShortcuts() {
		return Result{Refusal: last}, nil // No node was skipped.
	}
	known := a.failures.Learn(ctx, a.state, a.pod, a.route.Open, a.known)
	statuses, diagnosis := make(map[string]*fwk.Status, len(a.nodes)), upstream.Diagnosis{UnschedulablePlugins: a.lastRefusers.Clone()}
	take := func(pass *Refusal) {
		pass.Diagnosis.NodeToStatus.ForEachExplicitNode(func(name string, status *fwk.Status) { statuses[name] = status })
		diagnosis.UnschedulablePlugins = diagnosis.UnschedulablePlugins.Union(pass.Diagnosis.UnschedulablePlugins)
		diagnosis.PendingPlugins = diagnosis.PendingPlugins.Union(pass.Diagnosis.PendingPlugins)
	}
	if last != nil {
		take(last)
	}
	leftOut := sets.New[string]()
	for i, node := range a.nodes {
		switch name, remembered := node.Node().Name, known.Refusal(i); {
		case last != nil && statuses[name] != nil:
		case remembered != nil:
			statuses[name] = remembered
			diagnosis.AddPluginStatus(remembered)
		default:
			leftOut.Insert(name)
		}
	}
	if len(leftOut) > 0 {
		result, err := a.choose(ctx, upstream.Pass{Among: leftOut}, a.route.Open)
		if result.Refusal == nil {
			return result, err
		}
		take(result.Refusal)
	}
	return Result{Refusal: &Refusal{FitError: upstream.NewFitError(a.pod, len(a.nodes), statuses, diagnosis), Home: a.route.Home, known: known}}, nil
}
