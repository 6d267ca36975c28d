package gangs

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

func (c *Coordinator) followMembers() error {
	_, err := c.members.AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc: func(pod *v1.Pod) { c.edited(NameOf(pod)) },
		UpdateFunc: func(before, after *v1.Pod) {
			switch {
			case NameOf(before) != NameOf(after):
				c.edited(NameOf(before))
				c.edited(NameOf(after))
			case after.Spec.NodeName == "" && (before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) ||
				len(before.Spec.SchedulingGates) != len(after.Spec.SchedulingGates) || settings.Changed(before.Annotations, after.Annotations)):
				c.edited(NameOf(after))
			case c.roleOf(before) != c.roleOf(after):
				c.edited(NameOf(after))
			}
		},
		DeleteFunc: func(pod coreinformers.DeletedPod) {
			if pod.OptionalObj != nil {
				c.edited(NameOf(pod.OptionalObj))
			}
		},
	})
	return err
}

// followRoom ends rests early. The queue's own events will not do: a gang that
// gives up its nodes raises them itself, and would retry without end.
func (c *Coordinator) followRoom() error {
	factory := c.handle.SharedInformerFactory()
	_, err := factory.Core().V1().Pods().TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		UpdateFunc: func(before, after *v1.Pod) {
			if nominated := after.Status.NominatedNodeName; nominated != "" && nominated != before.Status.NominatedNodeName && NameOf(after).Name != "" {
				c.queue.Add(NameOf(after))
			}
		},
		DeleteFunc: func(pod coreinformers.DeletedPod) {
			if pod.OptionalObj == nil || pod.OptionalObj.Spec.NodeName != "" {
				c.RoomChanged()
			}
		},
	})
	if err != nil {
		return err
	}
	_, err = factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc: func(*v1.Node) { c.RoomChanged() },
		UpdateFunc: func(before, after *v1.Node) {
			if !maps.Equal(before.Labels, after.Labels) || !maps.Equal(before.Annotations, after.Annotations) ||
				!apiequality.Semantic.DeepEqual(before.Spec, after.Spec) || !apiequality.Semantic.DeepEqual(before.Status.Allocatable, after.Status.Allocatable) {
				c.RoomChanged()
			}
		},
	})
	if err != nil {
		return err
	}
	_, err = factory.Core().V1().PersistentVolumeClaims().TypedInformer().AddTypedEventHandler(coreinformers.PersistentVolumeClaimHandlerFuncs{
		AddFunc:    func(*v1.PersistentVolumeClaim) { c.RoomChanged() },
		UpdateFunc: func(_, _ *v1.PersistentVolumeClaim) { c.RoomChanged() },
	})
	if err != nil {
		return err
	}
	_, err = factory.Core().V1().PersistentVolumes().TypedInformer().AddTypedEventHandler(coreinformers.PersistentVolumeHandlerFuncs{
		AddFunc: func(*v1.PersistentVolume) { c.RoomChanged() },
	})
	if err != nil {
		return err
	}
	return requeue.OnSettingsChange(factory, func(string) { c.RoomChanged() })
}

// RoomChanged cuts short the rest of every gang.
func (c *Coordinator) RoomChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.gangs {
		c.hurry(g)
	}
}

func (c *Coordinator) edited(name cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.gangs[name]; g != nil {
		g.edited = true
		c.hurry(g)
		c.queue.Add(name)
	}
}

func (c *Coordinator) allEdited() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.gangs {
		c.wake(g)
	}
}

func (c *Coordinator) hurry(g *gang) {
	g.worldChanged = true
	if g.rest.until.After(g.rest.atLeastUntil) {
		g.rest.until = g.rest.atLeastUntil
		c.queue.AddAfter(g.name, time.Until(g.rest.until))
	}
}
