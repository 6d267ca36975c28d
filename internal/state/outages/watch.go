package outages

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// batchDelay lets nodes that fail together be counted in one pass over the zones.
const batchDelay = 200 * time.Millisecond

// Watch follows nodes, closings and failures. It runs on every replica, so that a new leader knows how long a zone has been unhealthy.
// It may be used from any goroutine.
type Watch struct {
	clock     clock.PassiveClock
	namespace string
	// queue triggers a pass. records triggers the leader's writes of failure Leases.
	queue, records *worker.Queue[struct{}]
	synced         []cache.DoneChecker
	// services is keyed by labels. It is replaced whole, so that a scheduling cycle takes no lock.
	services atomic.Pointer[map[string]zones.Service]

	// passMu serializes passes, so that listeners hear of changes in order. It is taken before mu.
	passMu sync.Mutex
	gauge  gauge

	mu    sync.Mutex
	nodes map[string]*seenNode
	// closings and failures are keyed by the name of their Lease.
	closings  map[string]*Closing
	failures  map[string]*Failure
	trackers  []*zoneTracker
	listeners []func()
}

type seenNode struct {
	node      *v1.Node
	beenReady bool
	// deleted keeps the node for one more pass, so that a node which fails and is deleted at once still counts as failed.
	deleted bool
}

func (n *seenNode) health() health { return healthOf(n.node, n.beenReady) }

// A factory keeps one informer for each Go type, so each kind of Lease needs a type of its own.
type (
	closingLease struct{ coordinationv1.Lease }
	failureLease struct{ coordinationv1.Lease }
)

// NewWatch returns a Watch of the nodes, and of the Leases in namespace. It must be called before factory is started.
func NewWatch(ctx context.Context, factory informers.SharedInformerFactory, namespace string, clock clock.PassiveClock) (*Watch, error) {
	w := &Watch{
		clock: clock, namespace: namespace, queue: worker.NewQueue[struct{}](ctx, "zone_outages"), records: worker.NewQueue[struct{}](ctx, "zone_failures"),
		nodes: map[string]*seenNode{}, closings: map[string]*Closing{}, failures: map[string]*Failure{},
	}
	w.services.Store(&map[string]zones.Service{})
	nodes, nodesErr := factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc:    w.nodeSeen,
		UpdateFunc: func(_, node *v1.Node) { w.nodeSeen(node) },
		DeleteFunc: func(node coreinformers.DeletedNode) { w.nodeGone(node.GetName()) },
	})
	closings, closingsErr := w.followLeases(ctx, factory, &closingLease{}, ClosedLabel, w.closingChanged)
	failures, failuresErr := w.followLeases(ctx, factory, &failureLease{}, FailedLabel, w.failureChanged)
	if err := errors.Join(nodesErr, closingsErr, failuresErr); err != nil {
		return nil, err
	}
	w.synced = []cache.DoneChecker{nodes.HasSyncedChecker(), closings.HasSyncedChecker(), failures.HasSyncedChecker()}
	w.queue.Start(ctx, 1, func() {}, func(ctx context.Context, _ struct{}) error {
		w.AwaitSync(ctx)
		return nil
	})
	return w, nil
}

// followLeases calls changed under mu for each Lease with a label, and with nil for one that is gone.
func (w *Watch) followLeases(ctx context.Context, factory informers.SharedInformerFactory, kind runtime.Object, label string,
	changed func(name string, lease *coordinationv1.Lease) error,
) (cache.ResourceEventHandlerRegistration, error) {
	informer := factory.InformerFor(kind, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return coordinationinformers.NewFilteredLeaseInformer(client, w.namespace, resync, nil, func(options *metav1.ListOptions) { options.LabelSelector = label })
	})
	handle := func(name string, lease *coordinationv1.Lease) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if lease != nil && !metav1.HasLabel(lease.ObjectMeta, label) {
			lease = nil
		}
		if err := changed(name, lease); err != nil {
			klog.FromContext(ctx).Error(err, "Ignoring a record")
		}
		w.queue.Add(struct{}{})
	}
	return coordinationinformers.ToLeaseIndexInformer(informer).AddTypedEventHandler(coordinationinformers.LeaseHandlerFuncs{
		AddFunc:    func(lease *coordinationv1.Lease) { handle(lease.Name, lease) },
		UpdateFunc: func(_, lease *coordinationv1.Lease) { handle(lease.Name, lease) },
		DeleteFunc: func(lease coordinationinformers.DeletedLease) { handle(lease.GetName(), nil) },
	})
}

// Follow must be called for each profile's zone labels, before the factory is started.
func (w *Watch) Follow(labels zones.Labels) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.ContainsFunc(w.trackers, func(known *zoneTracker) bool { return slices.Equal(known.labels, labels) }) {
		w.trackers = append(w.trackers, &zoneTracker{labels: labels, zones: map[string]*zoneState{}})
	}
}

// OnChange registers a function to call when a zone's state changes: down, closed or unusable. It must not call AwaitSync.
func (w *Watch) OnChange(changed func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners = append(w.listeners, changed)
}

