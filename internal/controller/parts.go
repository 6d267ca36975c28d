// Package controller has what the leader's loops have in common. Each is made before the informers start, and works once its Lead is called.
package controller

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// Parts are what a controller works with.
type Parts struct {
	Config    *config.Config
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	State     *cluster.State
	Recorder  events.EventRecorder
	Clock     clock.PassiveClock
	Simulator *simulate.Simulator
	// Resolve is placement's ResolveGated. The fields after it are used only for pods that have a share.
	Resolve     func(profile string, pod *v1.Pod, namespace *v1.Namespace) (_ *placement.Decision, known bool)
	AssignShare func(ctx context.Context, profile string, pod *v1.Pod, d *placement.Decision) (cost map[string]string)
	Workloads   *workloads.Cache
	Request     workloads.Requester
}

// NewPatchLimiter paces a controller's patches of running pods, because each is sent on to every watcher of pods in the cluster.
func NewPatchLimiter() flowcontrol.RateLimiter {
	const perSecond, burst = 20, 50
	return flowcontrol.NewTokenBucketRateLimiter(perSecond, burst)
}
