// Package rebalance moves pods: home if they are away and have return-after, and out of a zone that is down or being evacuated.
// A Deployment's pod moves replacement first: it is released from its ReplicaSet, and later evicted or taken back. Others are evicted first.
// A move home starts only when a simulation has placed the replacement there. A probe is a simulation that only looks for room.
// A workload backs off after a move that did not help; an eviction that is refused is retried.
//
// One goroutine drives all of it, in passes. While no pod that could be moved is away, a pass sends no request and simulates nothing.
package rebalance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	policyinformers "k8s.io/client-go/informers/policy/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// tick is the time between passes.
	tick = 250 * time.Millisecond
	// passTimeout bounds the requests of one pass.
	passTimeout = 30 * time.Second
)

// Parts are what a Controller works with.
type Parts struct {
	controller.Parts
	Placement *placement.Shared
	// CheckWatches returns an error while some informer's watch has stalled.
	CheckWatches    func() error
	RecordNamespace string
	// Standing is told a workload's status whenever that may have changed. backsOff is set while no pod of it would be moved.
	Standing func(key cluster.Key, status *placement.Status, backsOff bool)
}

// Controller runs the rebalancing loop. Other goroutines only use the tracker, and stop it.
type Controller struct {
	Parts
	pods    coreinformers.PodIndexInformer
	budgets policyinformers.PodDisruptionBudgetIndexInformer
	// send is sendEviction, which a fake client cannot serve.
	send func(context.Context, *policyv1.Eviction) error

	deployments informers.SharedInformerFactory
	// deploymentsHidden is set while the right to list them is missing.
	deploymentsHidden atomic.Bool
	// passing is held during a pass, and guards leading.
	passing sync.Mutex
	leading bool

	tracker   *tracker
	workloads map[cluster.Key]*workload
	// even are the workloads whose shares depend on which nodes there are.
	even sets.Set[cluster.Key]
	// away is what each workload adds to the gauge.
	away    map[cluster.Key]awayPods
	records records
	// loaded is set once the records have been read.
	loaded bool
	// recordsAfter delays requests for the Leases after one has failed. simulateAfter delays the next simulation, and evictAfter the next eviction.
	recordsAfter, simulateAfter, evictAfter time.Time
	// lastOutage is when a pass last saw a zone out of service.
	lastOutage time.Time
	// idleUntil is when the next pass is needed if nothing changes.
	idleUntil time.Time
	// lastTurn has the time of each namespace's latest attempt, so that namespaces take turns.
	lastTurn map[string]time.Time
}

// NewController must be called before the informers are started.
func NewController(parts Parts) *Controller {
	c := &Controller{
		Parts: parts, pods: parts.Informers.Core().V1().Pods().TypedInformer(), budgets: parts.Informers.Policy().V1().PodDisruptionBudgets().TypedInformer(),
		workloads: map[cluster.Key]*workload{}, even: sets.New[cluster.Key](), away: map[cluster.Key]awayPods{}, lastTurn: map[string]time.Time{},
		records: records{leases: parts.Client.CoordinationV1().Leases(parts.RecordNamespace), stored: map[cluster.Key]string{}},
		tracker: &tracker{clock: parts.Clock, state: parts.State, due: map[cluster.Key]time.Time{}, budgets: sets.New[string]()},
	}
	c.deployments, c.send, c.tracker.mayMove, c.Placement.OnDrain = c.deploymentsFactory(), c.sendEviction, c.mayMove, c.stop
	return c
}

// paceEvictions delays the next eviction, so that they are evenly spaced at the lowest rate that a profile names.
func (c *Controller) paceEvictions() {
	var lowest int32
	for _, profile := range c.Config.Profiles {
		if profile.Zones != nil && profile.Zones.EvictionsPerMinute > 0 && (lowest == 0 || profile.Zones.EvictionsPerMinute < lowest) {
			lowest = profile.Zones.EvictionsPerMinute
		}
	}
	c.evictAfter = c.Clock.Now().Add(time.Minute / time.Duration(cmp.Or(lowest, zones.DefaultEvictionsPerMinute)))
}

