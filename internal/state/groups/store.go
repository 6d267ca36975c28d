package groups

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/leases"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Outages is what a Store needs to know about zones out of service.
type Outages interface {
	States(labels zones.Labels) zones.States
	// Confines reports whether a pod's volumes keep it in a zone.
	Confines(pod *v1.Pod, labels zones.Labels, zone string) bool
	// Leaves reports whether a pod's settings let it leave a zone that is out of service.
	Leaves(pod *v1.Pod, zone string) bool
}

// Store knows each group's zone. In order of precedence, that is the zone of reserved members, of bound members, or of the record.
type Store struct {
	namespace string
	handle    fwk.Handle
	cluster   *cluster.State
	outages   Outages
	clock     clock.PassiveClock
	logger    klog.Logger
	// queue holds the groups whose record may be out of date.
	queue   *worker.Queue[ID]
	retries *worker.Queue[retry]
	synced  []cache.DoneChecker

	// mu is taken by the exported methods, the handlers and the workers. What they call needs it held.
	mu      sync.Mutex
	entries map[ID]*entry
	// indexes is keyed by namespace, then by an ID without its value.
	indexes map[string]map[ID]*labelIndex
}

// NewStore keeps its records in namespace. It must be called before the handle's informers start.
func NewStore(ctx context.Context, handle fwk.Handle, state *cluster.State, namespace string, zoneStates Outages, clock clock.PassiveClock) *Store {
	factory := handle.SharedInformerFactory()
	s := &Store{
		namespace: namespace, handle: handle, cluster: state, outages: zoneStates, clock: clock, logger: klog.FromContext(ctx),
		queue: worker.NewQueue[ID](ctx, "zone_groups"), retries: worker.NewQueue[retry](ctx, "zone_group_members"),
		entries: map[ID]*entry{}, indexes: map[string]map[ID]*labelIndex{},
	}
	metrics.Groups.WithLabelValues().Add(0)
	s.synced = []cache.DoneChecker{
		worker.Observe(factory.Core().V1().Pods().TypedInformer(), s.podChanged).HasSyncedChecker(),
		leases.Observe(factory, &coordinationv1.Lease{}, namespace, NamespaceLabel, s.leaseChanged).HasSyncedChecker(),
	}
	// Lead goes through every group once, which covers the nodes of the first list.
	worker.ObserveChanges(factory.Core().V1().Nodes().TypedInformer(), func(before, after *v1.Node) {
		if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) || outages.Unreachable(before) != outages.Unreachable(after) {
			s.changeAll(func(e *entry) bool { return e.pods.perNode[cmp.Or(after, before).Name].pods > 0 })
		}
	})
	return s
}

// AwaitSync returns when every record is loaded, or ctx has ended.
func (s *Store) AwaitSync(ctx context.Context) { cache.WaitFor(ctx, "", s.synced...) }

// Lead waits until every record is loaded, then maintains them until ctx ends. Only the leader may call it.
func (s *Store) Lead(ctx context.Context) {
	const workers = 4
	if s.AwaitSync(ctx); ctx.Err() == nil {
		s.retries.Start(ctx, 1, s.retry)
		s.queue.Start(ctx, workers, s.reconcile)
		s.changeAll(func(*entry) bool { return true })
	}
}

// StatesChanged must be called when a zone goes out of service or returns.
func (s *Store) StatesChanged() { s.changeAll(func(e *entry) bool { return !e.pods.empty() }) }

func (s *Store) changeAll(affected func(*entry) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if affected(e) {
			s.changed(e)
		}
	}
}

// Find returns where a group is.
func (s *Store) Find(group zones.Group, labels zones.Labels) Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, labels)
	e.foundRecorded = e.recordedZone()
	return s.refresh(e)
}

// Adopt is Find for a pod that another scheduler may bind, and so without a Reservation. The zone is recorded
// once a member is bound. checking is set while the zone is recorded but not proven: ask again shortly.
func (s *Store) Adopt(group zones.Group, policy *zones.Policy) (answer Answer, checking bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, policy.Labels)
	answer = s.refresh(e)
	if e.record == nil {
		if e.adoptedBy = policy; answer.Occupied {
			s.queue.Add(e.id)
		}
	}
	return answer, answer.Zone != "" && !answer.Settled && answer.Nominee == "" && answer.Zone == e.recordedZone()
}

// Peek is Find for a simulation. It takes the bound members from nodes, which may differ from the cluster's, and changes nothing.
func (s *Store) Peek(group zones.Group, labels zones.Labels, nodes []fwk.NodeInfo, now time.Time) Answer {
	members, hosts := &memberSet{}, map[string]*v1.Node{}
	for _, node := range nodes {
		for _, info := range node.GetPods() {
			if isMember(info.GetPod(), group) {
				members.add(info.GetPod())
				hosts[node.Node().Name] = node.Node()
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := *cmp.Or(s.entries[ID{group, labels[0]}], &entry{labels: labels, pods: &memberSet{}})
	for uid, pod := range e.pods.pending {
		if members.bound[uid] == nil {
			members.add(pod) // It may be the nominee, or its volume may keep the group in its zone.
		}
	}
	e.pods, e.reserved = members, nil
	l := s.locator(&e)
	l.now, l.node = now, func(name string) *v1.Node { return hosts[name] }
	return l.locate(l.membersZone())
}

// Home returns a group's zone if that is Settled, and else "". It changes nothing.
func (s *Store) Home(group zones.Group, labels zones.Labels) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[ID{group, labels[0]}]; e != nil && e.lastAnswer.Settled {
		return e.lastAnswer.Zone
	}
	return ""
}

// Nominate notes that a pod preempts in zone to found its group, or with "" that it no longer does. Without it,
// each member would evict pods in a zone of its own.
func (s *Store) Nominate(group zones.Group, labels zones.Labels, pod types.UID, zone string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, labels)
	if zone != "" && (e.nominee == pod || e.pods.pending[e.nominee] == nil) {
		e.nominee, e.nomineeZone = pod, zone
	} else if e.nominee == pod {
		e.nominee = ""
	}
	s.refresh(e)
}
