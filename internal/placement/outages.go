package placement

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// service returns which zones are out of service for a pod. For a DaemonSet's pod none is, since its node is fixed.
func (p *plugin) service(pod *v1.Pod) zones.Service {
	if settings.OfDaemonSet(pod) {
		return zones.Service{}
	}
	return p.shared.Outages.Service(p.policy.Labels)
}

// situation collects what the pod's plan depends on. It looks at volumes only where they can matter, since that walks the nodes.
func (p *plugin) situation(pod *v1.Pod, rules *zones.Rules, group zones.GroupPlace, now time.Time) zones.Situation {
	s := zones.Situation{Now: now, Service: p.service(pod), Group: group}
	if len(pod.Spec.Volumes) == 0 || s.Service.Full() && rules.Group == nil && !rules.OnOutage {
		return s
	}
	volumes := p.shared.storage.Of(pod)
	if s.NewVolume = volumes.Misplaceable(rules.ByOrdinal()); volumes.Limited() {
		s.VolumeZones = volumes.Zones(p.policy.Labels, p.shared.allNodes(), slices.Concat(s.Service.ClosedZones(), []string{group.Zone})...)
	}
	return s
}

func (s *Shared) allNodes() []*v1.Node {
	nodes, _ := s.nodes.List(labels.Everything()) // Listing a cache cannot fail.
	return nodes
}

func (p *plugin) inClosedZone(pod *v1.Pod, nodeName string) bool {
	service := p.service(pod)
	if len(service.Closings()) == 0 {
		return false
	}
	node, err := p.shared.nodes.Get(nodeName)
	return err == nil && !service.WithoutClosed(scope.Scope{}).Contains(node)
}

const justClosed = "the zone of the node that it had been given has just been closed"

// serviceChanged is called when a zone goes out of service or returns. It rejects the pods that wait at Permit in a closed zone.
func (s *Shared) serviceChanged(ctx context.Context, handle fwk.Handle) {
	var rejected []fwk.WaitingPod
	handle.IterateOverWaitingPods(func(waiting fwk.WaitingPod) {
		pod := waiting.GetPod()
		if p := s.profiles[pod.Spec.SchedulerName]; p != nil && p.inClosedZone(pod, pod.Spec.NodeName) {
			rejected = append(rejected, waiting)
		}
	})
	for _, waiting := range rejected {
		waiting.Reject(Name, justClosed) // Its gang is planned again.
	}
	if s.groups.ServiceChanged(); s.gangs != nil {
		s.gangs.ZonesChanged()
	}
	s.requeueAll(ctx, handle)
}

// requeueAll retries every waiting pod after its back-off, since only an attempt can tell whether a zone's state affects the pod.
func (s *Shared) requeueAll(ctx context.Context, handle fwk.Handle) {
	pods, _ := handle.SharedInformerFactory().Core().V1().Pods().Lister().List(labels.Everything())
	requeue.Activate(ctx, handle, slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return s.profiles[pod.Spec.SchedulerName] == nil }))
}

// groupOutages implements groups.Outages.
type groupOutages struct {
	*Shared
	confined *cache.Expiring
}

func (o groupOutages) Service(labels zones.Labels) zones.Service { return o.Outages.Service(labels) }

type podInZone struct {
	pod  types.UID
	zone string
}

// Confines caches its answers briefly: each walks the nodes, and a group asks about every member whenever one of them changes.
func (o groupOutages) Confines(pod *v1.Pod, labels zones.Labels, zone string) bool {
	key := podInZone{pod.UID, zone}
	if confined, known := o.confined.Get(key); known {
		return confined.(bool)
	}
	volumes := o.storage.Of(pod)
	if !volumes.Limited() {
		return false
	}
	confined := slices.Equal(volumes.Zones(labels, o.allNodes(), zone), []string{zone})
	o.confined.Set(key, confined, 10*time.Second)
	return confined
}

func (o groupOutages) Leaves(pod *v1.Pod, zone string) bool {
	p := o.profiles[pod.Spec.SchedulerName]
	if p == nil {
		p = o.first // Another scheduler's pod is read under the first profile, as the gate does.
	}
	rules, known := p.cachedRules(pod)
	return known && rules.Leaves(zone, p.service(pod))
}
