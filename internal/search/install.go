package search

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/owners"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/search/batching"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/search/failures"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nodeindex"
	"github.com/zone-scheduler/zone-scheduler/internal/search/nominations"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Options are what Install needs beyond the scheduler itself. Every field is optional.
type Options struct {
	// Config is the scheduler's configuration. Without it the scheduler may have unknown plugins, so the node index is the only shortcut.
	Config *schedulerconfig.KubeSchedulerConfiguration
	// ScoreInFull keeps pods from reusing each other's scores.
	ScoreInFull bool
	Clock       clock.WithDelayedExecution

	// OnLeading is called once, when this replica is about to take its first pod.
	OnLeading []func()
	// Pacer may delay the next pod.
	Pacer Pacer
	// OnFailure is told why a pod is back in the queue.
	OnFailure func(pod *v1.Pod, status *fwk.Status)
}

// Pacer keeps the scheduler from placing pods faster than their Bindings are sent.
type Pacer interface {
	AwaitRoom()
	Binding() (done func())
}

// Installed is the search of every profile, hooked into one scheduler.
type Installed struct {
	// Queue is the scheduler's queue.
	Queue *upstream.BackoffQueue

	opts       Options
	sched      *scheduler.Scheduler
	searches   map[string]*Search
	preemption *preemption
	lead       func()
	snapshot   snapshotLock
	precedence Precedence
}

// Install replaces the scheduler's choice of a node with the search. It must be called once, before the informers start.
func Install(ctx context.Context, sched *scheduler.Scheduler, opts Options) (*Installed, error) {
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	backoff, percentage := upstream.DefaultBackoff, (*int32)(nil)
	if file := opts.Config; file != nil {
		backoff = upstream.Backoff{Initial: time.Duration(file.PodInitialBackoffSeconds) * time.Second, Max: time.Duration(file.PodMaxBackoffSeconds) * time.Second}
		percentage = new(ptr.Deref(file.PercentageOfNodesToScore, 0))
	}
	in := &Installed{Queue: upstream.WrapQueue(sched, backoff, opts.Clock), opts: opts, sched: sched, searches: map[string]*Search{}}
	in.snapshot.token, in.snapshot.lent = make(chan struct{}, 1), make(chan struct{}, 1)
	for name, profile := range sched.Profiles {
		s := &Search{Profile: profile, algorithm: upstream.AlgorithmOf(sched, percentage), index: &nodeindex.Index{}, lentIndex: &nodeindex.Index{}}
		if routers := upstream.Plugins[Router](profile); len(routers) > 0 {
			s.router = routers[0]
		}
		if err := s.addShortcuts(ctx, opts); err != nil {
			return nil, err
		}
		in.searches[name] = s
	}
	var err error
	if in.preemption, err = newPreemption(ctx, sched, opts.Clock); err != nil {
		return nil, err
	}
	for _, s := range in.searches {
		s.nominations = in.preemption.foreign
	}
	in.preemption.knowsPlugins = opts.Config != nil
	in.lead = sync.OnceFunc(func() {
		in.AwaitSync(ctx)
		for _, start := range opts.OnLeading {
			start()
		}
	})
	upstream.Install(sched, hooks{in})
	return in, nil
}

func (s *Search) addShortcuts(ctx context.Context, opts Options) (err error) {
	if opts.Config == nil {
		return nil
	}
	// Under this feature gate a victim has its PodGroup's priority, which the cached results of preemption do not allow for.
	if !utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		s.failures = failures.New(s.Profile, opts.Clock)
	}
	for _, profile := range opts.Config.Profiles {
		if profile.SchedulerName != s.Profile.ProfileName() {
			continue
		}
		if upstream.SpreadsByDefault(s.Profile, profile.PluginConfig) {
			s.owners = owners.New(s.Profile.SharedInformerFactory())
		}
		if !opts.ScoreInFull {
			s.rankings, err = batching.New(ctx, s.Profile, profile.PluginConfig, opts.Clock)
		}
	}
	return err
}

// AwaitSync returns when the search has seen what the informers first listed, or ctx has ended.
func (in *Installed) AwaitSync(ctx context.Context) {
	cache.WaitFor(ctx, "", in.preemption.synced)
}

// Holds returns the reservations that keep room for the members of planned gangs.
func (in *Installed) Holds() *nominations.Holds { return &in.preemption.foreign.Holds }

// NodeNow returns a copy of a node from the scheduler's cache, or nil. Unlike the snapshot, it is safe to use at any time.
func (in *Installed) NodeNow(name string) fwk.NodeInfo { return upstream.CachedNode(in.sched, name) }

