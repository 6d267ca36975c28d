package groups

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Roster is the pods of one group. The zero value is empty.
type Roster struct {
	pending map[types.UID]*v1.Pod
	bound   map[types.UID]string
	perNode map[string]int
}

// Add enters a pod, or its newer version. It leaves out members that have ended, and
// those bound outside their home zone, which must not draw the group after them.
func (r *Roster) Add(pod *v1.Pod) {
	r.remove(pod.UID)
	switch {
	case pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed:
	case pod.Spec.NodeName == "":
		if r.pending == nil {
			r.pending = map[types.UID]*v1.Pod{}
		}
		r.pending[pod.UID] = pod
	case pod.Annotations[settings.FellBackFrom] == "":
		if r.bound == nil {
			r.bound, r.perNode = map[types.UID]string{}, map[string]int{}
		}
		r.bound[pod.UID] = pod.Spec.NodeName
		r.perNode[pod.Spec.NodeName]++
	}
}

func (r *Roster) remove(uid types.UID) {
	delete(r.pending, uid)
	if node, found := r.bound[uid]; found {
		delete(r.bound, uid)
		if r.perNode[node]--; r.perNode[node] == 0 {
			delete(r.perNode, node)
		}
	}
	// A group is remembered long after its pods, and Go's maps never shrink.
	if len(r.pending) == 0 {
		r.pending = nil
	}
	if len(r.bound) == 0 {
		r.bound, r.perNode = nil, nil
	}
}

func (r *Roster) empty() bool { return len(r.pending) == 0 && len(r.bound) == 0 }

// Zone returns the zone of the bound members, or "" if none has one. Where they
// disagree, recorded wins while any member is there, and else the fullest zone.
func (r *Roster) Zone(recorded string, zoneOfNode func(name string) string) string {
	members := map[string]int{}
	for node, count := range r.perNode {
		zone := zoneOfNode(node)
		if zone == "" {
			continue
		}
		if zone == recorded {
			return zone
		}
		members[zone] += count
	}
	fullest := ""
	for _, zone := range slices.Sorted(maps.Keys(members)) {
		if members[zone] > members[fullest] {
			fullest = zone
		}
	}
	return fullest
}
