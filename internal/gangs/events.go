package gangs

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

func isMember(pod *v1.Pod) bool {
	_, member := podgroups.Of(pod)
	return member && !upstream.LeftToKubernetes(pod)
}

func (c *Coordinator) podChanged(before, after *v1.Pod) {
	for _, pod := range []*v1.Pod{before, after} {
		if pod != nil {
			c.ifMember(pod, func() { c.sync(pod) })
		}
	}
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

// Changed implements upstream.Gangs.
func (c *Coordinator) Changed(event fwk.ClusterEvent) (requeued func()) {
	what := otherChange
	switch isPod := event.Resource == fwk.AssignedPod || event.Resource == fwk.Pod; {
	case isPod && (event.ActionType == fwk.Add || event.ActionType == fwk.Update): // Update, with all its bits, is for a change that frees no room.
		what = podCame
	case isPod && event.ActionType&(fwk.Delete|fwk.UpdatePodScaleDown|fwk.UpdatePodLabel) != 0:
		what = podWent
	case isPod || event.Resource == fwk.UnscheduledPod || event.Resource == fwk.TargetPod:
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clusterChanged(what)
	return c.poke
}

// Activated implements upstream.Gangs. A member that is held back gets no cycle, so its gang is planned instead.
func (c *Coordinator) Activated(pods map[string]*v1.Pod) (requeued func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pod := range pods {
		if g := c.gangOf[pod.UID]; g != nil {
			c.changed(g, otherChange)
		}
	}
	return c.poke
}

// Removing implements upstream.Gangs.
func (c *Coordinator) Removing(pod *v1.Pod) {
	if name, _ := podgroups.Of(pod); c.Profile(pod.Spec.SchedulerName) != nil {
		c.ifMember(pod, func() { c.vacate(name, pod) })
	}
}

func (c *Coordinator) namespaceChanged(namespace string) {
	c.do(func() {
		for name, g := range c.gangs {
			if name.Namespace != namespace || g.unplaced() == 0 {
				continue
			}
			for _, mem := range g.pendingMembers() {
				mem.planned, mem.told = nil, ""
				c.sync(mem.pod)
			}
			c.podGroupChanged(name)
		}
	})
}
