package groups

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// MemberSet is the pods of one group. The zero value is empty.
type MemberSet struct {
	pending  map[types.UID]*v1.Pod
	bound    map[types.UID]string
	perNode  map[string]nodeCount
	fellBack map[types.UID]*v1.Pod
	// withClaims are the members that may have a volume, terminating ones too.
	withClaims map[types.UID]*v1.Pod
}

// nodeCount counts the members on a node, and how many of them fell back from the group's zone.
type nodeCount struct{ pods, fellBack int }

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// take removes and returns a map's entry. It frees an empty map, since a group outlives its pods and Go's maps never shrink.
func take[K comparable, V any](m *map[K]V, key K) (V, bool) {
	value, found := (*m)[key]
	if delete(*m, key); len(*m) == 0 {
		*m = nil
	}
	return value, found
}

// Add adds a pod, or its newer version. A pod that has ended or is terminating does not count on its node.
func (r *MemberSet) Add(pod *v1.Pod) {
	r.remove(pod.UID)
	if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		return
	}
	if slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return volume.PersistentVolumeClaim != nil }) {
		put(&r.withClaims, pod.UID, pod)
	}
	switch node := pod.Spec.NodeName; {
	case node == "":
		put(&r.pending, pod.UID, pod)
	case pod.DeletionTimestamp == nil:
		here := r.perNode[node]
		if here.pods++; pod.Annotations[settings.FellBackFrom] != "" {
			here.fellBack++
			put(&r.fellBack, pod.UID, pod)
		}
		put(&r.bound, pod.UID, node)
		put(&r.perNode, node, here)
	}
}

func (r *MemberSet) remove(uid types.UID) {
	take(&r.pending, uid)
	take(&r.withClaims, uid)
	node, bound := take(&r.bound, uid)
	if !bound {
		return
	}
	here := r.perNode[node]
	if _, didFallBack := take(&r.fellBack, uid); didFallBack {
		here.fellBack--
	}
	if here.pods--; here.pods == 0 {
		take(&r.perNode, node)
	} else {
		r.perNode[node] = here
	}
}

func (r *MemberSet) empty() bool { return len(r.pending)+len(r.bound)+len(r.withClaims) == 0 }
