package gate

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/owners"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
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
	// Simulator and DetectAutoscaler are used only while a zone is out of service.
	Simulator        *simulate.Simulator
	DetectAutoscaler func(context.Context) (bool, error)
}

// Controller resolves the gate on pods of any scheduler, and replaces pods whose required affinity has become outdated.
type Controller struct {
	Parts
	pods       corelisters.PodLister
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister
	owners     *owners.Cache
	// queue holds gated pods. deadlines holds ungated pods that may have to be replaced.
	queue, deadlines *worker.Queue[cache.ObjectName]
	// rounds triggers findRoom. It has one key, for the whole waitlist.
	rounds       *worker.Queue[struct{}]
	waitlist     waitlist
	backoffs     *backoffs
	refusals     refusals
	firstMembers firstMembers
	writes       *unseenWrites
}

// NewController must be called before factory is started.
func NewController(ctx context.Context, parts Parts, factory informers.SharedInformerFactory) (*Controller, error) {
	core := factory.Core().V1()
	c := &Controller{
		Parts: parts, pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(),
		owners: owners.New(factory), rounds: worker.NewQueue[struct{}](ctx, "zone_gate_waitlist"), waitlist: waitlist{pods: map[types.UID]*waiter{}},
		queue: worker.NewQueue[cache.ObjectName](ctx, "zone_gate"), deadlines: worker.NewQueue[cache.ObjectName](ctx, "zone_hold_outs"),
		backoffs: newBackoffs(), refusals: refusals{since: map[types.UID]time.Time{}}, firstMembers: firstMembers{sent: map[zones.Group]firstMember{}},
		writes: newUnseenWrites(),
	}
	c.firstMembers.waits = func(pod *v1.Pod) bool { return c.unbound(pod) != nil }
	podsIn, err := requeue.PodsByNamespace(factory)
	if err != nil {
		return nil, err
	}
	if err := requeue.OnSettingsChange(factory, func(namespace string) { c.enqueueAll(podsIn(namespace)) }); err != nil {
		return nil, err
	}
	_, err = core.Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc: func(pod *v1.Pod) {
			c.followHoldOut(nil, pod)
			c.enqueue(pod)
		},
		UpdateFunc: func(before, after *v1.Pod) {
			c.writes.follow(before, after)
			c.followHoldOut(before, after)
			c.enqueue(after)
		},
		DeleteFunc: func(pod coreinformers.DeletedPod) {
			c.writes.follow(pod.OptionalObj, nil)
			c.forgetHoldOut(pod.OptionalObj)
		},
	})
	return c, err
}

// Lead starts the workers. Only the leader may call it.
func (c *Controller) Lead(ctx context.Context) {
	const resolvers, replacers = 8, 2
	c.deadlines.Start(ctx, replacers, func() {}, c.replace)
	c.rounds.Start(ctx, 1, func() {}, c.findRoom)
	c.queue.Start(ctx, resolvers, c.ServiceChanged, c.resolve)
}

// ServiceChanged must be called when a zone goes out of service or returns. It looks at every pod again.
func (c *Controller) ServiceChanged() {
	pods, _ := c.pods.List(labels.Everything()) // Listing a cache cannot fail.
	c.enqueueAll(pods)
}

// unbound returns the cached pod, if that still waits for a node.
func (c *Controller) unbound(pod *v1.Pod) *v1.Pod {
	cached, err := c.pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || cached.UID != pod.UID || cached.Spec.NodeName != "" || cached.DeletionTimestamp != nil {
		return nil
	}
	return cached
}

func (c *Controller) enqueue(pod *v1.Pod) {
	if Gated(pod) {
		c.queue.Add(cache.MetaObjectToName(pod))
	}
}

func (c *Controller) enqueueAll(pods []*v1.Pod) {
	for _, pod := range pods {
		if _, waits := provisional(pod); waits {
			c.deadlines.Add(cache.MetaObjectToName(pod))
		}
		c.enqueue(pod)
	}
}

func (c *Controller) resolve(ctx context.Context, name cache.ObjectName) error {
	pod, err := c.pods.Pods(name.Namespace).Get(name.Name)
	if apierrors.IsNotFound(err) || !Gated(pod) || c.writes.has(pod) {
		return nil
	}
	in := Input{Profile: c.Config.ProfileFor(pod.Spec.SchedulerName), Pod: pod}
	if in.Namespace, err = c.namespaces.Get(pod.Namespace); apierrors.IsNotFound(err) {
		return nil // The Namespace's arrival in the cache queues the pod again.
	}
	if in.Nodes, err = c.nodes.List(labels.Everything()); err != nil {
		return err
	}
	var known bool
	if in.Situation, known = c.Situations(in.Profile.Name, pod, in.Namespace); !known {
		c.queue.AddAfter(name, shortly)
		return nil
	}
	cost, ready, err := c.prepare(ctx, &in)
	var lifted *v1.Pod
	if ready {
		lifted, err = Preview(in)
	}
	if err != nil {
		c.reportKept(in, err)
	}
	if err != nil || !ready {
		return nil
	}
	if may, err := c.mayLift(ctx, in, lifted); !may {
		return err
	}
	err = c.writes.send(pod, func() error { return c.lift(ctx, pod, lifted, cost) })
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The change that we missed queues the pod again.
	}
	metrics.GateResolutions.WithLabelValues(metrics.Result(err)).Inc()
	if err != nil {
		c.warn(pod, "FailedResolve", err)
	}
	return err
}

