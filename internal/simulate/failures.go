package simulate

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	// If more pods than this were removed since a failure, all nodes are searched again.
	maxFreed = 250
	// maxFailures bounds the memory, since each failure holds a status for every node.
	maxFailures = 128
)

// knownFailure records that local filters refused a shape of pod on every node. Each refusal stays true until a pod leaves that node.
type knownFailure struct {
	refusal *search.Refusal
	// freed is how much of Bulk.freed has been checked. Only the nodes after that can have gained room.
	freed int
	// noVictims is set if no node on which an eviction could help had a pod of lower priority.
	noVictims bool
}

func refusedLocally(refusal *search.Refusal, nodes int) bool {
	plugins := refusal.Diagnosis.UnschedulablePlugins
	return refusal.Diagnosis.NodeToStatus.Len() == nodes && sets.New(upstream.LocalFilters()...).IsSuperset(plugins)
}

// placeAnywhere searches all nodes except those known to refuse the pod. It also returns the pod's knownFailure, if it has one.
func (b *Bulk) placeAnywhere(ctx context.Context, r Request, part *excerpt) (Outcome, *knownFailure, error) {
	var shape string
	if part != nil {
		if shape = upstream.NewFilterShaper(b.sim.Profile(r.Profile)).Shape(ctx, r.Pod); shape != "" {
			shape += r.Profile
		}
	}
	if failure := b.failures[shape]; failure != nil && len(b.freed)-failure.freed <= maxFreed {
		freed := sets.New(b.freed[failure.freed:]...).UnsortedList()
		if len(freed) == 0 {
			return Outcome{Refusal: failure.refusal}, failure, nil
		}
		outcome, err := b.placeWithin(ctx, r, part.around(freed))
		if err != nil || outcome.Placed != nil {
			return outcome, nil, err
		}
		if !slices.ContainsFunc(freed, func(node fwk.NodeInfo) bool {
			return !slices.Contains(upstream.LocalFilters(), outcome.Refusal.Diagnosis.NodeToStatus.Get(node.Node().Name).Plugin())
		}) {
			failure.freed, failure.noVictims = len(b.freed), false
			return Outcome{Refusal: failure.refusal}, failure, nil
		}
	}
	// In a nearly full cluster, trying the emptiest nodes finds the last room far sooner than a full search.
	if part != nil {
		if outcome, err := b.placeWithin(ctx, r, part.aroundEmptiest()); err != nil || outcome.Placed != nil {
			return outcome, nil, err
		}
	}
	outcome, err := b.placeWithin(ctx, r, nil)
	if err != nil || outcome.Placed != nil || shape == "" || !refusedLocally(outcome.Refusal, len(b.sim.Nodes())) {
		return outcome, nil, err
	}
	if len(b.failures) == maxFailures {
		clear(b.failures)
	}
	b.failures[shape] = &knownFailure{refusal: outcome.Refusal, freed: len(b.freed)}
	return outcome, b.failures[shape], nil
}
