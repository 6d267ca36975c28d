// Package assembly puts a scheduler together: kube-scheduler, the three plugins and the
// search. The binary, the simulator of kubectl zone and the unit tests all get theirs here.
package assembly

import (
	"context"

	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/nodeselector"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/zoneannotate"
)

// Parts are what a scheduler is made from.
type Parts struct {
	// Options.Config and Options.Clock are required.
	search.Options
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	// DynamicInformers may be nil.
	DynamicInformers dynamicinformer.DynamicSharedInformerFactory
	Recorders        profile.RecorderFactory
	// RecordNamespace is the namespace of the Leases that store each group's zone.
	RecordNamespace string
}

// Scheduler is ready to run once its informers have been started.
type Scheduler struct {
	*scheduler.Scheduler
	Search    *search.Installed
	Placement *placement.Shared

	informers informers.SharedInformerFactory
}

// New builds a scheduler. more are the options that the config file does not hold.
func New(ctx context.Context, parts Parts, more ...scheduler.Option) (*Scheduler, error) {
	file, s := parts.Config, &Scheduler{Placement: placement.NewShared(parts.RecordNamespace, parts.Clock), informers: parts.Informers}
	var err error
	s.Scheduler, err = scheduler.New(ctx, parts.Client, parts.Informers, parts.DynamicInformers, parts.Recorders, append([]scheduler.Option{
		scheduler.WithFrameworkOutOfTreeRegistry(runtime.Registry{
			nodeselector.Name: nodeselector.New,
			placement.Name:    s.Placement.New,
			zoneannotate.Name: zoneannotate.New,
		}),
		scheduler.WithProfiles(file.Profiles...),
		scheduler.WithExtenders(file.Extenders...),
		scheduler.WithParallelism(file.Parallelism),
		scheduler.WithPercentageOfNodesToScore(file.PercentageOfNodesToScore),
		scheduler.WithPodInitialBackoffSeconds(file.PodInitialBackoffSeconds),
		scheduler.WithPodMaxBackoffSeconds(file.PodMaxBackoffSeconds),
		scheduler.WithComponentConfigVersion(file.APIVersion),
	}, more...)...)
	if err != nil {
		return nil, err
	}
	s.Search, err = s.Placement.Install(ctx, s.Scheduler, parts.Options)
	return s, err
}

// Sync starts the informers, and returns when the scheduler has seen their first lists. The binary uses kube-scheduler's Run instead.
func (s *Scheduler) Sync(ctx context.Context) error {
	s.informers.Start(ctx.Done())
	if err := s.informers.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		return err
	}
	s.Search.AwaitSync(ctx)
	s.Placement.AwaitSync(ctx)
	return s.WaitForHandlersSync(ctx)
}
