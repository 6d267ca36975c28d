package nominations

import (
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Reservations keep room for the members of gangs. They act as nominations, but exist only in memory, and so cost no API write.
// The zero value is ready for use.
type Reservations struct {
	// count lets the filters skip the lock while there is no reservation.
	count  atomic.Int64
	mu     sync.RWMutex
	nodeOf map[types.UID]string
	byNode map[string][]fwk.PodInfo
}

// Reserve keeps room for a pod on one node. Only pods of higher priority may take it.
func (r *Reservations) Reserve(pod *v1.Pod, node string) {
	info := nomineeInfo(pod)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.drop(pod.UID); r.nodeOf == nil {
		r.nodeOf, r.byNode = map[types.UID]string{}, map[string][]fwk.PodInfo{}
	}
	r.nodeOf[pod.UID], r.byNode[node] = node, append(r.byNode[node], info)
	r.count.Add(1)
}

// Drop ends a pod's reservation, if it has one.
func (r *Reservations) Drop(pod types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(pod)
}

func (r *Reservations) drop(pod types.UID) {
	node, reserved := r.nodeOf[pod]
	if !reserved {
		return
	}
	delete(r.nodeOf, pod)
	if r.byNode[node] = slices.DeleteFunc(r.byNode[node], func(info fwk.PodInfo) bool { return info.GetPod().UID == pod }); len(r.byNode[node]) == 0 {
		delete(r.byNode, node)
	}
	r.count.Add(-1)
}

// addTo adds a node's reservations to its nominees. A pod's reservation replaces its nomination, on whichever node that is.
func (r *Reservations) addTo(nominees []fwk.PodInfo, node string) []fwk.PodInfo {
	if r.count.Load() == 0 {
		return nominees
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return append(slices.DeleteFunc(nominees, func(info fwk.PodInfo) bool { return r.nodeOf[info.GetPod().UID] != "" }), r.byNode[node]...)
}

// nomineeInfo returns the pod without its nominatedNodeName. Preemption clears that field on lower-priority nominees, and must not write to these pods.
func nomineeInfo(pod *v1.Pod) fwk.PodInfo {
	bare := *pod
	bare.Status.NominatedNodeName = ""
	return upstream.NewPodInfo(&bare)
}
