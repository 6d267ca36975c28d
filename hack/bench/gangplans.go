package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// maxLongestWait bounds how long planning may hold up a pod, in milliseconds.
const maxLongestWait = 1000

// hardPlanRow is a gang that is costly to plan. Its figures are from one run.
type hardPlanRow struct {
	title   string
	members int
	shape   sample.Option
	// fits is whether it is bound in the end, and preempts whether every node is taken at first.
	fits, preempts bool

	// elapsed runs from the PodGroup's creation to its last Binding, or its refusal.
	elapsed time.Duration
	// waits are those of the small pods meanwhile, in milliseconds. planningWaits end at the gang's first Binding.
	waits, planningWaits []float64
}

const hardPlanClasses = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 100}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: first}, value: 200}`

func (r *rig) hardPlans(ctx context.Context, opts options, into *gangResults) error {
	if err := r.Apply(ctx, namespace, []byte(hardPlanClasses)); err != nil {
		return err
	}
	largestZone := (opts.Nodes + len(zoneNames) - 1) / len(zoneNames)
	oneToANode := sample.All(sample.Label("app", "apart"), sample.Shuns(v1.LabelHostname, "app=apart"))
	// The row that preempts comes last, since it leaves the nodes taken.
	for _, row := range []hardPlanRow{
		{title: "one node too large for any zone", members: largestZone + 1, shape: wholeNode},
		{title: "one to a node by anti-affinity", members: opts.HardGang, shape: oneToANode, fits: true},
		{title: "evicts a pod for each member", members: opts.HardGang, shape: sample.All(wholeNode, sample.PriorityClass("urgent")), fits: true, preempts: true},
	} {
		if err := r.planHard(ctx, opts, &row, fmt.Sprint(hardPlanPart, "-", len(into.Hard))); err != nil {
			return fmt.Errorf("%s: %w", row.title, err)
		}
		into.Hard = append(into.Hard, row)
	}
	return nil
}

// planHard creates the PodGroup last, so that the small pods meet its planning and not its members' arrival.
func (r *rig) planHard(ctx context.Context, opts options, row *hardPlanRow, profileName string) error {
	if row.preempts {
		if err := r.fillNodes(ctx); err != nil {
			return err
		}
	}
	s, err := r.start(ctx, ours, "--leader-elect=false")
	if err != nil {
		return err
	}
	defer s.Kill()
	gang := scenario{ours: inGangsOf(row.members, sample.All(row.shape, inRackOrInZone))}
	if err := errors.Join(r.setPodGroups(ctx, 0, 0, ""), r.addWaitingPods(ctx, s, row.members, gang)); err != nil {
		return err
	}

	saveProfile := startProfile(ctx, s, opts.profile, profileName)
	var passed passages
	var waitsErr error
	var passing sync.WaitGroup
	undecided, decide := context.WithCancel(ctx)
	passing.Go(func() {
		// They outrank the gang, which would otherwise be right to go first.
		passed, waitsErr = r.smallPodsUntil(ctx, time.Second/4, sample.PriorityClass("first"), func(sent int) bool { return undecided.Err() != nil && sent >= opts.PassersBy })
	})
	started := time.Now()
	binding, err := r.awaitDecision(ctx, s, row)
	row.elapsed = time.Since(started)
	decide()
	passing.Wait()
	row.waits, row.planningWaits = passed.waitsUntil(time.Now()), passed.waitsUntil(started.Add(row.elapsed-binding))
	if err := errors.Join(err, waitsErr, saveProfile()); err != nil {
		return fmt.Errorf("%w\n%s", err, s.LogTail())
	}
	progress("%s %d members, %s: decided after %s; a small pod waits %.0f ms at most", hardPlanPart, row.members, row.title, row.elapsed.Round(time.Millisecond), slices.Max(row.waits))
	s.Kill()
	return r.clear(ctx, row.members)
}

// awaitDecision creates the PodGroup. It returns the time from the gang's first Binding to its last.
func (r *rig) awaitDecision(ctx context.Context, s *localcluster.Scheduler, row *hardPlanRow) (time.Duration, error) {
	create := func() error { return r.setPodGroups(ctx, 1, row.members, "") }
	if row.fits {
		_, binding, err := r.watchBindings(ctx, row.members, create)
		return binding, err
	}
	if err := create(); err != nil {
		return 0, err
	}
	return 0, s.AwaitAtLeast(ctx, 1, "zone_scheduler_pod_group_rounds_total", "result=no_room")
}
