package upstream

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// Nodes returns the nodes of the snapshot. It updates each NodeInfo in place, and gives it a
// new generation with each change of the node or its pods. All nodes draw theirs from one counter.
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

// Loan is a scheduler's snapshot, lent out to be changed. Its plugins and its algorithm hold
// a pointer to that snapshot, so it is the content that is exchanged. No cycle may run meanwhile.
type Loan struct {
	*cache.Snapshot
	original cache.Snapshot
}

// Borrow leaves a copy of the nodes in the snapshot, which takes AddPod and RemovePod until Return.
func Borrow(snapshot *cache.Snapshot) (*Loan, error) {
	loan := &Loan{Snapshot: snapshot, original: *snapshot}
	return loan, snapshot.StartMutations()
}

// RemoveNodes drops nodes with their pods. The snapshot cannot do that, so it is built anew.
func (l *Loan) RemoveNodes(names ...string) error {
	removed := sets.New(names...)
	var nodes []*v1.Node
	var pods []*v1.Pod
	all, err := l.List()
	if err != nil {
		return err
	}
	for _, info := range all {
		if !removed.Has(info.Node().Name) {
			nodes = append(nodes, info.Node())
			for _, pod := range info.GetPods() {
				pods = append(pods, pod.GetPod())
			}
		}
	}
	*l.Snapshot = *cache.NewSnapshot(pods, nodes)
	return l.StartMutations()
}

// Return undoes every change.
func (l *Loan) Return() { *l.Snapshot = l.original }
