package batching

import (
	"cmp"
	"context"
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
	// cluster is as it was when the nodes were scored, and seen is the newest generation of a node looked at since.
	cluster outline
	seen    int64
	// workload is nil for pods that are not spread over zones by their scores.
	workload *upstream.Workload
}

type scoredNode struct {
	// info is the snapshot's, which updates it in place.
	info fwk.NodeInfo
	// total and raw leave out spreading.
	total int64
	raw   []fwk.PluginScore
	picks int
	// crowding is kept only for pods that are spread over hosts alone.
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
	leader := r.leader(ctx, s)
	if leader < 0 {
		return nil
	}
	chosen := &r.nodes[leader]
	// One node that came and one that went leave the outline as it was.
	if current, _ := s.profile.SnapshotSharedLister().NodeInfos().Get(chosen.info.Node().Name); current != chosen.info {
		return nil
	}
	chosen.picks++
	return chosen.info
}

// leader returns the index of the best node, or -1 if the spreading scores cannot be had.
func (r *ranking) leader(ctx context.Context, s *Slot) int {
	if unspread := s.spreadFrom.Empty(); unspread || s.hostsOnly {
		leader := r.leaderBy(func(i int) int64 { return r.nodes[i].total })
		if unspread || r.isLeastCrowded(leader) {
			return leader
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
	return r.leaderBy(func(i int) int64 { return r.nodes[i].total + spread[i].Score })
}

func (r *ranking) leaderBy(total func(i int) int64) (leader int) {
	for i := range r.nodes {
		if n, best := &r.nodes[i], &r.nodes[leader]; cmp.Or(cmp.Compare(total(leader), total(i)), cmp.Compare(n.crowding, best.crowding), cmp.Compare(n.picks, best.picks)) < 0 {
			leader = i
		}
	}
	return leader
}

// isLeastCrowded reports whether spreading over hosts can only add to that node's lead.
func (r *ranking) isLeastCrowded(at int) bool {
	return !slices.ContainsFunc(r.nodes, func(n scoredNode) bool { return n.crowding < r.nodes[at].crowding })
}

// update follows the nodes that have changed, if only by the last pod. It reports
// false where that changes the scores of other nodes too.
//
// Some plugins scale their scores to the highest and lowest among the nodes that fit.
// So a node can leave or join only while another has the same scores from those plugins.
func (r *ranking) update(ctx context.Context, s *Slot) bool {
	all := upstream.Nodes(s.profile)
	if s.outlineOf(all) != r.cluster {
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

// peerOf finds a node whose scores differ from raw only in plugins that do not scale them.
func (r *ranking) peerOf(b *Batcher, raw []fwk.PluginScore) int {
	return slices.IndexFunc(r.nodes, func(n scoredNode) bool { return b.arePeers(n.raw, raw) })
}

func (b *Batcher) arePeers(one, other []fwk.PluginScore) bool {
	return slices.EqualFunc(one, other, func(x, y fwk.PluginScore) bool {
		_, absolute := b.absoluteWeights[x.Name]
		return x == y || x.Name == y.Name && absolute
	})
}

// score scores nodes again, or for the first time. It reports false if a total cannot be told without scoring all.
func (r *ranking) score(ctx context.Context, s *Slot, nodes []fwk.NodeInfo) bool {
	// A full search runs PreScore again, and so replaces what this writes.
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