// Lead starts the loop. Only the leader may call it, once its caches are synced.
func (c *Controller) Lead(ctx context.Context) {
	go func() {
		if err := c.watch(ctx); err == nil {
			wait.UntilWithContext(ctx, c.pass, tick)
		} else if ctx.Err() == nil {
			utilruntime.HandleErrorWithContext(ctx, err, "No pod will come home")
		}
	}()
}

// watch adds the event handlers, and returns when the tracker has every pod. Only the leader calls it, so a standby spends nothing on tracking.
func (c *Controller) watch(ctx context.Context) error {
	startMetrics()
	c.paceEvictions() // The old leader may just have evicted.
	if err := requeue.IndexPods(c.Informers, byWorkload, func(pod *v1.Pod) string { return indexKey(keyOf(pod)) }); err != nil {
		return err
	}
	if slices.ContainsFunc(c.Config.Profiles, func(p config.Profile) bool { return p.Zones != nil && p.Zones.ComingHome != zones.Disabled }) {
		c.watchDeployments(ctx)
	}
	pods, nodes := worker.Observe(c.pods, c.tracker.podChanged), worker.Observe(c.Informers.Core().V1().Nodes().TypedInformer(), c.tracker.nodeChanged)
	if pods == nil || nodes == nil { // The informers have stopped, so the process is ending.
		return context.Canceled
	}
	worker.ObserveChanges(c.budgets, func(before, after *policyv1.PodDisruptionBudget) {
		if before != nil && (after == nil || before.Status.DisruptionsAllowed <= 0 && after.Status.DisruptionsAllowed > 0) {
			c.tracker.budgetAllows(before.Namespace)
		}
	})
	c.Placement.Outages.OnChange(c.tracker.statesChanged)
	c.Placement.Workloads.OnZonesChange(func() { c.tracker.mark(evenSpreads, later) })
	requeue.OnSettingsChange(c.Informers, func(namespace string) { c.tracker.mark(cluster.Key{Namespace: namespace}, soon) })
	cache.WaitFor(ctx, "", pods.HasSyncedChecker(), nodes.HasSyncedChecker())
	c.passing.Lock()
	defer c.passing.Unlock()
	c.leading = true
	return ctx.Err()
}

// pass does what is due.
func (c *Controller) pass(ctx context.Context) {
	c.passing.Lock()
	defer c.passing.Unlock()
	updates, changes := c.tracker.take(c.Clock.Now()), c.tracker.changes.Load()
	if !c.leading || len(updates.due)+len(updates.budgets) == 0 && c.Clock.Now().Before(c.idleUntil) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	if slices.ContainsFunc(c.Config.Profiles, func(p config.Profile) bool {
		return p.Zones != nil && !c.Placement.Outages.States(p.Zones.Labels).AllInService()
	}) {
		c.lastOutage = c.Clock.Now()
	}
	// 1. Who is away, and who is lost?
	c.load(ctx)
	for key := range c.dueWorkloads(updates.due) {
		c.refresh(ctx, key)
	}
	watching := c.CheckWatches() == nil
	if watching {
		c.rescue(ctx)
	}
	// 2. What has become of earlier moves?
	current, now := c.loaded && watching, c.Clock.Now()
	c.idleUntil = now.Add(later)
	settling, waiting, inBackoff := []*workload{}, []*workload{}, 0
	for _, w := range c.workloads {
		if w.status.groupMoved() {
			c.refresh(ctx, w.key)
		}
		if w.blocked && updates.budgets.Has(w.key.Namespace) {
			w.retryAt, w.settleAt = time.Time{}, time.Time{}
		}
		if w.cached = c.State.Workload(w.key); watching && len(w.status.released) > 0 {
			settling = append(settling, w)
		}
	}
	// Even an idle API server may take 100 ms for an eviction, and a failover leaves thousands.
	workqueue.ParallelizeUntil(ctx, parallelPatches, len(settling), func(i int) { c.settle(ctx, settling[i], now) })
	for _, w := range c.workloads {
		if current {
			c.follow(ctx, w)
		} else {
			w.stopClocks()
		}
		switch phase := w.phase(now); {
		case phase == moving || w.replacing(now):
			c.idleUntil = now
		case w.cached != nil && (len(w.status.leaving) > 0 || phase != backingOff && w.status.mayComeHome(w.cached.Replicas)):
			waiting, c.idleUntil = append(waiting, w), now
		default:
			if w.stopClocks(); phase == backingOff {
				inBackoff++
			}
		}
	}
	metrics.WorkloadsInBackoff.WithLabelValues().Set(float64(inBackoff))
	// 3. Start a move, then look for room at home. Moves go first, or probes of thousands of workloads without room would use up the simulation time.
	if current && len(waiting) > 0 && !c.Clock.Now().Before(c.simulateAfter) {
		for _, w := range waiting {
			if len(w.awaySince) == 0 {
				w.noteAway(now)
			}
		}
		c.evictNext(ctx, waiting)
		c.probe(ctx, waiting, changes)
	}
}

