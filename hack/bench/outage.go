package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
)

// maxWatchingCPU bounds what return-after adds to an idle leader, in milliseconds a second.
const maxWatchingCPU = 5

// settlingTime is twice the wait after which a new leader has looked at every workload once.
const settlingTime = 10 * time.Second

// outageRow is one scheduler placing a lost zone's pods again. Its figures are one for each run.
type outageRow struct {
	title                                  string
	pods                                   int
	seconds, cpuMillisPerPod, writesPerPod []float64
}

// watchingCost is a leader's CPU in milliseconds a second while nobody is away, and its writes to pods in both whiles.
type watchingCost struct{ Without, With, Writes float64 }

func measureOutage(ctx context.Context, opts options, all *results) error {
	if !opts.runs(watchingPart) && !opts.runs(lostZonePart) {
		return nil
	}
	r, err := newBareRig(ctx, "")
	if err != nil {
		return err
	}
	defer r.Stop()
	f, started := &fleet{rig: r}, time.Now()
	if err := f.create(ctx, opts.OutageNodes, opts.OutagePods); err != nil {
		return err
	}
	progress("outage       %d pods run on %d nodes, after %s", f.pods(), f.nodes, time.Since(started).Round(time.Second))
	if opts.runs(watchingPart) {
		all.Watching, err = f.measureWatching(ctx, time.Duration(opts.WatchingSeconds)*time.Second)
	} else {
		err = f.setReturnAfter(ctx)
	}
	if err == nil && opts.runs(lostZonePart) {
		all.Outage, err = f.measureLostZone(ctx, opts)
	}
	return err
}

// measureWatching leaves return-after on every pod.
func (f *fleet) measureWatching(ctx context.Context, while time.Duration) (*watchingCost, error) {
	without, writesWithout, err := f.idleLeader(ctx, while)
	if err != nil {
		return nil, err
	}
	if err := f.setReturnAfter(ctx); err != nil {
		return nil, err
	}
	with, writesWith, err := f.idleLeader(ctx, while)
	progress("watching     %.1f ms of CPU a second with return-after, %.1f without", with, without)
	return &watchingCost{Without: without, With: with, Writes: writesWithout + writesWith}, err
}

// idleLeader counts writes from the leader's start, and CPU once it has settled.
func (f *fleet) idleLeader(ctx context.Context, while time.Duration) (cpuMillisPerSecond, writes float64, _ error) {
	writesBefore, err := f.podWrites(ctx)
	if err != nil {
		return 0, 0, err
	}
	s, err := f.lead(ctx, ours)
	if err != nil {
		return 0, 0, err
	}
	defer s.Kill()
	time.Sleep(settlingTime)
	start, quietErr := cpuWhenQuiet(ctx, s)
	time.Sleep(while)
	end, cpuErr := cpuSeconds(s.PID())
	writesAfter, writesErr := f.podWrites(ctx)
	m, err := s.Metrics(ctx)
	away, sumErr := m.Sum("zone_scheduler_pods_away")
	if away > 0 {
		err = fmt.Errorf("%v pods count as away in an even cluster", away)
	}
	return 1000 * (end - start) / while.Seconds(), writesAfter - writesBefore, errors.Join(err, sumErr, quietErr, cpuErr, writesErr)
}

// lead returns a fresh scheduler that holds the lease.
func (r *rig) lead(ctx context.Context, who contender) (*localcluster.Scheduler, error) {
	s, err := r.standby(ctx, who, "")
	if err != nil {
		return nil, err
	}
	if err = r.release(ctx); err == nil {
		err = s.AwaitAtLeast(ctx, 1, "leader_election_master_status")
	}
	if err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

func (f *fleet) measureLostZone(ctx context.Context, opts options) ([]outageRow, error) {
	lost, err := f.loseZone(ctx)
	if err != nil {
		return nil, err
	}
	rows := map[contender]*outageRow{
		stock: {title: "stock, with a hard zone spread that honours taints", pods: len(lost)},
		ours:  {title: "ours, with `spread: even` and `return-after`", pods: len(lost)},
	}
	for run := range opts.Runs {
		for turn, who := range inTurn(run) {
			if run+turn > 0 {
				if err := f.deleteReplacements(ctx, lost); err != nil {
					return nil, err
				}
			}
			if err := rows[who].measure(ctx, f, who, lost, opts.profile); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", lostZonePart, who.name, err)
			}
		}
	}
	return []outageRow{*rows[stock], *rows[ours]}, nil
}

func (row *outageRow) measure(ctx context.Context, f *fleet, who contender, lost []int, profileDir string) error {
	writesBefore, err := f.podWrites(ctx)
	if err != nil {
		return err
	}
	s, err := f.lead(ctx, who)
	if err != nil {
		return err
	}
	defer s.Kill()
	if who == ours {
		if err := s.AwaitAtLeast(ctx, 1, "zone_scheduler_zone_out_of_service", "zone="+lostZone); err != nil {
			return err
		}
		time.Sleep(settlingTime)
	}
	cpuBefore, err := cpuWhenQuiet(ctx, s)
	if err != nil {
		return err
	}
	saveProfile := startProfile(ctx, s, profileDir, lostZonePart+"-"+who.name)
	pods, elapsed, err := f.replace(ctx, who, lost)
	if err != nil {
		return fmt.Errorf("%w\n%s", err, s.LogTail())
	}
	if who == ours {
		time.Sleep(mendingTime)
	}
	cpuAfter, cpuErr := cpuWhenQuiet(ctx, s)
	writesAfter, writesErr := f.podWrites(ctx)
	cpu, writes := 1000*(cpuAfter-cpuBefore)/float64(len(lost)), (writesAfter-writesBefore)/float64(len(lost))
	row.seconds, row.cpuMillisPerPod, row.writesPerPod = append(row.seconds, elapsed.Seconds()), append(row.cpuMillisPerPod, cpu), append(row.writesPerPod, writes)
	progress("%-12s %-18s %d pods placed again in %.1f s, with %.2f ms and %.2f writes a pod", lostZonePart, who.name, len(lost), elapsed.Seconds(), cpu, writes)
	return errors.Join(cpuErr, writesErr, f.checkReplacements(pods), saveProfile())
}

// replace creates a pod for each lost one, and returns the time from the first creation to the last Binding.
func (f *fleet) replace(ctx context.Context, who contender, lost []int) ([]*v1.Pod, time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var started time.Time
	pods, _, err := f.watchBindings(ctx, len(lost), func() error {
		started = time.Now()
		go func() {
			if err := f.createPods(ctx, len(lost), func(i int) *v1.Pod { return f.replacement(lost[i], who) }); err != nil {
				stop(err)
			}
		}()
		return nil
	})
	return pods, time.Since(started), errors.Join(err, context.Cause(ctx))
}

func (f *fleet) deleteReplacements(ctx context.Context, lost []int) error {
	return parallel(ctx, len(lost), func(i int) error {
		return f.Client.CoreV1().Pods(namespace).Delete(ctx, replacementName(lost[i]), metav1.DeleteOptions{})
	})
}
