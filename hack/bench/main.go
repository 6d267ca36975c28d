// Command bench measures zone-scheduler beside kube-scheduler on one real API server.
// docs/performance.md explains the method. It reads /proc, and so needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
)

// plan is how much is measured.
type plan struct {
	Nodes, Pods, Runs                    int
	MemoryNodes, MemoryPods              int
	BacklogNodes, BacklogPods, SmallPods int
	IdleSeconds                          int
}

type options struct {
	plan
	only             *regexp.Regexp
	oldEtcd, profile string
}

func main() {
	opts := options{plan: plan{Nodes: 5000, Pods: 1000, MemoryNodes: 2000, MemoryPods: 20000, BacklogNodes: 1000, BacklogPods: 2000, SmallPods: 7, IdleSeconds: 20}}
	flag.IntVar(&opts.Runs, "runs", 3, "Runs of each scheduler for each figure.")
	flag.StringVar(&opts.oldEtcd, "old-etcd", "", "An etcd without streamed lists, such as 3.4, to measure memory on as well.")
	flag.StringVar(&opts.profile, "profile", "", "A directory for a CPU profile of each scenario. Profiling disturbs the figures.")
	only := flag.String("only", "", "A regular expression for the scenarios and sections (limit, scaling, idle, backlog, memory) to run.")
	smoke := flag.Bool("smoke", false, "Run everything once, very small, and hold it to no target.")
	publish := flag.Bool("publish", false, "Write the results into docs/.")
	flag.Parse()
	if *smoke {
		opts.plan = plan{Nodes: 200, Pods: 30, Runs: 1, MemoryNodes: 20, MemoryPods: 100, BacklogNodes: 10, BacklogPods: 20, SmallPods: 2, IdleSeconds: 1}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts, *only, *smoke, *publish)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, only string, smoke, publish bool) (err error) {
	if opts.only, err = regexp.Compile(only); err != nil {
		return err
	}
	if publish && (smoke || only != "") {
		return errors.New("-publish needs a whole run")
	}
	all := &results{Plan: opts.plan, Machine: describeMachine()}
	if err := errors.Join(measureSpeed(ctx, opts, all), measureBacklog(ctx, opts, all), measureMemory(ctx, opts, all)); err != nil {
		return err
	}
	fmt.Print(all.markdown())
	if publish {
		if err := all.publish(); err != nil {
			return err
		}
	}
	if missed := all.missed(); len(missed) > 0 && !smoke {
		return fmt.Errorf("targets missed: %s", strings.Join(missed, "; "))
	}
	return nil
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
