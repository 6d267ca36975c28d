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

// A workload is probed ten times within return-after, within these bounds, if pods or nodes have changed.
// Volumes and devices change without the tracker noticing, so it is also probed every idleProbeGap.
const (
	shortestProbeGap, longestProbeGap = time.Second, 30 * time.Second
	idleProbeGap                      = time.Minute
)

// workload is the loop's state for a workload that has a pod away, an eviction to remember, or a group whose home may move.
type workload struct {
	key workloads.Key
	evictionState
	// unsaved is set while the Lease is behind the evictionState.
	unsaved bool

	status *status
	// movable, atHome, ready and returnAfter are derived from status.
	movable     []int
	atHome      map[string]int
	ready       bool
	returnAfter time.Duration
	// owner has the template. It is read once a pod may be moved.
	owner *owner

	// The clocks of return-after: since when each pod has been away, and each home has had room. A new leader restarts them.
	awaySince map[types.UID]time.Time
	roomSince map[place]time.Time
	// probed is when the workload was last probed, and changes the tracker's count at that time.
	probed  time.Time
	changes uint64
	// settled is set if the last two probes saw the same count. One is not enough: the scheduler's cache can lag behind the tracker.
	settled bool

	// reservation takes the replacement's room in other workloads' simulations, until the replacement is bound.
	reservation *v1.Pod
	// blocked is set if a PodDisruptionBudget refused the last attempt.
	blocked  bool
	lastTurn uint64
}

func newWorkload(key workloads.Key) *workload {
	return &workload{key: key, status: &status{}, awaySince: map[types.UID]time.Time{}, roomSince: map[place]time.Time{}}
}

func (w *workload) setStatus(s *status) {
	w.status, w.movable, w.atHome, w.returnAfter, w.changes = s, s.movable(), s.atHome(), s.returnAfter(), 0
	w.ready = !slices.ContainsFunc(s.members, func(m member) bool { return !isReady(m.pod) })
}

// noteAway starts and stops the pods' clocks. It waits while a replacement is on its way, since the missing pod distorts the shares.
func (w *workload) noteAway(now time.Time) {
	if w.phase(now) == moving {
		return
	}
	if len(w.movable) == 0 {
		w.stopClocks()
		w.owner, w.refusals, w.retryAt = nil, 0, time.Time{}
		return
	}
	candidates := w.status.candidates()
	maps.DeleteFunc(w.awaySince, func(pod types.UID, _ time.Time) bool { return !candidates.Has(pod) })
	for pod := range candidates {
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

func (w *workload) isEligible(now time.Time) bool {
	return w.ready && len(w.roomSince) > 0 && slices.ContainsFunc(w.movable, func(i int) bool { return w.hasWaited(w.status.members[i], now) })
}
