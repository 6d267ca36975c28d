package batching

import (
	"hash/maphash"

	fwk "k8s.io/kube-scheduler/framework"
)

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
