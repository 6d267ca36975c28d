// Package batching reuses the node scores of one pod, its ranking, for the next pods of the same shape: pods that the plugins filter and score alike.
//
// kube-scheduler's own batching remembers one shape, so it does not help when shapes alternate, as they do under zone-by-ordinal.
// It also leaves out pods with default spreading. A ranking only suggests a node: every filter still runs on that node.
package batching

import (
	"context"
	"hash/maphash"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	// maxAge is the same as kube-scheduler's. It bounds how long a ranking can miss a change outside the snapshot, such as the end of a nomination.
	maxAge = 500 * time.Millisecond
	// In a large cluster a ranking holds only a sample of the nodes. It serves one pod for every usedFraction nodes, and then a new sample is scored.
	usedFraction = 8
	// kube-scheduler samples at least this many nodes, so a shorter ranking holds every node that fits.
	smallestSample = 100
	maxShapes      = 32
)

// Batcher keeps the rankings of one profile. Only the scheduling goroutine may use it. A nil Batcher reuses nothing.
type Batcher struct {
	profile upstream.Profile
	signer  *upstream.Signer
	// spreading is nil unless the profile scores by Kubernetes' own default constraints.
	spreading       *upstream.DefaultSpreading
	defaultSelector func(*v1.Pod) labels.Selector
	clock           clock.PassiveClock
	// absoluteWeights are those of the plugins whose score for one node does not depend on another's.
	absoluteWeights map[string]int64
	rankings        map[string]*ranking
	seed            maphash.Seed
}

// New returns nil if a plugin or extender of the profile has unknown inputs. It must be called before the profile's informers start.
func New(ctx context.Context, profile upstream.Profile, pluginConfig []config.PluginConfig, clock clock.PassiveClock) (*Batcher, error) {
	b := &Batcher{
		profile: profile, signer: upstream.NewSigner(profile, settings.Plugins()), defaultSelector: upstream.DefaultSelectors(profile.SharedInformerFactory()), clock: clock,
		absoluteWeights: upstream.AbsoluteWeights(profile), rankings: map[string]*ranking{}, seed: maphash.MakeSeed(),
	}
	if b.signer == nil {
		return nil, nil
	}
	var err error
	b.spreading, err = upstream.NewDefaultSpreading(ctx, profile, pluginConfig)
	return b, err
}

// Empty returns a Batcher for the same profile that shares no ranking with this one.
func (b *Batcher) Empty() *Batcher {
	if b == nil {
		return nil
	}
	empty := *b
	empty.rankings = map[string]*ranking{}
	return &empty
}

// Slot gives one pod access to the ranking for its shape in one scope. A nil Slot has no ranking, so the pod is scored in full.
type Slot struct {
	*Batcher
	state  fwk.CycleState
	pod    *v1.Pod
	within scope.Scope
	// Shape is equal for two pods only if the same nodes fit them, with the same scores.
	Shape      string
	spreadFrom labels.Selector
	hostsOnly  bool
}

// Slot returns the pod's slot, or nil if it cannot share scores. PreFilter must have run. open is the route's Open scope.
func (b *Batcher) Slot(ctx context.Context, state fwk.CycleState, pod *v1.Pod, open scope.Scope) *Slot {
	if b == nil {
		return nil
	}
	own, fragile := cycle.OwnShape(state)
	spreadFrom := b.defaultSelector(pod)
	if fragile || b.spreading == nil && !spreadFrom.Empty() {
		return nil
	}
	inTree := b.signer.Sign(ctx, pod, spreadFrom)
	if inTree == "" {
		return nil
	}
	return &Slot{Batcher: b, state: state, pod: pod, within: open, spreadFrom: spreadFrom, Shape: inTree + "\n" + own + "\n" + open.Key()}
}

// ScoredAs sets the pod that is scored: either the slot's own, or the copy of it from upstream.OverHostsOnly.
func (s *Slot) ScoredAs(pod *v1.Pod) *Slot {
	if s != nil && pod != s.pod {
		s.pod, s.hostsOnly, s.Shape = pod, true, s.Shape+"\nhosts only"
	}
	return s
}

// In returns the same pod's slot for a part of its open scope.
func (s *Slot) In(part scope.Scope) *Slot {
	if s == nil {
		return nil
	}
	narrower := *s
	narrower.within, narrower.Shape = part, s.Shape+"\n"+part.Key()
	return &narrower
}

// Best returns the node that full scoring would choose, or nil if the ranking is missing or out of date.
func (s *Slot) Best(ctx context.Context) *v1.Node {
	if s == nil {
		return nil
	}
	r := s.rankings[s.Shape]
	if r == nil {
		return nil
	}
	if r.usesLeft > 0 && s.clock.Since(r.made) < maxAge {
		r.usesLeft--
		if best := r.best(ctx, s); best != nil && s.fits(ctx, best) {
			return best.Node()
		}
	}
	delete(s.rankings, s.Shape)
	return nil
}

func (s *Slot) fits(ctx context.Context, node fwk.NodeInfo) bool {
	return s.within.Contains(node.Node()) && s.profile.RunFilterPluginsWithNominatedPods(ctx, s.state, s.pod, node).IsSuccess()
}

// Store keeps the outcome of full scoring.
func (s *Slot) Store(nodes []fwk.NodeInfo, scores []fwk.NodePluginScores) {
	if s == nil {
		return
	}
	if len(s.rankings) >= maxShapes {
		clear(s.rankings)
	}
	all, fresh := upstream.Nodes(s.profile), newRanking(nodes, scores, s.clock.Now())
	fresh.cluster, fresh.seen = s.summarize(all), newestGeneration(all)
	for i := range fresh.nodes {
		fresh.nodes[i].crowding = s.crowding(fresh.nodes[i].info)
	}
	if !s.spreadFrom.Empty() && !s.hostsOnly {
		fresh.workload = upstream.NewWorkload(s.spreadFrom)
	}
	s.rankings[s.Shape] = fresh
}

func (s *Slot) crowding(node fwk.NodeInfo) int {
	if !s.hostsOnly {
		return 0
	}
	return upstream.MatchingPods(node, s.pod.Namespace, s.spreadFrom)
}
