package gate

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	basemetrics "k8s.io/component-base/metrics"
	"k8s.io/utils/clock"

	clusterstate "github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// Situations returns a pod's situation under a profile. known is false while its group's zone is being checked.
type Situations func(profile string, pod *v1.Pod, namespace *v1.Namespace) (_ zones.Situation, known bool)

// Parts are what a Controller works with.
type Parts struct {
	Config     *config.Config
	Client     kubernetes.Interface
	Recorder   events.EventRecorder
	Clock      clock.PassiveClock
	Situations Situations
	// Workloads and Request are used only for pods that have a share.
	Workloads *workloads.Cache
	Request   workloads.Requester
	// Simulator is used only while a zone is out of service.
	Simulator *simulate.Simulator
}

// Controller resolves the gate on pods of any scheduler, and replaces pods whose required affinity has become outdated.
type Controller struct {
	Parts
	pods       corelisters.PodLister
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister
	state      *clusterstate.State
	// queue holds gated pods. deadlines holds ungated pods that may have to be replaced.
	queue, deadlines *worker.Queue[cache.ObjectName]
	// rounds triggers findRoom. It has one key, for the whole waitlist.
	rounds       *worker.Queue[struct{}]
	waitlist     waitlist
	autoscaler   detection
	backoffs     backoffs
	refusals     refusals
	firstMembers firstMembers
	// written has the versions of pods that were just patched or deleted. The cache may still show them, and a second write would be refused.
	written *utilcache.Expiring
}

// NewController must be called before factory is started.
func NewController(ctx context.Context, parts Parts, factory informers.SharedInformerFactory) (*Controller, error) {
	core := factory.Core().V1()
	c := &Controller{
		Parts: parts, pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(), state: clusterstate.New(factory),
		queue: worker.NewQueue[cache.ObjectName](ctx, "zone_gate"), deadlines: worker.NewQueue[cache.ObjectName](ctx, "zone_hold_outs"),
		rounds: worker.NewQueue[struct{}](ctx, "zone_gate_waitlist"), waitlist: waitlist{pods: map[types.UID]*waiter{}},
		backoffs: backoffs{latest: map[workloads.Key]shares.Backoff{}}, refusals: refusals{since: map[types.UID]time.Time{}},
		firstMembers: firstMembers{sent: map[zones.Group]firstMember{}}, written: utilcache.NewExpiring(),
	}
	podsIn, indexErr := requeue.PodsByNamespace(factory)
	_, podsErr := worker.Observe(core.Pods().TypedInformer(), c.podChanged)
	return c, errors.Join(indexErr, podsErr, requeue.OnSettingsChange(factory, func(namespace string) { c.enqueue(podsIn(namespace)...) }))
}

// Lead starts the workers. Only the leader may call it.
func (c *Controller) Lead(ctx context.Context) {
	const resolvers = 8
	c.deadlines.Start(ctx, 1, func() {}, c.replace) // One worker, as backoffs.begin needs.
	c.rounds.Start(ctx, 1, func() {}, c.findRoom)
	c.queue.Start(ctx, resolvers, c.ServiceChanged, c.resolve)
}

// ServiceChanged must be called when a zone goes out of service or returns. It looks at every pod again.
func (c *Controller) ServiceChanged() {
	pods, _ := c.pods.List(labels.Everything()) // Listing a cache cannot fail.
	c.enqueue(pods...)
}

// unbound returns the cached pod, if that still waits for a node.
func (c *Controller) unbound(pod *v1.Pod) *v1.Pod {
	cached, err := c.pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || cached.UID != pod.UID || cached.Spec.NodeName != "" || cached.DeletionTimestamp != nil {
		return nil
	}
	return cached
}

func (c *Controller) enqueue(pods ...*v1.Pod) {
	for _, pod := range pods {
		if Gated(pod) {
			c.queue.Add(cache.MetaObjectToName(pod))
		} else if _, waits := provisional(pod); waits {
			c.deadlines.Add(cache.MetaObjectToName(pod))
		}
	}
}

func versionOf(pod *v1.Pod) string { return string(pod.UID) + "/" + pod.ResourceVersion }

// toWrite returns a cached pod, or nil if it is gone or the cache does not show the last write to it yet.
func (c *Controller) toWrite(name cache.ObjectName) *v1.Pod {
	if pod, err := c.pods.Pods(name.Namespace).Get(name.Name); err == nil {
		if _, written := c.written.Get(versionOf(pod)); !written {
			return pod
		}
	}
	return nil
}

// wrote counts a write to a pod, and reports whether it was made. One that was outdated is no error: the change that we missed queues the pod again.
func (c *Controller) wrote(pod *v1.Pod, writes *basemetrics.CounterVec, err error) (bool, error) {
	if worker.Outdated(err) {
		return false, nil
	}
	if writes.WithLabelValues(metrics.Result(err)).Inc(); err == nil {
		c.written.Set(versionOf(pod), nil, time.Minute)
	}
	return err == nil, err
}

// inputFor returns what is known of a pod without giving it a share. rules is nil for a profile without zones, and for invalid settings.
func (c *Controller) inputFor(pod *v1.Pod) (in Input, rules *zones.Rules, known bool) {
	namespace, err := c.namespaces.Get(pod.Namespace)
	if err != nil {
		return in, nil, false
	}
	in = Input{Profile: c.Config.ProfileFor(pod.Spec.SchedulerName), Pod: pod, Namespace: namespace}
	if in.Situation, known = c.Situations(in.Profile.Name, pod, namespace); known && in.Profile.Zones != nil {
		rules, _ = in.Profile.Zones.Rules(pod, namespace)
	}
	return in, rules, known
}
