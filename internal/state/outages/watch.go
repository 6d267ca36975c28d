package outages

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// batchDelay lets the nodes that fail together be counted in one pass.
const batchDelay = 200 * time.Millisecond

// Watch follows nodes and closings. It runs on every replica, so that a new leader knows how long a node has been unwell.
// It may be used from any goroutine.
type Watch struct {
	clock  clock.PassiveClock
	queue  *worker.Queue[struct{}]
	synced []cache.DoneChecker
	// services is keyed by labels. It is replaced whole, so that a scheduling cycle takes no lock.
	services atomic.Pointer[map[string]zones.Service]

	// passMu keeps passes, and so what listeners hear, in order. It is taken before mu.
	passMu sync.Mutex
	gauge  gauge

	mu        sync.Mutex
	nodes     map[string]*nodeState
	closings  map[string]*Closing
	labels    []zones.Labels
	listeners []func()
}

// closingLease tells this informer from that of the group records, since a factory keeps one for each type.
type closingLease struct{ coordinationv1.Lease }

// NewWatch reads closings in namespace. It must be called before factory is started.
func NewWatch(ctx context.Context, factory informers.SharedInformerFactory, namespace string, clock clock.PassiveClock) (*Watch, error) {
	w := &Watch{clock: clock, queue: worker.NewQueue[struct{}](ctx, "zone_outages"), nodes: map[string]*nodeState{}, closings: map[string]*Closing{}}
	w.services.Store(&map[string]zones.Service{})
	nodes, err := factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeDetailedHandlerFuncs{
		AddFunc:    w.nodeSeen,
		UpdateFunc: func(_, node *v1.Node) { w.nodeSeen(node, false) },
		DeleteFunc: func(node coreinformers.DeletedNode) { w.nodeGone(node.GetName()) },
	})
	if err != nil {
		return nil, err
	}
	informer := factory.InformerFor(&closingLease{}, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return coordinationinformers.NewFilteredLeaseInformer(client, namespace, resync, nil, func(options *metav1.ListOptions) { options.LabelSelector = ClosedLabel })
	})
	leases, err := coordinationinformers.ToLeaseIndexInformer(informer).AddTypedEventHandler(coordinationinformers.LeaseHandlerFuncs{
		AddFunc:    func(lease *coordinationv1.Lease) { w.leaseChanged(ctx, lease.Name, lease) },
		UpdateFunc: func(_, lease *coordinationv1.Lease) { w.leaseChanged(ctx, lease.Name, lease) },
		DeleteFunc: func(lease coordinationinformers.DeletedLease) { w.leaseChanged(ctx, lease.GetName(), nil) },
	})
	if err != nil {
		return nil, err
	}
	w.synced = []cache.DoneChecker{nodes.HasSyncedChecker(), leases.HasSyncedChecker()}
	w.queue.Start(ctx, 1, func() {}, func(ctx context.Context, _ struct{}) error {
		w.AwaitSync(ctx)
		return nil
	})
	return w, nil
}

// Follow must be called for each profile's zone labels, before the factory is started.
func (w *Watch) Follow(labels zones.Labels) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.ContainsFunc(w.labels, func(known zones.Labels) bool { return slices.Equal(known, labels) }) {
		w.labels = append(w.labels, labels)
	}
}

// OnChange has changed called whenever a zone goes out of service or returns. It must not call AwaitSync.
func (w *Watch) OnChange(changed func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners = append(w.listeners, changed)
}

// Service returns the state of the zones that labels name. A group's record may be from
// before the later labels were changed, so a list that is not followed goes by its first.
func (w *Watch) Service(labels zones.Labels) zones.Service {
	services := *w.services.Load()
	service, followed := services[labels.String()]
	if !followed && len(labels) > 0 {
		service = services[labels[0]]
	}
	return service
}

// AwaitSync returns when Service reflects the first lists and the present time, or ctx has ended.
func (w *Watch) AwaitSync(ctx context.Context) {
	if cache.WaitFor(ctx, "", w.synced...) {
		w.pass(ctx)
	}
}

// nodeSeen costs a heartbeat no pass. listed is set for a node that was there before this process.
func (w *Watch) nodeSeen(node *v1.Node, listed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, now := w.nodes[node.Name], w.clock.Now()
	if n == nil || n.node.UID != node.UID {
		if n = firstSight(node, now); !listed {
			n.since = now
		}
		w.nodes[node.Name] = n
	} else {
		before := *n
		if n.observe(node, now); n.phase == before.phase && maps.Equal(node.Labels, before.node.Labels) {
			return
		}
	}
	w.queue.AddAfter(struct{}{}, batchDelay)
}

func (w *Watch) nodeGone(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.nodes, name)
	w.queue.AddAfter(struct{}{}, batchDelay)
}

// leaseChanged takes nil for a Lease that is gone.
func (w *Watch) leaseChanged(ctx context.Context, name string, lease *coordinationv1.Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.closings, name)
	if lease != nil && metav1.HasLabel(lease.ObjectMeta, ClosedLabel) {
		if closing, err := Decode(lease); err != nil {
			klog.FromContext(ctx).Error(err, "Ignoring a closing")
		} else {
			w.closings[name] = closing
		}
	}
	w.queue.Add(struct{}{})
}

// pass counts the zones anew, and tells the listeners of any change.
func (w *Watch) pass(ctx context.Context) {
	w.passMu.Lock()
	defer w.passMu.Unlock()
	all, listeners := w.assessAll()
	before, after, changed := *w.services.Load(), map[string]zones.Service{}, false
	for _, a := range all {
		key := a.labels.String()
		if after[key] = a.Service; !a.Equal(before[key]) {
			changed = true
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

// assessAll also orders the pass that the next deadline needs.
func (w *Watch) assessAll() (all []labelled, listeners []func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, next := w.clock.Now(), time.Time{}
	wakeAt := func(due time.Time) {
		if due.After(now) && (next.IsZero() || due.Before(next)) {
			next = due
		}
	}
	for _, n := range w.nodes {
		wakeAt(n.settle(now))
	}
	for _, c := range w.closings {
		wakeAt(c.Until)
	}
	if !next.IsZero() {
		w.queue.AddAfter(struct{}{}, max(next.Sub(now), batchDelay))
	}
	closings := holding(slices.Collect(maps.Values(w.closings)), now)
	for _, labels := range w.labels {
		all = append(all, labelled{assess(maps.Values(w.nodes), closings, labels), labels})
	}
	return all, slices.Clone(w.listeners)
}
