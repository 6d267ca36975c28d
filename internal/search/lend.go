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

// snapshotLock lets the scheduling cycles and one simulation at a time take turns with the snapshot.
type snapshotLock struct {
	// Both are semaphores. token is held by the cycle or simulation that uses the snapshot now. lent is held for a whole simulation, pauses included.
	token, lent chan struct{}
	// wanted is set while a cycle runs or waits for the token, and begun counts the cycles.
	wanted atomic.Bool
	begun  atomic.Int64

	mu sync.Mutex
	// refused collects the pods that fail after a simulation has paused with volumes or devices reserved. Until such a pause it is nil.
	refused []*v1.Pod
}

func (u *snapshotLock) beginCycle() {
	u.wanted.Store(true)
	u.begun.Add(1)
	u.token <- struct{}{}
}

func (u *snapshotLock) endCycle() {
	if u.wanted.Swap(false) {
		<-u.token
	}
}

// letCyclesRun returns when no pod waits for a cycle, or after limit. The caller must not hold the token.
func (u *snapshotLock) letCyclesRun(limit time.Duration) {
	for end, seen := time.Now().Add(limit), u.begun.Load(); u.wanted.Load() || seen != u.begun.Load(); time.Sleep(time.Millisecond) {
		if seen = u.begun.Load(); time.Now().After(end) {
			return
		}
	}
}

func (u *snapshotLock) failed(pod *v1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.refused != nil {
		u.refused = append(u.refused, pod)
	}
}

func (u *snapshotLock) noteRefusals() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.refused == nil {
		u.refused = []*v1.Pod{}
	}
}

func (u *snapshotLock) takeRefusals() (refused []*v1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	refused, u.refused = u.refused, nil
	return refused
}

// Lent is what a simulation works with.
type Lent struct {
	Snapshot *upstream.Loan
	// Searches are by profile name. They are copies, so the rankings and failures that they cache end with the simulation.
	Searches    map[string]*Search
	Nominations *nominations.Foreign

	use *snapshotLock
}

// Lend calls use with the current snapshot, and undoes its changes afterwards. No pod is scheduled meanwhile, unless use calls Yield.
// Lend waits for the running cycle to end, so a plugin or a hook must not call it.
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
	// No cluster event tells these pods that the simulation has released the volumes or devices that they may have needed.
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

// LetCyclesRun returns when no pod waits for a cycle, or after limit. Call it between two calls of Lend.
func (in *Installed) LetCyclesRun(limit time.Duration) { in.snapshot.letCyclesRun(limit) }

// Yield lets waiting pods have their cycles for up to limit, and reports whether any did. The simulation then goes on with
// its own copy of the snapshot, which lacks those pods. holding reports whether the simulation has reserved volumes or devices.
func (l Lent) Yield(limit time.Duration, holding func() bool) (bool, error) {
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
