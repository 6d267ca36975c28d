package gangs

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func isMember(pod *v1.Pod) bool {
	_, member := podgroups.Of(pod)
	return member && !upstream.LeftToKubernetes(pod)
}

func (c *Coordinator) follow() error {
	factory := c.Handle.SharedInformerFactory()
	changed := func(before, after *v1.Pod) {
		if before != nil && isMember(before) || after != nil && isMember(after) {
			c.do(func() {
				for _, pod := range []*v1.Pod{before, after} {
					if pod != nil {
						c.sync(pod)
					}
				}
			})
		}
	}
	events, err := factory.Core().V1().Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    func(pod *v1.Pod) { changed(nil, pod) },
		UpdateFunc: changed,
		DeleteFunc: func(pod coreinformers.DeletedPod) { changed(pod.OptionalObj, nil) },
	})
	if err != nil {
		return err
	}
	c.synced = events.HasSyncedChecker()
	c.Search.Queue.Tell(c)
	return requeue.OnSettingsChange(factory, c.namespaceChanged)
}

// sync tells the machine what the informer has for a pod now. So it does not matter who calls first, or how late.
func (c *Coordinator) sync(stale *v1.Pod) {
	pod, err := c.pods.Pods(stale.Namespace).Get(stale.Name)
	if err != nil || pod.UID != stale.UID || !isMember(pod) || pod.DeletionTimestamp != nil || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
		c.forget(stale.UID)
		return
	}
	name, _ := podgroups.Of(pod)
	switch profile := c.Profile(pod.Spec.SchedulerName); {
	case pod.Spec.NodeName != "":
		c.observe(name, pod, false)
	case profile == nil || len(pod.Spec.SchedulingGates) > 0:
		c.forget(pod.UID)
	default:
		c.observe(name, pod, profile.Packs(pod))
	}
}

// edited reports whether a pod that waits may now fit elsewhere.
func edited(before, after *v1.Pod) bool {
	return before != after && (before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) || settings.Changed(before.Annotations, after.Annotations) ||
		len(before.OwnerReferences) != len(after.OwnerReferences) || len(before.Status.ResourceClaimStatuses) != len(after.Status.ResourceClaimStatuses) ||
		// An API server before 1.33 gives pods no generation.
		!apiequality.Semantic.DeepEqual(before.Spec.Tolerations, after.Spec.Tolerations))
}

// RoomFreed implements upstream.Listener.
func (c *Coordinator) RoomFreed(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.roomFreed(node)
	c.roomFound = c.clock.Now()
}

func (c *Coordinator) foundSupply(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.supplyFreed(node)
	c.supplyFound = c.clock.Now()
}

// Changed implements upstream.Listener. It hears of every change that any plugin waits for.
func (c *Coordinator) Changed(event fwk.ClusterEvent, node string) (woken func()) {
	what := otherChange
	switch event.Resource {
	case fwk.UnscheduledPod, fwk.TargetPod:
		return func() {}
	case fwk.AssignedPod, fwk.Pod:
		if what = podWent; event.ActionType == fwk.Add {
			what = podCame
		} else if event.ActionType&(fwk.Delete|fwk.UpdatePodScaleDown|fwk.UpdatePodLabel) == 0 {
			return func() {}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.active) == 0 {
		return func() {}
	}
	if c.moving++; what != podCame {
		c.roomFreed(node)
	}
	c.clusterChanged(what)
	// A DeviceClass changes how a resource is counted on every node, and a label may move a started gang's domain.
	if relabelled := event.Resource == fwk.Node && event.ActionType&fwk.UpdateNodeLabel != 0; relabelled || event.Resource == fwk.DeviceClass {
		for g := range c.active {
			if !relabelled || g.placed() > 0 {
				c.reroute(g)
			}
		}
	}
	return func() { c.do(func() { c.moving-- }) }
}

// Woken implements upstream.Listener. A member that is held back gets no cycle, so its gang is planned instead.
func (c *Coordinator) Woken(pods map[string]*v1.Pod) {
	for _, pod := range pods {
		c.ifMember(pod, func() {
			if g := c.gangOf[pod.UID]; g != nil {
				c.reroute(g)
			}
		})
	}
}

// ZonesChanged follows a zone that goes out of service or returns.
func (c *Coordinator) ZonesChanged() {
	nodes, _ := c.Handle.SharedInformerFactory().Core().V1().Nodes().Lister().List(labels.Everything()) // A lister has no errors.
	c.do(func() {
		for _, node := range nodes {
			c.roomFreed(node.Name)
		}
		for g := range c.active {
			c.reroute(g)
		}
	})
}

func (c *Coordinator) namespaceChanged(namespace string) {
	c.do(func() {
		for name, g := range c.gangs {
			if name.Namespace != namespace || g.unplaced() == 0 {
				continue
			}
			for _, mem := range g.waitingMembers() {
				mem.planned, mem.told, mem.prepared = planner.NewMember(mem.pod), "", false
				c.sync(mem.pod)
			}
			c.podGroupChanged(name)
		}
	})
}
