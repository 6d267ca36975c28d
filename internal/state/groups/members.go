package groups

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// successorLag is how long a deleted member's volume still keeps its group in the zone, since the pod is likely to be created again.
const successorLag = 30 * time.Second

// MemberOf returns the pod's value of a group's label. Despite the label, a pod is no member if its own settings choose
// its zone in another way. Nor is a DaemonSet's pod, unless it sets group-by itself, since a DaemonSet runs in every zone.
func MemberOf(pod *v1.Pod, key string) (value string, member bool) {
	if pod == nil {
		return "", false
	}
	own := settings.Sources{Pod: pod.Annotations}
	groupBy, _ := own.Get(settings.GroupBy) // The error is for an oversized value, which matches no key anyway.
	sets := func(name settings.Name) bool {
		value, _ := own.Get(name)
		return value.On()
	}
	value, member = pod.Labels[key]
	inherits := groupBy.Level == settings.NotSet && !settings.OfDaemonSet(pod)
	return value, member && !sets(settings.ZoneByOrdinal) && !sets(settings.Spread) && (inherits || groupBy.Text == key)
}

func isMember(pod *v1.Pod, group zones.Group) bool {
	if pod.Namespace != group.Namespace || pod.Labels[group.Key] != group.Value {
		return false
	}
	_, member := MemberOf(pod, group.Key)
	return member
}

func fellBack(pod *v1.Pod) bool { return pod.Annotations[settings.FellBackFrom] != "" }

// memberSet is the pods of one group. The zero value is empty.
type memberSet struct {
	pending, bound map[types.UID]*v1.Pod
	perNode        map[string]nodeCount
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
func take[K comparable, V any](m *map[K]V, key K) V {
	value := (*m)[key]
	if delete(*m, key); len(*m) == 0 {
		*m = nil
	}
	return value
}

// add adds a pod, or its newer version. A pod that has ended or is terminating does not count on its node.
func (m *memberSet) add(pod *v1.Pod) {
	m.remove(pod.UID)
	if podutil.IsPodTerminal(pod) {
		return
	}
	if len(storage.ClaimNames(pod)) > 0 {
		put(&m.withClaims, pod.UID, pod)
	}
	if pod.Spec.NodeName == "" {
		put(&m.pending, pod.UID, pod)
	} else if pod.DeletionTimestamp == nil {
		put(&m.bound, pod.UID, pod)
		m.count(pod, 1)
	}
}

func (m *memberSet) remove(uid types.UID) {
	take(&m.pending, uid)
	take(&m.withClaims, uid)
	if pod := take(&m.bound, uid); pod != nil {
		m.count(pod, -1)
	}
}

func (m *memberSet) count(pod *v1.Pod, change int) {
	here := take(&m.perNode, pod.Spec.NodeName)
	if here.pods += change; fellBack(pod) {
		here.fellBack += change
	}
	if here.pods > 0 {
		put(&m.perNode, pod.Spec.NodeName, here)
	}
}

func (m *memberSet) empty() bool { return len(m.pending)+len(m.bound)+len(m.withClaims) == 0 }

// labelIndex indexes one namespace's pods by the value of one label. It exists only while some entry uses that
// label, because indexing every label of every pod would cost more memory than the pods.
type labelIndex struct {
	byValue map[string]*memberSet
	entries int
}

func (x *labelIndex) members(value string) *memberSet {
	if x.byValue[value] == nil {
		put(&x.byValue, value, &memberSet{})
	}
	return x.byValue[value]
}

func (id ID) withValue(value string) ID {
	id.Value = value
	return id
}

// watchMembers returns a group's members, which podChanged keeps up to date until unwatchMembers. A new index is
// built from the pod cache. That may be ahead of podChanged, which is harmless: adding a pod twice changes nothing.
func (s *Store) watchMembers(id ID) *memberSet {
	indexes := s.indexes[id.Namespace]
	index := indexes[id.withValue("")]
	if index == nil {
		index = &labelIndex{}
		for _, pod := range s.cluster.PodsIn(id.Namespace) {
			if value, member := MemberOf(pod, id.Key); member {
				index.members(value).add(pod)
			}
		}
		put(&indexes, id.withValue(""), index)
		s.indexes[id.Namespace] = indexes
	}
	index.entries++
	return index.members(id.Value)
}

func (s *Store) unwatchMembers(id ID) {
	indexes := s.indexes[id.Namespace]
	index := indexes[id.withValue("")]
	s.prune(index, id)
	if index.entries--; index.entries == 0 {
		if delete(indexes, id.withValue("")); len(indexes) == 0 {
			delete(s.indexes, id.Namespace)
		}
	}
}

func (s *Store) prune(index *labelIndex, id ID) {
	if s.entries[id] == nil && index.members(id.Value).empty() {
		delete(index.byValue, id.Value)
	}
}

func (s *Store) podChanged(before, after *v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, index := range s.indexes[cmp.Or(after, before).Namespace] {
		oldValue, wasMember := MemberOf(before, id.Key)
		newValue, isMember := MemberOf(after, id.Key)
		if isMember {
			s.memberSeen(index, id.withValue(newValue), after)
		}
		if wasMember && (!isMember || oldValue != newValue || before.UID != after.UID) {
			s.memberGone(index, id.withValue(oldValue), before)
		}
	}
}

func (s *Store) memberSeen(index *labelIndex, id ID, pod *v1.Pod) {
	members := index.members(id.Value)
	waited := members.pending[pod.UID] != nil
	members.add(pod)
	switch e := s.entries[id]; {
	case e == nil:
		s.prune(index, id)
	case pod.Spec.NodeName != "":
		s.leftQueue(e, pod)
	case pod.DeletionTimestamp != nil: // Deleted, but kept by a finalizer.
		s.withdraw(e, pod)
	case !waited && e.choiceState != nil:
		put(&e.choiceState.newcomers, pod.UID, pod)
	}
}

func (s *Store) memberGone(index *labelIndex, id ID, pod *v1.Pod) {
	members, e := index.members(id.Value), s.entries[id]
	hadClaims := members.withClaims[pod.UID] != nil
	if members.remove(pod.UID); e == nil {
		s.prune(index, id)
		return
	}
	if zone := e.recordedZone(); hadClaims && s.outages.States(e.labels).Unavailable(zone) && s.outages.Confines(pod, e.labels, zone) {
		e.anchoredUntil = s.clock.Now().Add(successorLag)
	}
	s.leftQueue(e, pod)
}

// leftQueue updates the group of a pod that is now bound, gone or no member. The pod no longer counts as reserved.
func (s *Store) leftQueue(e *entry, pod *v1.Pod) {
	e.reserved.Delete(pod.UID)
	take(&e.fallingBack, pod.UID)
	s.withdraw(e, pod)
	s.changed(e)
}
