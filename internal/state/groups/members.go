package groups

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// labelIndex indexes one namespace's pods by the value of one label. It exists only while some group uses that
// label, because indexing every label of every pod would cost more memory than the pods.
type labelIndex struct {
	byValue map[string]*podSet
	entries int
}

// podSet is the pods that share one value of the label. It has several entries if profiles disagree on which node label names the zone.
type podSet struct {
	MemberSet
	entries []*entry
}

func (x *labelIndex) podSet(value string) *podSet {
	if x.byValue[value] == nil {
		x.byValue[value] = &podSet{}
	}
	return x.byValue[value]
}

func (x *labelIndex) prune(value string) {
	if f := x.byValue[value]; f != nil && f.empty() && len(f.entries) == 0 {
		delete(x.byValue, value)
	}
}

// index returns the index of the group's label, and builds it from the pod cache on first use.
// The cache may be ahead of podChanged, which is harmless: adding a pod twice changes nothing.
func (s *Store) index(group zones.Group) *labelIndex {
	if s.indexes[group.Namespace] == nil {
		s.indexes[group.Namespace] = map[string]*labelIndex{}
	}
	index := s.indexes[group.Namespace][group.Key]
	if index != nil {
		return index
	}
	index = &labelIndex{byValue: map[string]*podSet{}}
	for _, pod := range s.podsIn(group.Namespace) {
		if value, member := MemberOf(pod, group.Key); member {
			index.podSet(value).Add(pod)
		}
	}
	s.indexes[group.Namespace][group.Key] = index
	return index
}

// podChanged handles a pod event. before is nil for a new pod, after for a deleted one.
func (s *Store) podChanged(before, after *v1.Pod) {
	either := after
	if either == nil {
		either = before
	}
	if either == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, index := range s.indexes[either.Namespace] {
		oldValue, wasMember := MemberOf(before, key)
		newValue, isMember := MemberOf(after, key)
		if isMember {
			f := index.podSet(newValue)
			waited := f.pending[after.UID] != nil
			f.Add(after)
			switch {
			case after.Spec.NodeName != "":
				s.memberLeftQueue(f, after)
			case after.DeletionTimestamp != nil: // Deleted, but kept by a finalizer.
				for _, e := range f.entries {
					e.noteWithdrawal(after.UID)
					s.queue.Add(e.id)
				}
			case !waited:
				f.noteNewcomer(after)
			}
			index.prune(newValue)
		}
		if wasMember && (!isMember || oldValue != newValue || before.UID != after.UID) {
			f := index.podSet(oldValue)
			s.noteDeparture(f, before)
			f.remove(before.UID)
			s.memberLeftQueue(f, before)
			index.prune(oldValue)
		}
	}
}

// nodeChanged updates the groups with members on a node that was added, deleted or relabelled, or whose reachability changed.
func (s *Store) nodeChanged(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.podSets {
		if f.perNode[name].pods > 0 {
			// A copy, because changed may drop the entry from the list.
			for _, e := range slices.Clone(f.entries) {
				s.changed(e)
			}
		}
	}
}

func (s *Store) podSets(yield func(*podSet) bool) {
	for _, byKey := range s.indexes {
		for _, index := range byKey {
			for _, f := range index.byValue {
				if !yield(f) {
					return
				}
			}
		}
	}
}

// memberLeftQueue updates the groups of a pod that is now bound, gone or no member. The pod no longer counts as reserved.
func (s *Store) memberLeftQueue(f *podSet, pod *v1.Pod) {
	// Backwards, because changed may drop the entry from the list.
	for i := len(f.entries) - 1; i >= 0; i-- {
		e := f.entries[i]
		e.reserved.Delete(pod.UID)
		take(&e.fallingBack, pod.UID)
		e.noteWithdrawal(pod.UID)
		s.changed(e)
	}
}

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
		return strings.TrimFunc(value.Text, settings.IsSeparator) != ""
	}
	value, member = pod.Labels[key]
	inherits := groupBy.Level == settings.NotSet && !settings.OfDaemonSet(pod)
	return value, member && !sets(settings.ZoneByOrdinal) && !sets(settings.Spread) && (inherits || groupBy.Text == key)
}