// RoomFreed is called when nominee's nomination or reservation ends. It requeues the pods that this may have kept off the node.
func (in *Installed) RoomFreed(ctx context.Context, nominee *v1.Pod) {
	roomFreed(ctx, in.sched, nominee)
}

// hooks implements upstream.Hooks.
type hooks struct{ *Installed }

// refusalKey carries a failed search's outcome to the step that decides on preemption.
const refusalKey cycle.Key[*Refusal] = "zone-scheduler.io/refusal"

// asideKey tells that step that the pod was set aside.
const asideKey cycle.Key[bool] = "zone-scheduler.io/aside"

func (h hooks) BetweenCycles() {
	h.snapshot.endCycle()
	h.Queue.CycleEnded()
	h.lead()
	if h.opts.Pacer != nil {
		h.opts.Pacer.AwaitRoom()
	}
}

func (h hooks) CycleBegins(entity framework.QueuedEntityInfo) {
	h.Queue.AttemptBegins(entity)
	h.snapshot.beginCycle()
}

func (h hooks) Search(ctx context.Context, profileName string, state fwk.CycleState, pod *v1.Pod) (scheduler.ScheduleResult, error) {
	s := h.searches[profileName]
	var deferring sets.Set[types.UID]
	// The cycle of one of Kubernetes' own PodGroups has pods of its own in the snapshot.
	if h.precedence != nil && !state.IsPodGroupSchedulingCycle() {
		if err := h.giveWay(ctx, s.Profile, pod); err != nil {
			return scheduler.ScheduleResult{}, err
		}
		if h.Queue.Overtakes(pod) && !cycle.Resizing(pod) {
			h.Queue.SetAside(pod.UID, "", 0)
			requeue.Activate(ctx, h.Queue.ForTurns(), []*v1.Pod{pod})
			return scheduler.ScheduleResult{}, endAside(state, pod)
		}
		deferring = h.precedence.Deferring(pod)
	}
	h.preemption.foreign.Align(s.Profile.SnapshotSharedLister().NodeInfos())
	h.preemption.foreign.Ignore(deferring)
	result, err := s.Run(ctx, state, pod)
	if result.Aside {
		return scheduler.ScheduleResult{}, endAside(state, pod)
	}
	if result.Refusal != nil {
		refusalKey.Write(state, result.Refusal)
		if err = result.Refusal.FitError; s.Profile.HasPostFilterPlugins() && !state.IsPodGroupSchedulingCycle() {
			return scheduler.ScheduleResult{}, err // NoNodeFits comes next.
		}
		if state.IsPodGroupSchedulingCycle() && result.Refusal.Diagnosis.PreFilterMsg != "" {
			upstream.PrepareGroupPostFilter(ctx, s.Profile, state, pod)
		}
	}
	if err != nil && s.router != nil {
		s.router.Unplaced(ctx, state, pod, nil)
	}
	return result.ScheduleResult, err
}

// endAside returns the only kind of error that kube-scheduler does not log.
func endAside(state fwk.CycleState, pod *v1.Pod) error {
	asideKey.Write(state, true)
	return &framework.FitError{Pod: pod, Diagnosis: framework.Diagnosis{NodeToStatus: framework.NewDefaultNodeToStatus()}}
}

func (h hooks) PutBack(ctx context.Context, profileName string, info *framework.QueuedPodInfo) bool {
	return h.Queue.PutBack(klog.FromContext(ctx), h.searches[profileName].Profile.SharedInformerFactory().Core().V1().Pods().Lister(), info)
}

func (h hooks) NoNodeFits(ctx context.Context, profileName string, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	s := h.searches[profileName]
	if aside, _ := asideKey.Read(state); aside {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	refusal, found := refusalKey.Read(state)
	if !found {
		return s.Profile.RunPostFilterPlugins(ctx, state, pod, refused)
	}
	return h.preemption.run(ctx, s, state, pod, refusal)
}

func (h hooks) Binding() (done func()) {
	if h.opts.Pacer == nil {
		return func() {}
	}
	return h.opts.Pacer.Binding()
}

func (h hooks) Failed(pod *v1.Pod, status *fwk.Status) {
	if s := h.searches[pod.Spec.SchedulerName]; s != nil && s.router != nil && pod.Spec.NodeName != "" {
		s.router.Lost(pod)
	}
	h.snapshot.failed(pod)
	if h.opts.OnFailure != nil {
		h.opts.OnFailure(pod, status)
	}
}
