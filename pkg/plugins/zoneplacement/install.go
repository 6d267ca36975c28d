package zoneplacement

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/gangs"
)

// Install hooks the plugin into a scheduler that was built with f.New and does not run yet.
//
// A Score plugin cannot guarantee a preference: in a large cluster most nodes
// are never scored, and other scores can outweigh it. So the scheduler is made
// to search one zone at a time.
func (f *Factory) Install(ctx context.Context, sched *scheduler.Scheduler) error {
	queue := requeue.MakePatient(sched, requeue.DefaultBackoff, clock.RealClock{})
	for _, p := range f.profiles {
		var err error
		// Any profile's handle will do: they share their queue, informers and waiting pods.
		f.gangs, err = gangs.NewCoordinator(ctx, p.handle, queue.ForTurns(), func(name string) bool { return f.profiles[name] != nil })
		if err != nil {
			return err
		}
		break
	}

	next := sched.NextEntity
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		f.lead()
		return next(logger)
	}

	schedulePod := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, pod *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		search := func() (scheduler.ScheduleResult, error) { return schedulePod(ctx, profile, state, pod) }
		p := f.profiles[profile.ProfileName()]
		if p == nil || cycle.Resizing(pod.Pod) {
			return search()
		}
		nodes, err := profile.SnapshotSharedLister().NodeInfos().List()
		if err != nil {
			return scheduler.ScheduleResult{}, err
		}
		d := p.decision(ctx, state, pod.Pod, nodes)
		f.current = d
		return p.searchInOrder(d, cycle.NotesOf(state), nodes, search)
	}

	handleFailure := sched.FailureHandler
	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, pod *framework.QueuedPodInfo, status *fwk.Status, nominated *fwk.NominatingInfo, start time.Time) {
		failed := pod.Pod // Once it is back in the queue, others may write to pod.
		handleFailure(ctx, profile, pod, status, nominated, start)
		if p := f.profiles[profile.ProfileName()]; p != nil {
			p.failed(failed, status, nominated)
		}
	}
	return nil
}

// searchInOrder ends with a search of every open zone, whose failure is the one
// that preemption and the pod's reason are based on.
func (p *plugin) searchInOrder(d *decision, notes *cycle.Notes, nodes []fwk.NodeInfo, search func() (scheduler.ScheduleResult, error)) (scheduler.ScheduleResult, error) {
	if d.refusal == nil && !notes.Exhaustive && len(d.plan.Order) > 0 {
		existing := p.index.Values(nodes, p.policy.Labels.Of)
		for _, zone := range d.plan.Order {
			if !existing.Has(zone) || !d.plan.Open.Admits(zone) {
				continue
			}
			d.scope = zones.Only([]string{zone}, "order of preference")
			notes.ZoneScope = d.scope.Key()
			result, err := search()
			if _, noFit := errors.AsType[*framework.FitError](err); !noFit {
				return result, err
			}
		}
	}
	d.scope = d.plan.Open
	notes.ZoneScope = d.scope.Key()
	return search()
}

// failed runs after the scheduler has handled a pod's failure.
func (p *plugin) failed(pod *v1.Pod, status *fwk.Status, nominated *fwk.NominatingInfo) {
	if pod.Spec.NodeName != "" {
		// The pod had been assumed onto a node, and this may be its binding goroutine.
		p.shared.gangs.Lost(pod)
		return
	}
	d := p.shared.current
	if d == nil || d.pod != pod.UID {
		return
	}
	nodeName := pod.Status.NominatedNodeName
	if nominated.Mode() == fwk.ModeOverride {
		nodeName = nominated.NominatedNodeName
	}
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	preempts, zone := err == nil, ""
	if preempts {
		zone = p.policy.Labels.Of(node.Node())
	}
	switch {
	case d.gang != nil && preempts && d.gang.MayPreempt:
		d.gang.Preempting(zone)
	case d.gang != nil:
		d.gang.Unfit(status.Message())
	case d.plan.FoundsGroup:
		p.shared.groups.Nominate(*d.rules.Group, p.policy.Labels, pod.UID, zone)
	}
}
