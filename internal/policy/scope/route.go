package scope

import (
	"iter"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Route is the scopes in which one pod looks for a node, in order.
type Route struct {
	// Preferred are values of Label that are searched one at a time, before Open.
	Label     Label
	Preferred []string
	// Parts are searched one at a time within each of those, before it is searched as a whole.
	Parts []Scope
	// Open is every node that the pod may use, or preempt on. It preempts within Home if it can.
	Open, Home Scope
	// First, unless it is every node, is the part of Open within which Preferred and Parts are searched. It is then searched as a whole.
	First Scope
	// Domains is nil if a hard topology spread counts every node.
	Domains *Domains
	// Relaxed, unless it is nil, is tried when no node of Open fits, and before the pod preempts.
	Relaxed *Relaxed
	// HoldsOut is set if Open is only the pod's home.
	HoldsOut bool
	// Spreads is set if the route itself keeps the pod's workload even over zones.
	Spreads bool
	// Together matters only for a gang's member.
	Together Together
}

// Relaxed is a wider Open, with what a hard topology spread counts there.
type Relaxed struct {
	Open    Scope
	Domains *Domains
}

// Within narrows the nodes that the pod may use. Those that its hard spread counts stay as they are.
func (r Route) Within(matches []Match) Route {
	if len(matches) > 0 {
		r.Relaxed = nil
	}
	if r.Open = r.Open.Within(matches); !r.First.Everywhere() {
		r.First = r.First.Within(matches)
	}
	return r
}

// Passing is the reason of a scope that is only tried on the way to Open. No user sees it.
const Passing = "node(s) are not the preferred ones"

// Before yields the scopes that come before Open. It skips a preferred
// value that existing lacks, so the work for a long list is bounded by the cluster.
func (r Route) Before(existing sets.Set[string]) iter.Seq[Scope] {
	return func(yield func(Scope) bool) {
		parts := func(whole Scope) bool {
			for _, part := range r.Parts {
				if !yield(whole.narrowedTo(part)) {
					return false
				}
			}
			return true
		}
		base := r.Open
		if !r.First.Everywhere() {
			base = r.First
		}
		for _, value := range r.Preferred {
			if !existing.Has(value) || r.Label.String() == base.first.label.String() && !base.Admits(value) {
				continue
			}
			if whole := base.narrowedTo(Of(r.Label, NewSet(value), Passing)); !parts(whole) || !yield(whole) {
				return
			}
		}
		if parts(base) && !r.First.Everywhere() {
			yield(base)
		}
	}
}
