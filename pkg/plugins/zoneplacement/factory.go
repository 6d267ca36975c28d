// Package zoneplacement is the scheduler plugin that chooses a pod's zone: by list, preference, ordinal, group, share or PodGroup.
//
// Register Factory.New under Name, and call Factory.Install on the scheduler. Without Install, pods that need
// more than one search per cycle (for prefer-zones, a share or a PodGroup) stay Pending and say so.
package zoneplacement

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = placement.Name

// Args is the plugin's entry in pluginConfig.
type Args = zones.Args

// Factory makes the plugin for each profile of one scheduler. The profiles share their groups and workload counts.
type Factory struct{ shared *placement.Shared }

// NewFactory returns a Factory that keeps group records as Leases in recordNamespace.
func NewFactory(recordNamespace string) *Factory {
	return &Factory{shared: placement.NewShared(recordNamespace, clock.RealClock{})}
}

// New is the plugin's factory. Enable it under both multiPoint and bind, ahead
// of the plugin that binds: it stores a group's zone just before the Binding.
func (f *Factory) New(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	return f.shared.New(ctx, args, handle)
}

// Install hooks the plugin into a scheduler that was built with f.New and does not run yet.
//
// A Score plugin cannot guarantee a preference: in a large cluster most nodes are never scored, and other scores
// can outweigh it. So the scheduler is made to search one zone at a time.
func (f *Factory) Install(ctx context.Context, sched *scheduler.Scheduler) error {
	_, err := f.shared.Install(ctx, sched, search.Options{})
	return err
}

// GroupZone returns the zone of the pod's group under a profile, or "" if that is not certain yet. While a
// stored zone is being checked, known is false: ask again shortly. Only the leader may call it.
//
// The group's zone is recorded once it has a bound member, whichever scheduler binds it.
func (f *Factory) GroupZone(profile string, pod *v1.Pod, namespace *v1.Namespace) (zone string, known bool) {
	d, known := f.shared.ResolveGated(profile, pod, namespace)
	return d.Situation.Group.Zone, known
}
