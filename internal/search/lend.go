package search

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nominations"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// snapshotUse lets the scheduling cycles and one simulation at a time take turns with the snapshot.
type snapshotUse struct {
	// token is held during each cycle, and while the snapshot is lent out. lent is held for a whole loan, pauses included.
	token, lent chan struct{}
	// wanted is set while a cycle runs or waits for the token, and begun counts the cycles.
	wanted atomic.Bool
	begun  atomic.Int64

	mu sync.Mutex
	// refused are the pods that have failed since a simulation first paused with volumes or devices in hand. Otherwise it is nil.
	refused []*v1.Pod
}

func (u *snapshotUse) beginCycle() {
	u.wanted.Store(true)
	u.begun.Add(1)
	u.token <- struct{}{}
}

func (u *snapshotUse) endCycle() {
	if u.wanted.Swap(false) {
		<-u.token
	}
}

// letCyclesRun returns when no pod waits for a cycle, or after limit. The caller must not hold the token.
func (u *snapshotUse) letCyclesRun(limit time.Duration) {
	for end, seen := time.Now().Add(limit), u.begun.Load(); u.wanted.Load() || seen != u.begun.Load(); time.Sleep(time.Millisecond) {
		if seen = u.begun.Load(); time.Now().After(end) {
			return
		}
	}
}

func (u *snapshotUse) failed(pod *v1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.refused != nil {
		u.refused = append(u.refused, pod)
	}
}

func (u *snapshotUse) noteRefusals() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.refused == nil {
		u.refused = []*v1.Pod{}
	}
}

func (u *snapshotUse) takeRefusals() (refused []*v1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	refused, u.refused = u.refused, nil
	return refused
}

// Lent is what a simulation works with.
type Lent struct {
	Snapshot *upstream.Loan
	// Searches are by profile. They are the simulation's own, so nothing that they remember of pods outlives it.
	Searches    map[string]*Search
	Nominations *nominations.Foreign

	use *snapshotUse
}

// Lend calls use with the current snapshot, which it may change. No pod is scheduled meanwhile, unless use gives way.
// It waits for the running cycle to end, so a plugin or a hook must not call it.
func (in *Installed) Lend(ctx context.Context, use func(Lent) error) error {
	for _, turn := range []chan struct{}{in.snapshot.lent, in.snapshot.token} {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	searches := map[string]*Search{}
	var handle fwk.Handle
	for name, s := range in.searches {
		handle, searches[name] = s.Profile, &Search{Profile: s.Profile, algorithm: s.algorithm, router: s.router, owners: s.owners, index: s.lentIndex, rankings: s.rankings.Empty(), failures: s.failures.Empty()}
	}
	snapshot, err := in.updateSnapshot(ctx, handle)
	if err != nil {
		return err
	}
	in.preemption.foreign.Align(snapshot)
	loan := upstream.Borrow(snapshot)
	defer loan.Return()
	defer in.preemption.foreign.Ignore(nil)
	// No event tells these pods that the simulation has let go of what they wanted.
	defer func() { requeue.Activate(ctx, in.Queue.ForRetries(), in.snapshot.takeRefusals()) }()
	return use(Lent{loan, searches, in.preemption.foreign, &in.snapshot})
}

// updateSnapshot brings the snapshot up to the scheduler's cache. The caller must hold the token.
func (in *Installed) updateSnapshot(ctx context.Context, handle fwk.Handle) (*cache.Snapshot, error) {
	snapshot, err := upstream.SnapshotOf(handle)
	if err != nil {
		return nil, err
	}
	return snapshot, in.sched.Cache.UpdateSnapshot(klog.FromContext(ctx), snapshot)
}

// LetCyclesRun returns when no pod waits for a cycle, or after limit. It is for the time between two loans.
func (in *Installed) LetCyclesRun(limit time.Duration) { in.snapshot.letCyclesRun(limit) }

// GiveWay lets waiting pods have their cycles for up to limit, and reports whether any did. The simulation then
// goes on with its own copy, which knows nothing of them. holding reports whether it has reserved volumes or devices.
func (l Lent) GiveWay(limit time.Duration, holding func() bool) (bool, error) {
	if !l.use.wanted.Load() {
		return false, nil
	}
	resume, err := l.Snapshot.Suspend()
	if err != nil {
		return false, err
	}
	if holding() {
		l.use.noteRefusals()
	}
	<-l.use.token
	l.use.letCyclesRun(limit)
	l.use.token <- struct{}{}
	resume()
	return true, nil
}
