package homes

import (
	"context"
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// Workloads answers questions about shares, using the workload cache of an in-memory scheduler.
type Workloads struct {
	shared *placement.Shared
	// pods maps each pod that the caller passed to the copy that the scheduler has.
	pods map[*v1.Pod]*v1.Pod
}

// Workloads starts an in-memory scheduler that knows only these pods, until ctx ends. Where replaced is true, a pod's stored home is dropped.
func (s *Survey) Workloads(ctx context.Context, pods []*v1.Pod, replaced func(*v1.Pod) bool) (*Workloads, error) {
	w := &Workloads{pods: map[*v1.Pod]*v1.Pod{}}
	var objects []runtime.Object
	for _, pod := range pods {
		known := *pod
		if replaced(pod) {
			known.Annotations = maps.Clone(pod.Annotations)
			delete(known.Annotations, settings.Home)
		}
		if s.storage == nil {
			known.Spec.Volumes = nil
		}
		w.pods[pod], objects = &known, append(objects, &known)
	}
	for _, node := range s.Nodes {
		objects = append(objects, node)
	}
	for name := range s.podsIn {
		namespace := *s.namespaceOf(s.podsIn[name][0])
		namespace.Name = name
		objects = append(objects, &namespace)
	}
	zonal := false
	for _, class := range cluster.StorageClasses.In(s.Copy) {
		objects, zonal = append(objects, class), zonal || len(class.AllowedTopologies) > 0
	}
	if s.storage != nil && (len(pods) > 0 || zonal) {
		for _, claim := range cluster.VolumeClaims.In(s.Copy) {
			objects = append(objects, claim)
		}
		for _, volume := range cluster.Volumes.In(s.Copy) {
			objects = append(objects, volume)
		}
	}
	sched, err := offline.Assemble(ctx, offline.Cluster{Objects: objects, Config: s.Setup.Scheduler})
	if err != nil {
		return nil, fmt.Errorf("cannot simulate the scheduler: %w", err)
	}
	w.shared = sched.Placement
	return w, nil
}

func (w *Workloads) request(ctx context.Context, pod *v1.Pod, d *Decision) workloads.Request {
	request := w.shared.ShareRequest(ctx, d.Profile.Name, pod, d.Rules.Sharing)
	request.Service = d.Situation.Service
	return request
}

// Share assigns a home to a waiting pod, which must have been passed to Survey.Workloads. The pod counts there from then on.
func (w *Workloads) Share(ctx context.Context, pod *v1.Pod, d *Decision) *zones.Share {
	request := w.request(ctx, pod, d)
	request.Pod = w.pods[pod]
	return new(w.shared.Workloads.Home(ctx, request).Share)
}

// Resolve returns the shares of any pod's workload, with the zones of an even spread filled in.
func (w *Workloads) Resolve(ctx context.Context, pod *v1.Pod, d *Decision) *zones.Sharing {
	return w.shared.Workloads.Resolve(w.request(ctx, pod, d))
}