// Service returns the state of the zones that labels name. A list that is not followed is looked up by its first label,
// since a group's record may date from before the other labels were reconfigured.
func (w *Watch) Service(labels zones.Labels) zones.Service {
	services := *w.services.Load()
	service, followed := services[labels.String()]
	if !followed && len(labels) > 0 {
		service = services[labels[0]]
	}
	return service
}

// HasBeenReady reports whether a node was ever ready. The node object no longer shows that once its kubelet has stopped reporting.
func (w *Watch) HasBeenReady(node *v1.Node) bool {
	if IsReady(node) {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := w.nodes[node.Name]; n != nil && n.node.UID == node.UID {
		return n.beenReady
	}
	return hasBeenReady(node)
}

// AwaitSync returns when Service reflects the first lists and the present time, or ctx has ended.
func (w *Watch) AwaitSync(ctx context.Context) {
	if cache.WaitFor(ctx, "", w.synced...) {
		w.pass(ctx)
	}
}

// nodeSeen queues a pass only for a new node, or a change of health or labels, so heartbeats are cheap.
func (w *Watch) nodeSeen(node *v1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, after := w.nodes[node.Name], &seenNode{node: node, beenReady: hasBeenReady(node)}
	w.nodes[node.Name] = after
	if before != nil && before.node.UID == node.UID && !before.deleted {
		if after.beenReady = before.beenReady || IsReady(node); after.health() == before.health() && maps.Equal(node.Labels, before.node.Labels) {
			return
		}
	}
	w.queue.AddAfter(struct{}{}, batchDelay)
}

func (w *Watch) nodeGone(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := w.nodes[name]; n != nil {
		n.deleted = true
	}
	w.queue.AddAfter(struct{}{}, batchDelay)
}

func (w *Watch) closingChanged(name string, lease *coordinationv1.Lease) error {
	if delete(w.closings, name); lease == nil {
		return nil
	}
	closing, err := Decode(lease)
	if err == nil {
		w.closings[name] = closing
	}
	return err
}

// failureChanged forgets a failure whose Lease is deleted, so that an operator can end it early. Nodes that are still failed record it again.
func (w *Watch) failureChanged(name string, lease *coordinationv1.Lease) (err error) {
	f := w.failures[name]
	if delete(w.failures, name); f != nil {
		f.Since = time.Time{}
	}
	if lease != nil {
		if f, err = DecodeFailure(lease); err != nil {
			return err
		}
		w.failures[name] = f
	}
	if f != nil {
		for _, c := range w.trackers {
			c.restore(f)
		}
	}
	return nil
}

// pass counts the zones anew, and tells the listeners of any change.
func (w *Watch) pass(ctx context.Context) {
	w.passMu.Lock()
	defer w.passMu.Unlock()
	all, listeners := w.assessAll()
	before, after, changed := *w.services.Load(), map[string]zones.Service{}, false
	for _, a := range all {
		key := a.labels.String()
		after[key], changed = a.Service, changed || !a.Equal(before[key]) || !a.SameUnusable(before[key])
		if !a.Equal(before[key]) {
			klog.FromContext(ctx).Info("The zones out of service have changed", "down", a.DownZones(), "closed", a.ClosedZones(), "zoneLabel", a.labels[0])
		}
	}
	for _, a := range all {
		if _, taken := after[a.labels[0]]; !taken {
			after[a.labels[0]] = a.Service
		}
	}
	w.services.Store(&after)
	w.gauge.publish(all)
	w.records.Add(struct{}{})
	if changed {
		for _, listener := range listeners {
			listener()
		}
	}
}

type labelled struct {
	Assessment
	labels zones.Labels
}

// assessAll assesses the zones of each tracker, and queues a pass for the next deadline.
func (w *Watch) assessAll() (all []labelled, listeners []func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.clock.Now()
	var deadlines []time.Time
	for _, c := range w.closings {
		deadlines = append(deadlines, c.Until)
	}
	closings := activeClosings(slices.Collect(maps.Values(w.closings)), now)
	for _, c := range w.trackers {
		c.observe(w.healths, now)
		all = append(all, labelled{c.assess(closings, now, now.Sub(c.began) >= zones.UnusableTimeout), c.labels})
		deadlines = append(deadlines, c.began.Add(zones.UnusableTimeout))
		for _, z := range c.zones {
			deadlines = append(deadlines, z.deadlines()...)
		}
	}
	for name, n := range w.nodes {
		if n.deleted {
			delete(w.nodes, name)
			deadlines = append(deadlines, now.Add(batchDelay))
		}
	}
	if deadlines = slices.DeleteFunc(deadlines, func(at time.Time) bool { return !at.After(now) }); len(deadlines) > 0 {
		w.queue.AddAfter(struct{}{}, max(slices.MinFunc(deadlines, time.Time.Compare).Sub(now), batchDelay))
	}
	return all, slices.Clone(w.listeners)
}

func (w *Watch) healths(yield func(*v1.Node, health) bool) {
	for _, n := range w.nodes {
		if !yield(n.node, n.health()) {
			return
		}
	}
}
