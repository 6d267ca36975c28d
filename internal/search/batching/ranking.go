package batching

import (
	"cmp"
	"context"
	"hash/maphash"
	"math"
	"slices"
	"time"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// ranking is the scored nodes for one shape of pod.
type ranking struct {
	made     time.Time
	usesLeft int
	nodes    []scoredNode
	// cluster is the summary from when the nodes were scored. seen is the newest node generation that the ranking reflects.
	cluster clusterSummary
	seen    int64
	// workload is nil for pods that are not spread over zones by their scores.
	workload *upstream.Workload
}

type scoredNode struct {
	// info belongs to the snapshot, which updates it in place.
	info fwk.NodeInfo
	// total and raw leave out PodTopologySpread's score, which changes with every pod that is placed.
	total int64
	raw   []fwk.PluginScore
	picks int
	// crowding is the node's upstream.MatchingPods. It is 0 unless the pods are spread over hosts only.
	crowding int
}

func isSpread(score fwk.PluginScore) bool { return score.Name == names.PodTopologySpread }

func newRanking(nodes []fwk.NodeInfo, scores []fwk.NodePluginScores, now time.Time) *ranking {
	r := &ranking{made: now, usesLeft: (len(nodes) + usedFraction - 1) / usedFraction, nodes: make([]scoredNode, len(nodes))}
	if len(nodes) < smallestSample {
		r.usesLeft = math.MaxInt
	}
	for i, score := range scores {
		r.nodes[i] = scoredNode{info: nodes[i], total: score.TotalScore, raw: score.RawScores}
		if at := slices.IndexFunc(score.Scores, isSpread); at >= 0 {
			r.nodes[i].total -= score.Scores[at].Score
			r.nodes[i].raw = slices.DeleteFunc(slices.Clone(score.RawScores), isSpread)
		}
	}
	return r
}

// best returns the node with the highest score, or nil if all must be scored afresh.
func (r *ranking) best(ctx context.Context, s *Slot) fwk.NodeInfo {
	if !r.update(ctx, s) || len(r.nodes) == 0 {
		return nil
	}
	top := r.top(ctx, s)
	if top < 0 {
		return nil
	}
	chosen := &r.nodes[top]
	// If one node was added and another deleted, the summary is the same, so check that this node still exists.
	if current, _ := s.profile.SnapshotSharedLister().NodeInfos().Get(chosen.info.Node().Name); current != chosen.info {
		return nil
	}
	chosen.picks++
	return chosen.info
}

// top returns the index of the best node, or -1 if the spreading scores cannot be computed.
func (r *ranking) top(ctx context.Context, s *Slot) int {
	if unspread := s.spreadFrom.Empty(); unspread || s.hostsOnly {
		top := r.topBy(func(i int) int64 { return r.nodes[i].total })
		if unspread || r.isLeastCrowded(top) {
			return top
		}
	}
	candidates := make([]fwk.NodeInfo, len(r.nodes))
	for i := range r.nodes {
		candidates[i] = r.nodes[i].info
	}
	spread := s.spreading.Scores(ctx, s.state, s.pod, r.workload, candidates)
	if spread == nil {
		return -1
	}
	return r.topBy(func(i int) int64 { return r.nodes[i].total + spread[i].Score })
}

func (r *ranking) topBy(total func(i int) int64) (top int) {
	for i := range r.nodes {
		if n, best := &r.nodes[i], &r.nodes[top]; cmp.Or(cmp.Compare(total(top), total(i)), cmp.Compare(n.crowding, best.crowding), cmp.Compare(n.picks, best.picks)) < 0 {
			top = i
		}
	}
	return top
}

// isLeastCrowded reports whether no node has fewer of the workload's pods, so that spreading over hosts cannot prefer another.
func (r *ranking) isLeastCrowded(at int) bool {
	return !slices.ContainsFunc(r.nodes, func(n scoredNode) bool { return n.crowding < r.nodes[at].crowding })
}

// update filters and scores again the nodes that have changed. It reports false if the scores of other nodes may have changed too.
//
// Some plugins normalize their scores by the highest and lowest among the nodes that fit.
// So a node can leave or join the ranking only if another node has the same raw scores from those plugins.
func (r *ranking) update(ctx context.Context, s *Slot) bool {
	all := upstream.Nodes(s.profile)
	if s.summarize(all) != r.cluster {
		return false
	}
	var fitting []fwk.NodeInfo
	var left []scoredNode
	since := r.seen
	for _, info := range all {
		generation := info.GetGeneration()
		if generation <= since {
			continue
		}
		r.seen = max(r.seen, generation)
		if s.fits(ctx, info) {
			fitting = append(fitting, info)
		} else if at := r.indexOf(info); at >= 0 {
			left = append(left, r.nodes[at])
			r.nodes = slices.Delete(r.nodes, at, at+1)
		}
	}
	if len(fitting) > 0 && !r.score(ctx, s, fitting) {
		return false
	}
	return !slices.ContainsFunc(left, func(gone scoredNode) bool { return r.peerOf(s.Batcher, gone.raw) < 0 })
}

func (r *ranking) indexOf(info fwk.NodeInfo) int {
	return slices.IndexFunc(r.nodes, func(n scoredNode) bool { return n.info == info })
}

// peerOf returns the index of a node whose scores differ from raw only in plugins that do not normalize, or -1.
func (r *ranking) peerOf(b *Batcher, raw []fwk.PluginScore) int {
	return slices.IndexFunc(r.nodes, func(n scoredNode) bool { return b.arePeers(n.raw, raw) })
}

func (b *Batcher) arePeers(one, other []fwk.PluginScore) bool {
	return slices.EqualFunc(one, other, func(x, y fwk.PluginScore) bool {
		_, absolute := b.absoluteWeights[x.Name]
		return x == y || x.Name == y.Name && absolute
	})
}

// score updates the scores of some nodes, and adds those that are new. It reports false if that needs all nodes to be scored again.
func (r *ranking) score(ctx context.Context, s *Slot, nodes []fwk.NodeInfo) bool {
	// PreScore may write to the real cycle state: a full search runs it again, and overwrites that.
	pod := upstream.WithoutSpreadScore(s.pod)
	if !s.profile.RunPreScorePlugins(ctx, s.state, pod, nodes).IsSuccess() {
		return false
	}
	for _, info := range nodes {
		raw, status := s.profile.RunRawScorePlugins(ctx, s.state, pod, info)
		if !status.IsSuccess() {
			return false
		}
		at := r.indexOf(info)
		if at < 0 {
			peer := r.peerOf(s.Batcher, raw)
			if peer < 0 {
				return false
			}
			at, r.nodes = len(r.nodes), append(r.nodes, scoredNode{info: info, total: r.nodes[peer].total, raw: r.nodes[peer].raw})
		} else if !s.arePeers(r.nodes[at].raw, raw) {
			return false
		}
		n := &r.nodes[at]
		for i, now := range raw {
			n.total += s.absoluteWeights[now.Name] * (now.Score - n.raw[i].Score)
		}
		n.raw, n.crowding = raw, s.crowding(info)
	}
	return true
}

// clusterSummary covers what can change a node's score while the node itself stays the same. A ranking is dropped when it changes.
type clusterSummary struct {
	// nodes is their number. ImageLocality's score depends on it, and nothing else shows that a node was deleted.
	nodes int
	// withAffinity is a hash of the pods that have affinity terms, which favour or rule out other nodes.
	withAffinity uint64
}

func (b *Batcher) summarize(all []fwk.NodeInfo) clusterSummary {
	o := clusterSummary{nodes: len(all)}
	affinityNodes, _ := b.profile.SnapshotSharedLister().NodeInfos().HavePodsWithAffinityList() // A snapshot has no errors.
	for _, node := range affinityNodes {
		for _, pod := range node.GetPodsWithAffinity() {
			o.withAffinity += maphash.String(b.seed, string(pod.GetPod().UID))
		}
	}
	return o
}

// newestGeneration returns the highest generation. All nodes draw theirs from one counter, so any node that changes later gets a higher one.
func newestGeneration(all []fwk.NodeInfo) (newest int64) {
	for _, info := range all {
		newest = max(newest, info.GetGeneration())
	}
	return newest
}