// shortly is when to look again at a pod that waits for something which raises no event here.
const shortly = 200 * time.Millisecond

// prepare sets in.Share, and returns the annotations for its deletion cost. If ready is false, a timer or a pod update queues the pod again.
func (c *Controller) prepare(ctx context.Context, in *Input) (cost map[string]string, ready bool, _ error) {
	if in.Profile.Zones == nil {
		return nil, true, nil
	}
	rules, err := in.Profile.Zones.Rules(in.Pod, in.Namespace)
	if err != nil {
		return nil, false, err
	}
	plan, err := rules.FinalPlan(in.Situation)
	if err != nil {
		return nil, false, err
	}
	name, leaves := cache.MetaObjectToName(in.Pod), rules.Group != nil && rules.Leaves(in.Situation.Group.Zone, in.Situation.Service)
	if leaves && plan.Gathers() && !in.scheduledHere() {
		if wait := c.firstMembers.delay(*rules.Group, in.Pod, c.Clock.Now()); wait > 0 {
			c.queue.AddAfter(name, wait)
			return nil, false, nil
		}
	}
	if rules.Sharing == nil {
		return nil, true, nil
	}
	// A pod counts towards its share once it has a home, so it gets none while another gate or an invalid setting could block it for hours.
	if _, _, err := in.nodeLabels(); err != nil || len(in.Pod.Spec.SchedulingGates) > 1 {
		return nil, false, err
	}
	answer, cost := c.Workloads.HomeWithCost(ctx, c.Request(ctx, in.Profile.Name, in.Pod, rules.Sharing))
	if answer.Undecided && c.Clock.Since(in.Pod.CreationTimestamp.Time).Abs() < claimLag {
		c.queue.AddAfter(name, shortly)
		return nil, false, nil
	}
	key, _ := workloads.KeyOf(in.Pod)
	if backoff, inBackoff := c.backoffs.at(key, c.Clock.Now()); inBackoff {
		in.Backoff = &backoff
	}
	in.Share = &answer
	return cost, true, nil
}

// reportKept records why a pod keeps its gate, in an Event and the metric.
func (c *Controller) reportKept(in Input, cause error) {
	result, reason := "invalid", "InvalidSetting"
	if _, closed := errors.AsType[*zones.ClosedError](cause); closed {
		result, reason = "closed", "ZoneClosed"
	}
	metrics.GateResolutions.WithLabelValues(result).Inc()
	c.warn(in.Pod, reason, cause)
	// The cause may be group members in a forbidden zone, or a claim. No event tells us when those go, so poll.
	switch name := cache.MetaObjectToName(in.Pod); {
	case in.Situation.Group.Zone != "":
		c.queue.AddAfter(name, 5*time.Second)
	case len(in.Situation.VolumeZones) > 0 || in.Situation.NewVolume:
		c.queue.AddAfter(name, 30*time.Second)
	}
}

// claimLag is how long a new pod's claims are given to reach the cache or to be bound, since its home depends on them.
const claimLag = 3 * time.Second

func (c *Controller) warn(pod *v1.Pod, reason string, cause error) {
	c.Recorder.Eventf(pod, nil, v1.EventTypeWarning, reason, "Resolving", "Keeping the gate %s: %v", settings.ResolveGate, cause)
}

type podPatch struct {
	Metadata struct {
		UID             types.UID         `json:"uid"`
		ResourceVersion string            `json:"resourceVersion"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Affinity        *v1.Affinity           `json:"affinity,omitempty"`
		SchedulingGates []v1.PodSchedulingGate `json:"schedulingGates"`
	} `json:"spec"`
}

func (c *Controller) lift(ctx context.Context, pod, lifted *v1.Pod, cost map[string]string) error {
	var patch podPatch
	patch.Metadata.Annotations = labels.Merge(lifted.Annotations, cost)
	maps.DeleteFunc(patch.Metadata.Annotations, func(key, value string) bool { return pod.Annotations[key] == value })
	// A merge patch replaces lists whole, so it must not apply to any other version.
	patch.Metadata.UID, patch.Metadata.ResourceVersion = pod.UID, pod.ResourceVersion
	patch.Spec.SchedulingGates = lifted.Spec.SchedulingGates
	if !equality.Semantic.DeepEqual(lifted.Spec.Affinity, pod.Spec.Affinity) {
		patch.Spec.Affinity = &v1.Affinity{NodeAffinity: lifted.Spec.Affinity.NodeAffinity}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}
