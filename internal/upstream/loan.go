package upstream

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Loan lets a simulation change the scheduler's snapshot, and undoes the changes afterwards. The plugins and the algorithm
// keep a pointer to that snapshot, so its content is swapped. No cycle may run meanwhile.
//
// Copying thousands of nodes costs more than planning a small gang. So pods are first assumed on the scheduler's own
// NodeInfos, as in its cycle for PodGroups. The nodes are copied only for a change that cannot be undone that way.
type Loan struct {
	*cache.Snapshot
	original cache.Snapshot
	// copied is set once the snapshot holds copies of the nodes.
	copied bool
	// Until then, assumed lists the added pods in order, and untouched saves each changed node as it was before.
	assumed   []*framework.PodInfo
	untouched map[*framework.NodeInfo]framework.NodeInfo
}

// Borrow starts a loan. It copies no node.
func Borrow(snapshot *cache.Snapshot) *Loan { return &Loan{Snapshot: snapshot, original: *snapshot} }

// Copy replaces the snapshot's nodes with copies, unless that is done already. NodeInfos that were read before go stale.
func (l *Loan) Copy() error {
	if l.copied {
		return nil
	}
	assumed := l.assumed
	l.Return()
	l.copied = true
	if err := l.StartMutations(); err != nil {
		return err
	}
	for _, pod := range assumed {
		if err := l.Snapshot.AddPod(pod, pod.Pod.Spec.NodeName); err != nil {
			return err
		}
	}
	return nil
}

// AddPod puts a pod on the node that it names.
func (l *Loan) AddPod(added *v1.Pod) error {
	pod, err := framework.NewPodInfo(added)
	if err != nil {
		return err
	}
	node := added.Spec.NodeName
	// A pod with a claim is added only to the copy, since BindingClaim reads the real users of claims from the original.
	if !l.copied && !slices.ContainsFunc(pod.Pod.Spec.Volumes, func(volume v1.Volume) bool { return volume.PersistentVolumeClaim != nil }) {
		l.assumed = append(l.assumed, pod)
		return l.inPlace(node, func() error { return l.AssumePod(pod) })
	}
	if err := l.Copy(); err != nil {
		return err
	}
	return l.Snapshot.AddPod(pod, node)
}

// RemovePod takes a pod off the node that it names.
func (l *Loan) RemovePod(logger klog.Logger, pod *v1.Pod) error {
	node := pod.Spec.NodeName
	if last := len(l.assumed) - 1; last >= 0 && l.assumed[last].Pod.UID == pod.UID {
		l.assumed = l.assumed[:last]
		return l.inPlace(node, func() error { return l.ForgetPod(logger, pod) })
	}
	if err := l.Copy(); err != nil {
		return err
	}
	return l.Snapshot.RemovePod(logger, pod, node)
}

// inPlace changes one of the scheduler's own nodes, so that Return can put it back.
func (l *Loan) inPlace(name string, change func() error) error {
	found, err := l.Get(name)
	if err != nil {
		return err
	}
	node := found.(*framework.NodeInfo)
	if _, saved := l.untouched[node]; !saved {
		if l.untouched == nil {
			l.untouched = map[*framework.NodeInfo]framework.NodeInfo{}
		}
		l.untouched[node] = *node
		*node = *node.SnapshotConcrete()
	}
	err = change()
	// AssumePod and ForgetPod keep the node's generation, but the search needs a new one to notice the change.
	node.Generation = framework.NewNodeInfo().Generation
	return err
}

// Suspend gives the scheduler its snapshot back, and saves the simulation's copy until resume is called.
func (l *Loan) Suspend() (resume func(), _ error) {
	if err := l.Copy(); err != nil {
		return nil, err
	}
	suspended := *l.Snapshot
	l.Return()
	return func() { l.original, *l.Snapshot = *l.Snapshot, suspended }, nil
}

// Return undoes every change.
func (l *Loan) Return() {
	for _, pod := range slices.Backward(l.assumed) {
		_ = l.ForgetPod(klog.Logger{}, pod.Pod) // It fails only for a pod that could not be assumed.
	}
	for node, before := range l.untouched {
		*node = before
	}
	*l.Snapshot, l.assumed, l.untouched = l.original, nil, nil
}
