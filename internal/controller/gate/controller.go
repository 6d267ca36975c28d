package gate

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"
	basemetrics "k8s.io/component-base/metrics"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/controller"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Controller resolves the gate on pods of any scheduler, and replaces pods whose required affinity has become outdated.
type Controller struct {
	controller.Parts
	// queue holds gated pods. deadlines holds ungated pods that may have to be replaced.
	queue, deadlines *worker.Queue[cache.ObjectName]
	// rounds triggers findRoom. It has one key, for the whole waitlist.
	rounds *worker.Queue[struct{}]
	// nextRound delays findRoom, which alone uses it, since no pod is scheduled during a simulation.
	nextRound  time.Time
	autoscaler detection
	// written has the versions of pods that were just patched or deleted. The cache may still show them, and a second write would be refused.
	written *utilcache.Expiring

	mu       sync.Mutex
	waitlist map[types.UID]*waiter
	// refusedSince is when this process first saw a pod unschedulable, so a restart can only lengthen a hold-out.
	// The PodScheduled condition's transition time cannot tell: the condition was already false while the pod was gated.
	refusedSince map[types.UID]time.Time
	// backoffs are the periods in which a workload's new pods only prefer their share, because a pod that required it found no room.
	backoffs     map[cluster.Key]shares.Backoff
	firstMembers map[zones.Group]*firstMember
}

// NewController returns the one Controller for all profiles.
func NewController(ctx context.Context, parts controller.Parts) *Controller {
	c := &Controller{
		Parts: parts, queue: worker.NewQueue[cache.ObjectName](ctx, "zone_gate"), deadlines: worker.NewQueue[cache.ObjectName](ctx, "zone_hold_outs"),
		rounds: worker.NewQueue[struct{}](ctx, "zone_gate_waitlist"), written: utilcache.NewExpiring(), waitlist: map[types.UID]*waiter{},
		refusedSince: map[types.UID]time.Time{}, backoffs: map[cluster.Key]shares.Backoff{}, firstMembers: map[zones.Group]*firstMember{},
	}
	worker.Observe(c.Informers.Core().V1().Pods().TypedInformer(), c.podChanged)
	requeue.OnSettingsChange(c.Informers, func(namespace string) { c.enqueue(c.State.PodsIn(namespace)...) })
	return c
}

// Lead starts the workers. Only the leader may call it.
func (c *Controller) Lead(ctx context.Context) {
	const resolvers = 8
	c.deadlines.Start(ctx, 1, c.replace) // One worker, as beginBackoff needs.
	c.rounds.Start(ctx, 1, c.findRoom)
	c.queue.Start(ctx, resolvers, c.resolve)
	c.StatesChanged()
}

// StatesChanged must be called when a zone goes out of service or returns. It looks at every pod again.
func (c *Controller) StatesChanged() { c.enqueue(c.State.PodsIn(v1.NamespaceAll)...) }

// unbound returns the cached pod, if that still waits for a node.
func (c *Controller) unbound(pod *v1.Pod) *v1.Pod {
	cached, err := c.State.Pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || cached.UID != pod.UID || cached.Spec.NodeName != "" || cached.DeletionTimestamp != nil {
		return nil
	}
	return cached
}

func (c *Controller) enqueue(pods ...*v1.Pod) {
	for _, pod := range pods {
		if cluster.Gated(pod) {
			c.queue.Add(cache.MetaObjectToName(pod))
		} else if _, waits := provisional(pod); waits {
			c.deadlines.Add(cache.MetaObjectToName(pod))
		}
	}
}

func versionOf(pod *v1.Pod) string { return string(pod.UID) + "/" + pod.ResourceVersion }

// toWrite returns a cached pod, or nil if it is gone or the cache does not show the last write to it yet.
func (c *Controller) toWrite(name cache.ObjectName) *v1.Pod {
	if pod, err := c.State.Pods.Pods(name.Namespace).Get(name.Name); err == nil {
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

// decide returns where a pod may go, apart from its share. known is false while its Namespace is not cached, or its group's zone is being checked.
func (c *Controller) decide(pod *v1.Pod) (_ Input, known bool) {
	namespace, err := c.State.Namespaces.Get(pod.Namespace)
	if err != nil {
		return Input{}, false
	}
	profile := c.Config.ProfileFor(pod.Spec.SchedulerName)
	d, known := c.Resolve(profile.Name, pod, namespace)
	return Input{Profile: profile, Pod: pod, Namespace: namespace, Decision: *d}, known
}
