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

// Workloads is that of a scheduler in memory.
type Workloads struct {
	shared *placement.Shared
	// pods are as it knows them, by those that it was given.
	pods map[*v1.Pod]*v1.Pod
}

// Workloads starts one that counts only these pods, until ctx ends. Those that replaced is true for count as new pods.
func (s *Survey) Workloads(ctx context.Context, pods []*v1.Pod, replaced func(*v1.Pod) bool) (*Workloads, error) {
	l := &Workloads{pods: map[*v1.Pod]*v1.Pod{}}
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
		l.pods[pod], objects = &known, append(objects, &known)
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
	l.shared = sched.Placement
	return l, nil
}

func (l *Workloads) request(ctx context.Context, pod *v1.Pod, d *Decision) workloads.Request {
	request := l.shared.ShareRequest(ctx, d.Profile.Name, pod, d.Rules.Sharing)
	request.Service = d.Situation.Service
	return request
}

// Share gives one of its pods, which has no node, its home. The pod counts there from now on.
func (l *Workloads) Share(ctx context.Context, pod *v1.Pod, d *Decision) *zones.Share {
	request := l.request(ctx, pod, d)
	request.Pod = l.pods[pod]
	return new(l.shared.Workloads.Home(ctx, request).Share)
}

// Resolve returns the shares of any pod's workload, in which an even spread has its zones.
func (l *Workloads) Resolve(ctx context.Context, pod *v1.Pod, d *Decision) *zones.Sharing {
	return l.shared.Workloads.Resolve(l.request(ctx, pod, d))
}
