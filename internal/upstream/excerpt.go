package upstream

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Excerpt is a subset of a snapshot's nodes.
type Excerpt struct {
	// Candidates come with all of their pods. Only they are filtered and scored.
	Candidates []fwk.NodeInfo
	// Background nodes only count towards spreading and affinity. They have only the pods that Shows accepts.
	Background []fwk.NodeInfo
	Shows      func(*v1.Pod) bool
}

// Show replaces the snapshot with an excerpt until restore is called. restore discards the changes made meanwhile.
func (l *Loan) Show(e Excerpt) (restore func(), _ error) {
	infos := slices.Concat(e.Candidates, e.Background)
	nodes := make([]*v1.Node, len(infos))
	for i, info := range infos {
		nodes[i] = info.Node()
	}
	part := cache.NewSnapshot(nil, nodes)
	if err := part.StartMutations(); err != nil {
		return nil, err
	}
	placement := &fwk.Placement{}
	for i, info := range infos {
		isCandidate := i < len(e.Candidates)
		for _, pod := range info.GetPods() {
			// AddPod fills the snapshot's indexes of pods with affinity and of used claims, so a candidate's pods of those kinds need it too.
			if !e.Shows(pod.GetPod()) && (!isCandidate || !slices.Contains(info.GetPodsWithAffinity(), pod)) {
				continue
			}
			if err := part.AddPod(pod, info.Node().Name); err != nil {
				return nil, err
			}
		}
		if isCandidate { // Copying the NodeInfo is far quicker than adding its pods one by one.
			shown, _ := part.Get(info.Node().Name) // NewSnapshot has just added it.
			*shown.(*framework.NodeInfo) = *info.(*framework.NodeInfo).SnapshotConcrete()
			placement.Nodes = append(placement.Nodes, shown)
		}
	}
	if err := part.AssumePlacement(placement); err != nil {
		return nil, err
	}
	whole := *l.Snapshot
	*l.Snapshot = *part
	return func() { *l.Snapshot = whole }, nil
}
