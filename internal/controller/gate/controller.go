package gate

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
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

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// GroupZones returns the settled zone of a pod's group under a profile, or "". known is false while it is being checked.
type GroupZones func(profile string, pod *v1.Pod, namespace *v1.Namespace) (zone string, known bool)

// Controller resolves the gate on pods of any scheduler.
type Controller struct {
	config     *config.Config
	client     kubernetes.Interface
	recorder   events.EventRecorder
	groupZones GroupZones
	pods       corelisters.PodLister
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister
	queue      *worker.Queue[cache.ObjectName]
}

// NewController must be called before factory is started.
func NewController(ctx context.Context, cfg *config.Config, client kubernetes.Interface, factory informers.SharedInformerFactory,
	recorder events.EventRecorder, groupZones GroupZones) (*Controller, error) {
	core := factory.Core().V1()
	c := &Controller{
		config: cfg, client: client, recorder: recorder, groupZones: groupZones,
		pods: core.Pods().Lister(), nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(),
		queue: worker.NewQueue[cache.ObjectName](ctx, "zone_gate"),
	}
	podsIn, err := requeue.PodsByNamespace(factory)
	if err != nil {
		return nil, err
	}
	if err := requeue.OnSettingsChange(factory, func(namespace string) { c.enqueue(podsIn(namespace)...) }); err != nil {
		return nil, err
	}
	_, err = core.Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { c.enqueue(pod) },
		UpdateFunc: func(_, pod *v1.Pod) { c.enqueue(pod) },
	})
	return c, err
}

// Lead starts the workers. Only the leader may call it.
func (c *Controller) Lead(ctx context.Context) {
	const workers = 8
	c.queue.Start(ctx, workers, func() {
		pods, _ := c.pods.List(labels.Everything()) // Listing a cache cannot fail.
		c.enqueue(pods...)
	}, c.resolve)
}

func isOurs(gate v1.PodSchedulingGate) bool { return gate.Name == settings.ResolveGate }

// Gated reports whether the pod waits for this controller.
func Gated(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Spec.SchedulingGates, isOurs)
}

func (c *Controller) enqueue(pods ...*v1.Pod) {
	for _, pod := range pods {
		if Gated(pod) {
			c.queue.Add(cache.MetaObjectToName(pod))
		}
	}
}

func (c *Controller) resolve(ctx context.Context, name cache.ObjectName) error {
	pod, err := c.pods.Pods(name.Namespace).Get(name.Name)
	if apierrors.IsNotFound(err) || !Gated(pod) {
		return nil
	}
	in := Input{Profile: c.config.ProfileFor(pod.Spec.SchedulerName), Pod: pod}
	if in.Namespace, err = c.namespaces.Get(pod.Namespace); apierrors.IsNotFound(err) {
		return nil // Its arrival queues the pod again.
	}
	if in.Nodes, err = c.nodes.List(labels.Everything()); err != nil {
		return err
	}
	var known bool
	if in.GroupZone, known = c.groupZones(in.Profile.Name, pod, in.Namespace); !known {
		c.queue.AddAfter(name, 200*time.Millisecond)
		return nil
	}
	affinity, err := NodeAffinity(in)
	if err != nil {
		metrics.GateResolutions.WithLabelValues("invalid").Inc()
		c.warn(pod, "InvalidSetting", err)
		if in.GroupZone != "" {
			// The cause may be members in a forbidden zone, and nothing tells us when they end.
			c.queue.AddAfter(name, 5*time.Second)
		}
		return nil
	}
	err = c.lift(ctx, pod, affinity)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The change that we missed queues the pod again.
	}
	metrics.GateResolutions.WithLabelValues(metrics.Result(err)).Inc()
	if err != nil {
		c.warn(pod, "FailedResolve", err)
	}
	return err
}

func (c *Controller) warn(pod *v1.Pod, reason string, cause error) {
	c.recorder.Eventf(pod, nil, v1.EventTypeWarning, reason, "Resolving", "Keeping the gate %s: %v", settings.ResolveGate, cause)
}

type podPatch struct {
	Metadata struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		Affinity        *v1.Affinity           `json:"affinity,omitempty"`
		SchedulingGates []v1.PodSchedulingGate `json:"schedulingGates"`
	} `json:"spec"`
}

func (c *Controller) lift(ctx context.Context, pod *v1.Pod, affinity *v1.NodeAffinity) error {
	var patch podPatch
	// A merge patch replaces lists whole, so it must not apply to any other version.
	patch.Metadata.UID, patch.Metadata.ResourceVersion = pod.UID, pod.ResourceVersion
	patch.Spec.SchedulingGates = slices.DeleteFunc(slices.Clone(pod.Spec.SchedulingGates), isOurs)
	if affinity != nil {
		patch.Spec.Affinity = &v1.Affinity{NodeAffinity: affinity}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}
