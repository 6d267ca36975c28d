package app

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/backfill"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/nodeselector"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/zoneannotate"
	"github.com/zone-scheduler/zone-scheduler/pkg/plugins/zoneplacement"
)

// build stands in for upstream's Setup, which discards any config that it did not load itself.
func build(ctx context.Context, opts *commandOptions, cfg *config.Config) (*appconfig.CompletedConfig, *scheduler.Scheduler, error) {
	loaded := *opts.Options
	loaded.ConfigFile = ""
	base, err := loaded.Config(ctx)
	if err != nil {
		return nil, nil, err
	}
	traffic := apiclient.New(clock.RealClock{})
	if err := shapeClients(ctx, base, traffic); err != nil {
		return nil, nil, err
	}
	base.Authorization.Authorizer = unreadyWhenStalled(base.Authorization.Authorizer, traffic.Views)
	base.InformerFactory = newInformerFactory(base.Client, cfg, opts.trimCache)
	cc, file := base.Complete(), &base.ComponentConfig
	metrics.Register()
	go traffic.Views.Report(ctx)

	placement := zoneplacement.NewFactory(file.LeaderElection.ResourceNamespace)
	sched, err := scheduler.New(ctx, cc.Client, cc.InformerFactory, cc.DynInformerFactory, recorders(&cc),
		scheduler.WithFrameworkOutOfTreeRegistry(runtime.Registry{
			nodeselector.Name:  nodeselector.New,
			zoneplacement.Name: placement.New,
			zoneannotate.Name:  zoneannotate.New,
		}),
		scheduler.WithProfiles(file.Profiles...),
		scheduler.WithExtenders(file.Extenders...),
		scheduler.WithParallelism(file.Parallelism),
		scheduler.WithPercentageOfNodesToScore(file.PercentageOfNodesToScore),
		scheduler.WithPodInitialBackoffSeconds(file.PodInitialBackoffSeconds),
		scheduler.WithPodMaxBackoffSeconds(file.PodMaxBackoffSeconds),
		scheduler.WithPodMaxInUnschedulablePodsDuration(cc.PodMaxInUnschedulablePodsDuration),
		scheduler.WithComponentConfigVersion(file.APIVersion),
		scheduler.WithKubeConfig(cc.KubeConfig),
	)
	if err != nil {
		return nil, nil, err
	}
	if err := options.LogOrWriteConfig(klog.FromContext(ctx), "", file, file.Profiles); err != nil {
		return nil, nil, err
	}

	backoff := requeue.Backoff{Initial: time.Duration(file.PodInitialBackoffSeconds) * time.Second, Max: time.Duration(file.PodMaxBackoffSeconds) * time.Second}
	requeue.MakePatient(sched, backoff, clock.RealClock{})
	// Each wraps the one before, so a pod meets them from the bottom up.
	keepSampleSize(sched, file.PercentageOfNodesToScore)
	if opts.reuseScores {
		if err := reuseScores(ctx, sched, file.Profiles); err != nil {
			return nil, nil, err
		}
	}
	if err := placement.Install(ctx, sched); err != nil {
		return nil, nil, err
	}
	explainEveryNode(sched)
	refuseClaimsWithoutDRA(sched)
	if err := preemptBesideOthers(ctx, sched, cc.InformerFactory); err != nil {
		return nil, nil, err
	}
	paceByBindings(ctx, sched, traffic)
	if err := countWaitingPods(sched, cc.InformerFactory); err != nil {
		return nil, nil, err
	}

	controllers, err := newControllers(ctx, cfg, &cc, placement)
	if err != nil {
		return nil, nil, err
	}
	whenLeading(ctx, sched, controllers)
	reportStuckWatches(ctx, file.LeaderElection.ResourceNamespace)
	return &cc, sched, nil
}

type controller interface {
	Lead(ctx context.Context)
}

func newControllers(ctx context.Context, cfg *config.Config, cc *appconfig.CompletedConfig, placement *zoneplacement.Factory) ([]controller, error) {
	recorder := recorders(cc)(cfg.Profiles[0].Name)
	resolver, err := gate.NewController(ctx, cfg, cc.Client, cc.InformerFactory, recorder, placement.GroupZone)
	if err != nil {
		return nil, err
	}
	controllers := []controller{resolver, &namespaceWarner{namespaces: cc.InformerFactory.Core().V1().Namespaces().TypedInformer(), recorder: recorder}}
	for _, profile := range cfg.Profiles {
		if profile.Fields == nil || profile.Fields.Backfill == nil {
			continue
		}
		filler, err := backfill.NewController(ctx, profile.Fields, cc.Client, cc.InformerFactory)
		if err != nil {
			return nil, err
		}
		controllers = append(controllers, filler)
	}
	return controllers, nil
}

// whenLeading uses the first call of NextEntity, which comes on the leader once
// the caches have synced. Upstream's Run overwrites the election's own callbacks,
// and ends the process when the lease is lost.
func whenLeading(ctx context.Context, sched *scheduler.Scheduler, controllers []controller) {
	start := sync.OnceFunc(func() {
		for _, c := range controllers {
			c.Lead(apiclient.ForControllers(ctx))
		}
		klog.FromContext(ctx).Info("Caches are synced; scheduling pods")
	})
	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		start()
		return next(logger)
	}
}
