package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
)

func cpuSeconds(pids ...int) (sum float64, _ error) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		stat, err := process.Stat()
		if err != nil {
			return 0, err
		}
		sum += stat.CPUTime()
	}
	return sum, nil
}

// cpuMeter returns a function that reads the CPU seconds which the processes have used since this call.
func cpuMeter(pids ...int) func() (float64, error) {
	before, beforeErr := cpuSeconds(pids...)
	return func() (float64, error) {
		now, err := cpuSeconds(pids...)
		return now - before, errors.Join(beforeErr, err)
	}
}

// cpuWhenQuiet waits for work that trails the last Binding, such as Events, and returns the CPU seconds used so far.
func cpuWhenQuiet(ctx context.Context, s *localcluster.Scheduler) (float64, error) {
	used := -1.0
	err := wait.PollUntilContextTimeout(ctx, 300*time.Millisecond, 5*time.Minute, true, func(context.Context) (_ bool, err error) {
		before := used
		used, err = cpuSeconds(s.PID())
		return used-before < 0.015, err
	})
	return used, err
}

// freeze returns once every thread has stopped. On busy cores some run on after the signal, and would bind pods before anyone watches.
func freeze(ctx context.Context, s *localcluster.Scheduler) error {
	if err := syscall.Kill(s.PID(), syscall.SIGSTOP); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		threads, err := procfs.AllThreads(s.PID())
		return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
			stat, err := thread.Stat()
			return err != nil || stat.State != "T"
		}), err
	})
}

// watchOpenFiles samples them until most is called.
func watchOpenFiles(ctx context.Context, s *localcluster.Scheduler) (most func() (int, error)) {
	ctx, stop := context.WithCancel(ctx)
	process, err := procfs.NewProc(s.PID())
	var peak int
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for ; err == nil && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			var open int
			open, err = process.FileDescriptorsLen()
			peak = max(peak, open)
		}
	})
	return func() (int, error) {
		stop()
		sampling.Wait()
		return peak, err
	}
}

func peakMiB(s *localcluster.Scheduler) (float64, error) {
	process, err := procfs.NewProc(s.PID())
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmHWM) / (1 << 20), err
}

func describeMachine() string {
	model := runtime.GOARCH
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := proc.CPUInfo(); len(cpus) > 0 && cpus[0].ModelName != "" {
			model = cpus[0].ModelName
		}
	}
	return fmt.Sprintf("%d cores (%s), %s", runtime.NumCPU(), model, runtime.Version())
}