// evictNext attempts one move, for the eligible workload whose turn it is, if the rate limit allows.
func (c *Controller) evictNext(ctx context.Context, waiting []*workload) {
	now := c.Clock.Now()
	eligible := slices.DeleteFunc(slices.Clone(waiting), func(w *workload) bool { return now.Before(c.evictAfter) || !w.isEligible(now) })
	if len(eligible) == 0 {
		return
	}
	w := slices.MinFunc(eligible, func(a, b *workload) int {
		return cmp.Or(c.lastTurn[a.key.Namespace].Compare(c.lastTurn[b.key.Namespace]), a.lastTurn.Compare(b.lastTurn), a.cached.Compare(b.cached.Ref))
	})
	c.lastTurn[w.key.Namespace], w.lastTurn = now, now
	if err := c.attempt(ctx, w); err != nil {
		if errors.Is(err, errTerminating) || errors.Is(err, errRollingOut) {
			w.retryNow()
		}
		// This starts no back-off, since the workload is not known to have lost a pod.
		w.retryAt = c.Clock.Now().Add(w.retries.When(w.key))
		klog.FromContext(ctx).V(2).Info("No pod comes home for now", "workload", w.key, "cause", err, "nextAttempt", w.retryAt)
	}
}

// refresh recomputes a workload's status, and starts to follow the workload if there is work to do.
func (c *Controller) refresh(ctx context.Context, key cluster.Key) {
	s := c.status(ctx, key)
	if c.even.Delete(key); s.Sharing != nil && s.Sharing.Zones.Even {
		c.even.Insert(key)
	}
	all, now := c.withPending(ctx, key, s), c.Clock.Now()
	c.countAway(key, all)
	if c.workloads[key] == nil && s.hasWork() {
		c.workloads[key] = newWorkload(key, evictionState{})
	}
	w, backsOff := c.workloads[key], false
	if w != nil {
		if w.status, w.changes = s, 0; len(s.released) > 0 {
			w.unseenUntil = time.Time{}
		}
		w.noteAway(now)
		if backsOff = w.phase(now) == backingOff; backsOff {
			c.tracker.mark(key, w.BackoffUntil.Sub(now))
		}
	}
	c.Standing(key, all, backsOff)
}

// load restores the eviction states that earlier leaders stored. Nothing is evicted until it has succeeded.
func (c *Controller) load(ctx context.Context) {
	now := c.Clock.Now()
	if c.loaded || now.Before(c.recordsAfter) {
		return
	}
	states, err := c.records.load(ctx)
	if c.loaded = err == nil; err != nil {
		c.recordsFailed(ctx, err)
	}
	for key, state := range states {
		w := newWorkload(key, state)
		c.workloads[key] = w
		if c.refresh(ctx, key); state.InFlight == nil {
			continue
		}
		state.InFlight.since, state.InFlight.inherited = now, true
		if len(w.status.Members) > 0 {
			w.reservation = w.status.Members[0].Pod.DeepCopy()
			w.reservation.UID, w.reservation.Spec.NodeName = uuid.NewUUID(), state.InFlight.Node
		}
	}
}

func (c *Controller) recordsFailed(ctx context.Context, err error) {
	if c.recordsAfter = c.Clock.Now().Add(later); !errors.Is(err, context.Canceled) {
		utilruntime.HandleErrorWithContext(ctx, err, "Will retry", "controller", "homecoming")
	}
}
