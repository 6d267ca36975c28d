package upstream

import (
	"fmt"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// Nodes returns the snapshot's nodes. The snapshot updates each NodeInfo in place, and gives it a new
// generation with each change of the node or its pods. All generations come from one counter.
func Nodes(handle fwk.Handle) []fwk.NodeInfo {
	nodes, _ := handle.SnapshotSharedLister().NodeInfos().List() // A snapshot has no errors.
	return nodes
}

// SnapshotOf returns the snapshot that all profiles of the handle's scheduler read.
func SnapshotOf(handle fwk.Handle) (*cache.Snapshot, error) {
	snapshot, ok := handle.SnapshotSharedLister().(*cache.Snapshot)
	if !ok {
		return nil, fmt.Errorf("the scheduler's snapshot is a %T, which cannot be changed", handle.SnapshotSharedLister())
	}
	return snapshot, nil
}

// CachedNode returns a copy of one node in the scheduler's cache, or nil. kube-scheduler uses GetNode
// only in its tests, but the alternatives change the snapshot or copy the whole cluster.
func CachedNode(sched *scheduler.Scheduler, name string) fwk.NodeInfo {
	node, err := sched.Cache.GetNode(name)
	if err != nil || node.Node() == nil { // The cache keeps a deleted node until its pods have gone.
		return nil
	}
	return node
}
