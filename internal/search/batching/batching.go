// Package batching reuses the node scores of one pod for the next pods of the same shape.
//
// kube-scheduler's own batching keeps one shape, so pods that take turns, as
// replicas by ordinal do, never gain from it, and it leaves out pods with default
// spreading. A ranking only suggests a node: every filter still runs on it.
package batching

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/owners"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

const (
	// maxAge is upstream's. It bounds how long a change outside the snapshot, such as a nomination's end, goes unnoticed.
	maxAge = 500 * time.Millisecond
	// A large cluster is only sampled. Once the best part of a sample has been handed out, another is taken.
	usedFraction = 8
	// A search stops no sooner than at this many nodes, so a shorter ranking holds all that fit.
	smallestSample = 100
	maxShapes      = 32
)

// Batcher serves one profile. Only the scheduling goroutine may use it.
type Batcher struct {
	profile  framework.Framework
	signer   *Signer
	spreader *spreader
	owners   *owners.Selectors
	clock    clock.PassiveClock
	// absoluteWeights are those of the plugins that do not normalize, so that one node's score does not depend on another's.
	absoluteWeights map[string]int64
	rankings        map[string]*ranking
	seed            maphash.Seed
}

// New returns nil for a profile whose pods cannot be signed. It must be called before the profile's informers start.
func New(ctx context.Context, profile framework.Framework, pluginConfig []config.PluginConfig, clock clock.PassiveClock) (*Batcher, error) {
	b := &Batcher{
		profile: profile, signer: NewSigner(profile), owners: owners.New(profile.SharedInformerFactory()), clock: clock,
		absoluteWeights: map[string]int64{}, rankings: map[string]*ranking{}, seed: maphash.MakeSeed(),
	}
	if b.signer == nil {
		return nil, nil
	}
	for _, plugin := range profile.ListPlugins().Score.Enabled {
		if slices.Contains([]string{names.NodeResourcesFit, names.NodeResourcesBalancedAllocation, names.ImageLocality}, plugin.Name) {
			b.absoluteWeights[plugin.Name] = int64(plugin.Weight)
		}
	}
	var err error
	b.spreader, err = newSpreader(ctx, profile, pluginConfig)
	return b, err
}

// Search returns the framework to run one search for pod with.
func (b *Batcher) Search(ctx context.Context, state fwk.CycleState, pod *v1.Pod) framework.Framework {
	s, notes := &search{Framework: b.profile, batcher: b, spreadFrom: b.owners.SpreadFrom(pod)}, cycle.NotesOf(state)
	if pod.Status.NominatedNodeName == "" && !notes.Exhaustive && (b.spreader != nil || s.spreadFrom.Empty()) {
		s.shape = string(b.signer.Sign(ctx, pod, notes.ZoneScope, s.spreadFrom))
	}
	if known := b.rankings[s.shape]; known != nil && known.usesLeft > 0 && b.clock.Since(known.made) < maxAge {
		s.ranking = known
	}
	notes.Hinted = s.ranking != nil
	return s
}

// search takes the place of upstream's batching for one search.
type search struct {
	framework.Framework
	batcher    *Batcher
	spreadFrom labels.Selector
	// shape is "" for a pod that cannot be signed.
	shape   string
	ranking *ranking
}

// RunPreFilterPlugins narrows the search to the best node. GetNodeHint would do, but is not called for API servers before 1.35.
func (s *search) RunPreFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string]) {
	result, status, narrowing := s.Framework.RunPreFilterPlugins(ctx, state, pod)
	if s.ranking == nil || !status.IsSuccess() {
		return result, status, narrowing
	}
	s.ranking.usesLeft--
	best := s.ranking.best(ctx, s.batcher, state, pod)
	if best == nil || !result.AllNodes() && !result.NodeNames.Has(best.Node().Name) || !s.RunFilterPluginsWithNominatedPods(ctx, state, pod, best).IsSuccess() {
		delete(s.batcher.rankings, s.shape)
		return result, status, narrowing
	}
	cycle.NotesOf(state).Narrowed = true
	return &fwk.PreFilterResult{NodeNames: sets.New(best.Node().Name)}, status, narrowing
}

func (s *search) RunScorePlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) ([]fwk.NodePluginScores, *fwk.Status) {
	scores, status := s.Framework.RunScorePlugins(ctx, state, pod, nodes)
	if !status.IsSuccess() || s.shape == "" {
		return scores, status
	}
	b := s.batcher
	if len(b.rankings) >= maxShapes {
		clear(b.rankings)
	}
	all, err := s.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	fresh := newRanking(nodes, scores, b.clock.Now())
	fresh.cluster, fresh.seen = b.outlineOf(all), newestGeneration(all)
	if !s.spreadFrom.Empty() {
		fresh.workload = &workload{selector: s.spreadFrom, holders: sets.New[fwk.NodeInfo]()}
	}
	b.rankings[s.shape] = fresh
	return scores, status
}

func (*search) GetNodeHint(context.Context, *v1.Pod, fwk.PodSignature, fwk.CycleState, int64) string {
	return ""
}

func (*search) StoreScheduleResults(context.Context, fwk.PodSignature, string, string, framework.SortedScoredNodes, int64) {
}
