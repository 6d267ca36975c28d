package placement

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// service is the zones' state as a pod sees it. A DaemonSet's pod has its node already, whatever has become of the zone.
func (p *plugin) service(pod *v1.Pod) zones.Service {
	if settings.OfDaemonSet(pod) {
		return zones.Service{}
	}
	return p.shared.Outages.Service(p.policy.Labels)
}

// situation looks at volumes only where they can change the plan, since that walks the nodes.
func (p *plugin) situation(pod *v1.Pod, rules *zones.Rules, group zones.GroupPlace, now time.Time) zones.Situation {
	s := zones.Situation{Now: now, Service: p.service(pod), Group: group}
	if len(pod.Spec.Volumes) == 0 || s.Service.Full() && rules.Group == nil && !rules.OnOutage {
		return s
	}
	volumes := p.shared.storage.Of(pod)
	if s.NewVolume = volumes.New; volumes.Limited() {
		s.VolumeZones = volumes.Zones(p.policy.Labels, p.shared.allNodes(), slices.Concat(s.Service.ClosedZones(), []string{group.Zone})...)
	}
	return s
}

func (s *Shared) allNodes() []*v1.Node {
	nodes, _ := s.nodes.List(labels.Everything()) // Listing a cache cannot fail.
	return nodes
}

// wakeAll retries every waiting pod, after its back-off. Which of them a zone's state concerns, only their next try can tell.
func (s *Shared) wakeAll(ctx context.Context, handle fwk.Handle) {
	pods, _ := handle.SharedInformerFactory().Core().V1().Pods().Lister().List(labels.Everything())
	requeue.Activate(ctx, handle, slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return s.profiles[pod.Spec.SchedulerName] == nil }))
}

// groupOutages implements groups.Outages.
type groupOutages struct{ *Shared }

func (o groupOutages) Service(labels zones.Labels) zones.Service { return o.Outages.Service(labels) }

func (o groupOutages) Confines(pod *v1.Pod, labels zones.Labels, zone string) bool {
	return confines(o.storage.Of(pod), labels, zone, o.allNodes)
}

func confines(volumes storage.Volumes, labels zones.Labels, zone string, nodes func() []*v1.Node) bool {
	return volumes.Limited() && slices.Equal(volumes.Zones(labels, nodes(), zone), []string{zone})
}

func (o groupOutages) Leaves(pod *v1.Pod, zone string) bool {
	p := o.profiles[pod.Spec.SchedulerName]
	if p == nil {
		p = o.first // As the gate does for another scheduler's pod.
	}
	rules, known := p.cachedRules(pod)
	return known && rules.Leaves(zone, p.service(pod))
}
