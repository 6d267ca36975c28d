// Package zoneplacement is the scheduler plugin that chooses a pod's zone: by
// list, preference, ordinal, group or PodGroup.
//
// Register Factory.New under Name, and call Factory.Install on the scheduler.
// Without Install, pods that need more than one try per cycle (an order of
// preference, or a PodGroup) stay Pending and say so.
package zoneplacement

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/config/pluginargs"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = settings.ZonePlacementPlugin

// Args is the plugin's entry in pluginConfig.
type Args = zones.Args

// Factory makes the plugin for each profile of one scheduler. They share its groups.
type Factory struct {
	recordNamespace string
	profiles        map[string]*plugin

	groups *groups.Store
	gangs  *gangs.Coordinator
	alarms *requeue.Alarms
	// lead starts the work that only the leader may do.
	lead func()
	// current is the decision of the running scheduling cycle. Only that goroutine uses it.
	current *decision
}

// NewFactory returns a Factory that keeps group records as Leases in recordNamespace.
func NewFactory(recordNamespace string) *Factory {
	return &Factory{recordNamespace: recordNamespace, profiles: map[string]*plugin{}, lead: func() {}}
}

// New is the plugin's factory. Enable it under both multiPoint and bind, ahead
// of the plugin that binds: it stores a group's zone just before the Binding.
func (f *Factory) New(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	policy, err := pluginargs.Compile(args, field.NewPath("args"), zones.NewPolicy)
	if err != nil {
		return nil, err
	}
	namespaces, err := requeue.WatchNamespaces(ctx, handle)
	if err != nil {
		return nil, err
	}
	if f.groups == nil {
		if err := f.start(ctx, handle); err != nil {
			return nil, err
		}
	}
	factory := handle.SharedInformerFactory().Core().V1()
	p := &plugin{
		shared: f, handle: handle, policy: policy, namespaces: namespaces,
		claims: factory.PersistentVolumeClaims().Lister(), volumes: factory.PersistentVolumes().Lister(),
	}
	f.profiles[handle.ProfileName()] = p
	return p, nil
}

func (f *Factory) start(ctx context.Context, handle fwk.Handle) (err error) {
	metrics.Register()
	if f.groups, err = groups.NewStore(ctx, handle, f.recordNamespace, clock.RealClock{}); err != nil {
		return err
	}
	f.alarms = requeue.NewAlarms(ctx, handle)
	f.lead = sync.OnceFunc(func() { f.groups.Lead(ctx) })
	return nil
}

// GroupZone returns the zone that the pod's group has for certain under a
// profile, or "" if it has none yet. While a stored zone is being checked, known
// is false: ask again shortly. Only the leader may call it.
//
// The group's zone is recorded once it has a bound member, whichever scheduler binds it.
func (f *Factory) GroupZone(profile string, pod *v1.Pod, namespace *v1.Namespace) (zone string, known bool) {
	p := f.profiles[profile]
	if p == nil {
		return "", true
	}
	rules, err := p.policy.Rules(pod, namespace)
	if err != nil || rules.Group == nil {
		return "", true
	}
	f.lead()
	answer, checking := f.groups.Adopt(*rules.Group, p.policy)
	if answer.Settled {
		return answer.For(rules), true
	}
	return "", !checking
}
