package app

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

const (
	// With their Events and the watches, these fit the 100 streams of one connection to the API server.
	maxQuickBindings = 32
	// A Binding that takes longer counts only towards apiclient.MaxBindings, so that a few stuck pods hold up no others.
	slowBinding = 250 * time.Millisecond
)

// paceByBindings takes the next pod only while the API server keeps up. Running
// ahead binds nothing sooner: it opens a TLS connection for each extra request,
// and leaves longer for another scheduler to take the chosen room.
func paceByBindings(ctx context.Context, sched *scheduler.Scheduler, traffic *apiclient.Traffic) {
	inFlight := make(chan struct{}, maxQuickBindings)
	for name, profile := range sched.Profiles {
		sched.Profiles[name] = paced{profile, inFlight}
	}
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		inFlight <- struct{}{}
		<-inFlight
		traffic.AwaitRoomToBind(ctx)
		return next(logger)
	}
}

type paced struct {
	framework.Framework
	inFlight chan struct{}
}

func (p paced) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	select {
	case p.inFlight <- struct{}{}:
		leave := sync.OnceFunc(func() { <-p.inFlight })
		defer leave()
		defer time.AfterFunc(slowBinding, leave).Stop()
	default: // A pod that has its node never waits here.
	}
	return p.Framework.RunBindPlugins(ctx, state, pod, nodeName)
}
