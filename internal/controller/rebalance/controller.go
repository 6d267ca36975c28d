// Package rebalance evicts pods that are away from home and have return-after, so that their replacements land there.
// A move is an eviction whose replacement a simulation has placed at home. A probe is a simulation that only looks for room.
// A workload backs off after an eviction that did not help; an eviction that is refused is retried.
//
// One goroutine does all of it, in passes. It sleeps while no pod that could be moved is away.
package rebalance

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	policyinformers "k8s.io/client-go/informers/policy/v1"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/owners"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const (
	// tick is the shortest time between passes, and their interval while a pod may be moved.
	tick = 250 * time.Millisecond
	// passTimeout bounds the requests of one pass.
	passTimeout = 30 * time.Second
)

// Parts are what a Controller works with.
type Parts struct {
	Config    *config.Config
	Client    kubernetes.Interface
	Evict     Evicter
	Recorder  events.EventRecorder
	Clock     clock.Clock
	Placement *placement.Shared
	Simulator *simulate.Simulator
	// CheckWatches returns an error while some informer's watch has stalled.
	CheckWatches    func() error
	RecordNamespace string
}

// Controller runs the rebalancing loop. Only the tracker is shared with other goroutines.
type Controller struct {
	Parts
	factory     informers.SharedInformerFactory
	nodes       corelisters.NodeLister
	namespaces  corelisters.NamespaceLister
	replicaSets appslisters.ReplicaSetLister
	owners      *owners.Cache
	budgets     policyinformers.PodDisruptionBudgetIndexInformer
	volumes     storage.Reader

	tracker   *tracker
	workloads map[workloads.Key]*workload
	records   records
	// loaded is set once the records have been read.
	loaded bool
	// recordsAfter delays requests for the Leases after one has failed. simulateAfter delays the next simulation.
	recordsAfter, simulateAfter time.Time
	pace                        pace
	gauges                      gauges
}

// NewController must be called before factory is started.
func NewController(parts Parts, factory informers.SharedInformerFactory) *Controller {
	core, apps := factory.Core().V1(), factory.Apps().V1()
	return &Controller{
		Parts: parts, factory: factory, nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(),
		replicaSets: apps.ReplicaSets().Lister(), owners: owners.New(factory),
		budgets: factory.Policy().V1().PodDisruptionBudgets().TypedInformer(), volumes: storage.NewReader(factory),
		tracker:   newTracker(parts.Clock, func(name string) bool { return parts.Config.ProfileFor(name).Name == name }),
		workloads: map[workloads.Key]*workload{},
		records:   records{leases: parts.Client.CoordinationV1().Leases(parts.RecordNamespace), stored: map[workloads.Key]string{}},
		pace:      pace{interval: time.Minute / time.Duration(evictionsPerMinute(parts.Config)), lastTurn: map[string]uint64{}},
	}
}

func evictionsPerMinute(cfg *config.Config) int32 {
	var named []int32
	for _, profile := range cfg.Profiles {
		if profile.Zones != nil && profile.Zones.EvictionsPerMinute > 0 {
			named = append(named, profile.Zones.EvictionsPerMinute)
		}
	}
	if len(named) == 0 {
		return zones.DefaultEvictionsPerMinute
	}
	return slices.Min(named)
}

// Lead starts the loop. Only the leader may call it, once its caches are synced.
func (c *Controller) Lead(ctx context.Context) {
	go func() {
		if err := c.watch(ctx); err != nil {
			if ctx.Err() == nil {
				utilruntime.HandleErrorWithContext(ctx, err, "No pod will come home")
			}
			return
		}
		for c.sleep(ctx, c.pass(ctx)) {
		}
	}()
}

// watch adds the event handlers, and returns when the tracker has every pod. Only the leader calls it, so a standby spends nothing on tracking.
func (c *Controller) watch(ctx context.Context) error {
	c.gauges.start()
	c.pace.last = c.Clock.Now()
	core := c.factory.Core().V1()
	pods, podsErr := core.Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { c.tracker.podChanged(nil, pod) },
		UpdateFunc: c.tracker.podChanged,
		DeleteFunc: func(pod coreinformers.DeletedPod) { c.tracker.podChanged(pod.OptionalObj, nil) },
	})
	nodes, nodesErr := core.Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    func(node *v1.Node) { c.tracker.nodeChanged(nil, node) },
		UpdateFunc: c.tracker.nodeChanged,
		DeleteFunc: func(node coreinformers.DeletedNode) { c.tracker.nodeChanged(node.OptionalObj, nil) },
	})
	_, budgetsErr := c.budgets.AddTypedEventHandler(policyinformers.PodDisruptionBudgetHandlerFuncs{
		UpdateFunc: func(before, after *policyv1.PodDisruptionBudget) {
			if before.Status.DisruptionsAllowed <= 0 && after.Status.DisruptionsAllowed > 0 {
				c.tracker.budgetAllows(after.Namespace)
			}
		},
		DeleteFunc: func(budget policyinformers.DeletedPodDisruptionBudget) { c.tracker.budgetAllows(budget.GetNamespace()) },
	})
	c.Placement.Outages.OnChange(c.tracker.serviceChanged)
	if err := errors.Join(podsErr, nodesErr, budgetsErr, requeue.OnSettingsChange(c.factory, c.tracker.namespaceChanged)); err != nil {
		return err
	}
	cache.WaitFor(ctx, "", pods.HasSyncedChecker(), nodes.HasSyncedChecker())
	return ctx.Err()
}

