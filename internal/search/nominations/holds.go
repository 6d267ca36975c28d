package nominations

import (
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Holds are reservations of room for the members of a gang's plan. They act as nominations, but exist only in memory, and so cost no API write.
// The zero value is ready for use.
type Holds struct {
	// count lets the filters skip the lock while there is no reservation.
	count  atomic.Int64
	mu     sync.RWMutex
	nodeOf map[types.UID]string
	byNode map[string][]fwk.PodInfo
}

// Hold reserves room for a pod on one node. Only pods of higher priority may take it.
func (h *Holds) Hold(pod *v1.Pod, node string) {
	info := nomineeInfo(pod)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drop(pod.UID); h.nodeOf == nil {
		h.nodeOf, h.byNode = map[types.UID]string{}, map[string][]fwk.PodInfo{}
	}
	h.nodeOf[pod.UID], h.byNode[node] = node, append(h.byNode[node], info)
	h.count.Add(1)
}

// Drop ends a pod's reservation, if it has one.
func (h *Holds) Drop(pod types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.drop(pod)
}

func (h *Holds) drop(pod types.UID) {
	node, reserved := h.nodeOf[pod]
	if !reserved {
		return
	}
	delete(h.nodeOf, pod)
	if h.byNode[node] = slices.DeleteFunc(h.byNode[node], func(info fwk.PodInfo) bool { return info.GetPod().UID == pod }); len(h.byNode[node]) == 0 {
		delete(h.byNode, node)
	}
	h.count.Add(-1)
}

// addTo adds a node's reservations to its nominees. A pod's reservation replaces its nomination, on whichever node that is.
func (h *Holds) addTo(nominees []fwk.PodInfo, node string) []fwk.PodInfo {
	if h.count.Load() == 0 {
		return nominees
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	return append(slices.DeleteFunc(nominees, func(info fwk.PodInfo) bool { return h.nodeOf[info.GetPod().UID] != "" }), h.byNode[node]...)
}

// nomineeInfo returns the pod without its nominatedNodeName. Preemption clears that field on lower-priority nominees, and must not write to these pods.
func nomineeInfo(pod *v1.Pod) *framework.PodInfo {
	bare := *pod
	bare.Status.NominatedNodeName = ""
	info, _ := framework.NewPodInfo(&bare) // With affinity that does not parse, its requests still count.
	info.CalculateResource()               // This caches its result. Do it now, since filters run concurrently.
	return info
}
