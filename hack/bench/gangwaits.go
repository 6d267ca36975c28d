package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// maxAddedWait bounds what waiting gangs add to a small pod's median wait, in milliseconds.
const maxAddedWait = 100

// waitingGangs is what gangs that do not fit cost.
type waitingGangs struct {
	// alone and behind are a small pod's median waits in milliseconds, one for each run.
	alone, behind []float64
	// restingWrites are made while nothing changes, and restingCPU is in milliseconds a second.
	restingWrites, restingCPU float64
}

func (w *waitingGangs) added() float64 { return median(w.behind) - median(w.alone) }

func (r *rig) waitingGangs(ctx context.Context, opts options, into *gangResults) error {
	s, err := r.start(ctx, ours, "--leader-elect=false")
	if err != nil {
		return err
	}
	defer s.Kill()
	var w waitingGangs
	if w.alone, err = r.medianWaits(ctx, opts); err != nil {
		return err
	}
	members := opts.WaitingGangs * opts.WaitingMembers
	gangs := scenario{ours: inGangsOf(opts.WaitingMembers, sample.Extended(scarce, 1))}
	if err := errors.Join(r.setPodGroups(ctx, opts.WaitingGangs, opts.WaitingMembers, ""), r.addWaitingPods(ctx, s, members, gangs)); err != nil {
		return err
	}
	if w.restingWrites, w.restingCPU, err = r.costOfRest(ctx, s, opts.RestingSeconds); err != nil {
		return err
	}
	saveProfile := startProfile(ctx, s, opts.profile, waitingGangsPart)
	if w.behind, err = r.medianWaits(ctx, opts); err != nil {
		return err
	}
	into.Waiting = &w
	progress("%s a small pod waits %.0f ms, against %.0f alone; %.0f writes at rest", waitingGangsPart, median(w.behind), median(w.alone), w.restingWrites)
	err = saveProfile()
	s.Kill()
	return errors.Join(err, r.clear(ctx, members))
}

// medianWaits has one figure for each run of small pods, two a second.
func (r *rig) medianWaits(ctx context.Context, opts options) (medians []float64, _ error) {
	for range opts.Runs {
		passed, err := r.smallPodsUntil(ctx, time.Second/2, sample.All(), func(sent int) bool { return sent == opts.PassersBy })
		if err != nil {
			return nil, err
		}
		medians = append(medians, median(passed.waitsUntil(time.Now())))
	}
	return medians, nil
}

// costOfRest changes nothing for so many seconds.
func (r *rig) costOfRest(ctx context.Context, s *localcluster.Scheduler, seconds int) (writes, cpuMillisPerSecond float64, _ error) {
	writesBefore, writesErr := r.allWrites(ctx)
	cpuBefore, cpuErr := cpuSeconds(s.PID())
	time.Sleep(time.Duration(seconds) * time.Second)
	cpuAfter, laterCPUErr := cpuSeconds(s.PID())
	writesAfter, laterWritesErr := r.allWrites(ctx)
	return writesAfter - writesBefore, 1000 * (cpuAfter - cpuBefore) / float64(seconds), errors.Join(writesErr, cpuErr, laterCPUErr, laterWritesErr)
}

// addWaitingPods returns once the scheduler has turned them all down, and has no more to say.
func (r *rig) addWaitingPods(ctx context.Context, s *localcluster.Scheduler, count int, pods scenario) error {
	if err := r.createPods(ctx, count, func(i int) *v1.Pod { return pods.pod(i, ours) }); err != nil {
		return err
	}
	if err := s.AwaitAtLeast(ctx, count, "zone_scheduler_pods_waiting"); err != nil {
		return err
	}
	err := s.Await(ctx, func(ctx context.Context) error {
		m, err := s.Metrics(ctx)
		if err != nil {
			return err
		}
		queued, err := m.SumAny("scheduler_pending_pods", []string{"queue=active", "queue=backoff"})
		if queued > 0 {
			return errors.New("not all pods have been tried")
		}
		return err
	})
	_, quietErr := cpuWhenQuiet(ctx, s)
	return errors.Join(err, quietErr)
}

// allWrites counts the requests to change a pod, a PodGroup or an Event, whoever sent them.
func (r *rig) allWrites(ctx context.Context) (writes float64, _ error) {
	m, err := r.Metrics(ctx)
	for _, resource := range []string{"pods", "podgroups", "events"} {
		sum, sumErr := m.SumAny("apiserver_request_total", []string{"verb=POST", "verb=PUT", "verb=PATCH", "verb=APPLY", "verb=DELETE"}, "resource="+resource)
		writes, err = writes+sum, cmp.Or(err, sumErr)
	}
	return writes, err
}

// passages are small pods that came, and waited to be bound.
type passages []passage

type passage struct {
	created time.Time
	wait    time.Duration
}

// waitsUntil returns how many milliseconds each pod had waited by then.
func (all passages) waitsUntil(end time.Time) (waits []float64) {
	for _, p := range all {
		waits = append(waits, 1000*max(0, min(p.wait, end.Sub(p.created))).Seconds())
	}
	return waits
}

// smallPodsUntil passes a small pod through the cluster at each interval.
func (r *rig) smallPodsUntil(ctx context.Context, interval time.Duration, shape sample.Option, enough func(sent int) bool) (passed passages, err error) {
	var passing sync.WaitGroup
	var mu sync.Mutex
	for sent := 0; ctx.Err() == nil && !enough(sent); sent++ {
		passing.Go(func() {
			created := time.Now()
			wait, podErr := r.passPod(ctx, sample.Pod(fmt.Sprint(smallPrefix, sent), sample.CPU("100m"), shape))
			mu.Lock()
			defer mu.Unlock()
			passed, err = append(passed, passage{created, wait}), errors.Join(err, podErr)
		})
		time.Sleep(interval)
	}
	passing.Wait()
	return passed, errors.Join(err, ctx.Err())
}