// sleep waits for a tick, and then for the tracker's signal or until next, if that is not zero. It returns false once ctx has ended.
func (c *Controller) sleep(ctx context.Context, next time.Time) bool {
	c.Clock.Sleep(tick)
	var due <-chan time.Time
	if !next.IsZero() {
		timer := c.Clock.NewTimer(next.Sub(c.Clock.Now()))
		defer timer.Stop()
		due = timer.C()
	}
	select {
	case <-ctx.Done():
	case <-due:
	case <-c.tracker.notify:
	}
	return ctx.Err() == nil
}

// pass does what is due. It returns when the next pass is needed if nothing changes, or zero for never.
func (c *Controller) pass(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	// 1. Who is away?
	c.load(ctx)
	updates := c.tracker.take(c.Clock.Now())
	for _, key := range updates.due {
		c.refresh(ctx, key)
	}
	// 2. What has become of earlier evictions?
	current, now, next := c.loaded && c.CheckWatches() == nil, c.Clock.Now(), updates.next
	var waiting []*workload
	for _, w := range c.workloads {
		if c.groupMoved(w.status) {
			c.refresh(ctx, w.key)
		}
		if w.blocked && updates.budgets.Has(w.key.Namespace) {
			w.retryAt = time.Time{}
		}
		o := c.cachedOwner(w.key)
		if current {
			c.follow(ctx, w, o)
		} else {
			w.stopClocks()
		}
		switch phase := w.phase(now); {
		case phase == moving:
			next = now
		case phase != backingOff && len(w.movable) > 0 && o != nil && o.replicas > 1 && w.status.profile.Zones.ComingHome != zones.Disabled:
			waiting, next = append(waiting, w), now
		default:
			w.stopClocks()
			next = earliest(next, now.Add(later))
		}
	}
	c.gauges.publish(c.workloads, now)
	if !c.loaded {
		return earliest(next, c.recordsAfter)
	}
	// 3. Evict, then look for room at home. Evictions go first, or probes of thousands of workloads without room would use up the simulation time.
	if current && len(waiting) > 0 && !c.Clock.Now().Before(c.simulateAfter) {
		for _, w := range waiting {
			if len(w.awaySince) == 0 {
				w.noteAway(now)
			}
		}
		c.evictNext(ctx, waiting)
		c.probe(ctx, waiting, updates.changes)
	}
	return next
}

// evictNext attempts one eviction, for the eligible workload whose turn it is, if the rate limit allows.
func (c *Controller) evictNext(ctx context.Context, waiting []*workload) {
	now := c.Clock.Now()
	if !c.pace.allows(now) {
		return
	}
	eligible := slices.DeleteFunc(slices.Clone(waiting), func(w *workload) bool {
		o := c.cachedOwner(w.key)
		return o == nil || !o.available || !w.isEligible(now)
	})
	if len(eligible) == 0 {
		return
	}
	w := slices.MinFunc(eligible, c.pace.compare)
	c.pace.take(w)
	if o := c.cachedOwner(w.key); o != nil {
		if err := c.attempt(ctx, w, o); err != nil {
			if errors.Is(err, errTerminating) || errors.Is(err, errRollingOut) {
				w.refusals = 0
			}
			w.retryLater(c.Clock.Now())
			klog.FromContext(ctx).V(2).Info("No pod comes home for now", "workload", w.key, "cause", err, "nextAttempt", w.retryAt)
		}
	}
}

// refresh recomputes a workload's status, and starts to follow the workload if it has a movable pod or a group.
func (c *Controller) refresh(ctx context.Context, key workloads.Key) {
	s, w := c.status(ctx, key), c.workloads[key]
	c.tracker.setEven(key, s.sharing != nil && s.sharing.Zones.Even)
	c.gauges.set(key, s)
	if w == nil {
		if len(s.movable())+len(s.groups) == 0 {
			return
		}
		w = newWorkload(key)
		c.workloads[key] = w
	}
	w.setStatus(s)
	w.noteAway(c.Clock.Now())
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
		w := newWorkload(key)
		w.evictionState, c.workloads[key] = state, w
		if c.refresh(ctx, key); state.InFlight == nil {
			continue
		}
		state.InFlight.since, state.InFlight.inherited = now, true
		if len(w.status.members) > 0 {
			w.reservation = w.status.members[0].pod.DeepCopy()
			w.reservation.UID, w.reservation.Spec.NodeName = uuid.NewUUID(), state.InFlight.Node
		}
	}
}

func (c *Controller) recordsFailed(ctx context.Context, err error) {
	if c.recordsAfter = c.Clock.Now().Add(later); !errors.Is(err, context.Canceled) {
		utilruntime.HandleErrorWithContext(ctx, err, "Will retry", "controller", "homecoming")
	}
}
