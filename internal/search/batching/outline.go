package batching

import (
	"hash/maphash"

	fwk "k8s.io/kube-scheduler/framework"
)

// outline sums up what can change one node's score without changing that node.
type outline struct {
	// nodes counts for image locality, and is the only trace of a node that was deleted.
	nodes int
	// withAffinity identifies the pods whose affinity terms favour or rule out other nodes.
	withAffinity uint64
}

func (b *Batcher) outlineOf(all []fwk.NodeInfo) outline {
	o := outline{nodes: len(all)}
	holders, _ := b.profile.SnapshotSharedLister().NodeInfos().HavePodsWithAffinityList() // A snapshot has no errors.
	for _, node := range holders {
		for _, pod := range node.GetPodsWithAffinity() {
			o.withAffinity += maphash.String(b.seed, string(pod.GetPod().UID))
		}
	}
	return o
}

// newestGeneration relies on all nodes drawing theirs from one counter, with each change of the node or its pods.
func newestGeneration(all []fwk.NodeInfo) (newest int64) {
	for _, info := range all {
		newest = max(newest, info.GetGeneration())
	}
	return newest
}
