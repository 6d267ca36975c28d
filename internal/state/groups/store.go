package groups

import (
	"context"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// Store knows each group's zone. In order of precedence, that is the zone of reserved members, of bound members, or of the record.
type Store struct {
	namespace string
	client    kubernetes.Interface
	activator fwk.PodActivator
	nodes     corelisters.NodeLister
	pods      corelisters.PodLister
	podsIn    func(namespace string) []*v1.Pod
	outages   Outages
	clock     clock.PassiveClock
	logger    klog.Logger
	queue     *worker.Queue[ID]
	synced    []cache.InformerSynced

	mu sync.Mutex
	// indexes is keyed by namespace, then label key.
	indexes map[string]map[string]*labelIndex
}

// NewStore keeps its records in namespace. It must be called before the handle's informers start.
func NewStore(ctx context.Context, handle fwk.Handle, namespace string, zoneStates Outages, clock clock.PassiveClock) (*Store, error) {
	factory := handle.SharedInformerFactory()
	podsIn, err := requeue.PodsByNamespace(factory)
	if err != nil {
		return nil, err
	}
	s := &Store{
		namespace: namespace, client: handle.ClientSet(), activator: handle, outages: zoneStates, clock: clock, logger: klog.FromContext(ctx),
		nodes: factory.Core().V1().Nodes().Lister(), pods: factory.Core().V1().Pods().Lister(), podsIn: podsIn,
		queue: worker.NewQueue[ID](ctx, "zone_groups"), indexes: map[string]map[string]*labelIndex{},
	}
	metrics.Groups.WithLabelValues().Add(0)

	podEvents, err := factory.Core().V1().Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { s.podChanged(nil, pod) },
		UpdateFunc: s.podChanged,
		DeleteFunc: func(pod coreinformers.DeletedPod) { s.podChanged(pod.OptionalObj, nil) },
	})
	if err != nil {
		return nil, err
	}
	_, err = factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeDetailedHandlerFuncs{
		AddFunc: func(node *v1.Node, initial bool) {
			if !initial { // Lead queues every group, which covers the nodes of the first list.
				s.nodeChanged(node.Name)
			}
		},
		UpdateFunc: func(before, after *v1.Node) {
			if !maps.Equal(before.Labels, after.Labels) || outages.Unreachable(before) != outages.Unreachable(after) {
				s.nodeChanged(after.Name)
			}
		},
		DeleteFunc: func(node coreinformers.DeletedNode) { s.nodeChanged(node.GetName()) },
	})
	if err != nil {
		return nil, err
	}
	leases := factory.InformerFor(&coordinationv1.Lease{}, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return coordinationinformers.NewFilteredLeaseInformer(client, namespace, resync, nil, func(options *metav1.ListOptions) {
			options.LabelSelector = NamespaceLabel
		})
	})
	leaseEvents, err := coordinationinformers.ToLeaseIndexInformer(leases).AddTypedEventHandler(coordinationinformers.LeaseDetailedHandlerFuncs{
		AddFunc:    func(lease *coordinationv1.Lease, initial bool) { s.leaseChanged(ctx, nil, lease, initial) },
		UpdateFunc: func(before, after *coordinationv1.Lease) { s.leaseChanged(ctx, before, after, false) },
		DeleteFunc: func(lease coordinationinformers.DeletedLease) { s.leaseChanged(ctx, lease.OptionalObj, nil, false) },
	})
	if err != nil {
		return nil, err
	}
	s.synced = []cache.InformerSynced{podEvents.HasSynced, leaseEvents.HasSynced}
	return s, nil
}

// Lead waits until every record is loaded, then maintains them until ctx ends.
// Only the leader may call it.
func (s *Store) Lead(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), s.synced...) {
		return
	}
	const workers = 4
	s.queue.Start(ctx, workers, s.queueAll, s.reconcile)
}

func (s *Store) queueAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.podSets {
		for _, e := range f.entries {
			s.queue.Add(e.id)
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

// Nominate notes that a pod preempts in zone to found its group, or with "" that it no longer does. Without it,
// each member would evict pods in a zone of its own.
func (s *Store) Nominate(group zones.Group, labels zones.Labels, pod types.UID, zone string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := s.ensure(group, labels); {
	case zone != "" && (e.nominee == pod || e.pods.pending[e.nominee] == nil):
		if e.nominee != pod || e.nomineeZone != zone {
			s.log(e, zone).V(2).Info("Nominated a zone for the group", "cause", "a member preempts there", "podUID", pod)
		}
		e.nominee, e.nomineeZone = pod, zone
		s.refresh(e)
	case e.nominee == pod:
		s.log(e, e.nomineeZone).V(2).Info("Withdrew the group's nomination", "cause", "the nominee no longer preempts there", "podUID", pod)
		e.nominee = ""
		s.refresh(e)
	}
}

// leaseChanged handles a Lease event. initial is set for the records that existed at start-up.
func (s *Store) leaseChanged(ctx context.Context, before, after *coordinationv1.Lease, initial bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after != nil {
		record, err := Decode(after)
		if err == nil {
			e := s.ensure(record.Group, record.ZoneLabels)
			if previous := e.record; e.observe(record) {
				s.logRecord(e, previous, initial)
			}
			s.changed(e)
			return
		}
		utilruntime.HandleErrorWithContext(ctx, err, "Ignoring a group record")
	}
	if before == nil {
		return
	}
	if record, err := Decode(before); err == nil {
		if e := s.find(record.ID()); e != nil {
			s.logLoss(e, record.UID, after != nil)
			e.forget(record.UID)
			if after != nil {
				e.deleted = "" // The Lease is unreadable, not deleted, so a mended version must be accepted.
			}
			s.changed(e)
		}
	}
}
