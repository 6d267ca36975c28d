package rebalance

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// A home's room is looked at ten times within return-after, but within these bounds, and only if the cluster has changed.
// Volumes and devices come and go without that, so even then it is looked at now and then.
const (
	shortestProbeGap, longestProbeGap = time.Second, 30 * time.Second
	idleProbeGap                      = time.Minute
)

// workload is one that has a pod away, a journey, or a group whose home may move.
type workload struct {
	key workloads.Key
	journey
	// unsaved is set while the journey's record is behind.
	unsaved bool

	survey *survey
	// movable, atHome, ready and returnAfter are the survey's.
	movable     []int
	atHome      map[string]int
	ready       bool
	returnAfter time.Duration
	// owner has the template. It is read once a pod may be moved.
	owner *owner

	// The clocks. They are not stored: a new leader has seen nothing.
	awaySince map[types.UID]time.Time
	roomSince map[place]time.Time
	// probed is when room was last looked for, and changes the roster's count at that time.
	probed  time.Time
	changes uint64
	// settled is set if the look before it had the same count. The scheduler's cache can hear of a change after the roster.
	settled bool

	// promise stands in for the trip's replacement in other workloads' proofs, until that has a node.
	promise *v1.Pod
	// blocked is set if the last attempt met a budget.
	blocked  bool
	lastTurn uint64
}

func newWorkload(key workloads.Key) *workload {
	return &workload{key: key, survey: &survey{}, awaySince: map[types.UID]time.Time{}, roomSince: map[place]time.Time{}}
}

func (w *workload) adopt(s *survey) {
	w.survey, w.movable, w.atHome, w.returnAfter, w.changes = s, s.movable(), s.atHome(), s.returnAfter(), 0
	w.ready = !slices.ContainsFunc(s.members, func(m member) bool { return !isReady(m.pod) })
}

// noteAway starts and stops the pods' clocks. With a pod missing, the others' shares are not what they will be, so it waits for a trip to end.
func (w *workload) noteAway(now time.Time) {
	if w.phase(now) == moving {
		return
	}
	if len(w.movable) == 0 {
		w.stopClocks()
		w.owner, w.refusals, w.retryAt = nil, 0, time.Time{}
		return
	}
	suspects := w.survey.suspects()
	maps.DeleteFunc(w.awaySince, func(pod types.UID, _ time.Time) bool { return !suspects.Has(pod) })
	for pod := range suspects {
		if _, known := w.awaySince[pod]; !known {
			w.awaySince[pod] = now
		}
	}
}

func (w *workload) noteRoom(now time.Time, room sets.Set[place], changes uint64) {
	w.probed, w.settled, w.changes = now, w.changes == changes, changes
	maps.DeleteFunc(w.roomSince, func(home place, _ time.Time) bool { return !room.Has(home) })
	for home := range room {
		if _, known := w.roomSince[home]; !known {
			w.roomSince[home] = now
		}
	}
}

func (w *workload) stopClocks() {
	clear(w.awaySince)
	clear(w.roomSince)
	w.probed = time.Time{}
}

func (w *workload) needsProbe(now time.Time, changes uint64) bool {
	gap := now.Sub(w.probed)
	return gap >= idleProbeGap || (w.changes != changes || !w.settled) && gap >= min(max(w.returnAfter/10, shortestProbeGap), longestProbeGap)
}

// hasWaited reports whether a pod has been away for its return-after, while some home has had room for as long.
func (w *workload) hasWaited(m member, now time.Time) bool {
	since, away := w.awaySince[m.pod.UID]
	if !away || now.Sub(since) < m.rules.ReturnAfter || !w.mayEvict(now, m.pod.UID) {
		return false
	}
	for home, since := range w.roomSince {
		if (home.zone == "" || home.zone == m.home) && now.Sub(since) >= m.rules.ReturnAfter {
			return true
		}
	}
	return false
}

func (w *workload) isRipe(now time.Time) bool {
	return w.ready && len(w.roomSince) > 0 && slices.ContainsFunc(w.movable, func(i int) bool { return w.hasWaited(w.survey.members[i], now) })
}
