// Package app is the scheduler's command: it reads flags and config, and wires the clients, the scheduler and the controllers together.
package app

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/term"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"
	kubescheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/features"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/version"
)

// drainTimeout is how long a stopping scheduler goes on binding gangs that have passed Permit. The kubelet kills it after 30 seconds by default.
const drainTimeout = 20 * time.Second

type commandOptions struct {
	*options.Options
	trimCache, reuseScores bool
}

// NewCommand returns the scheduler's command, which takes every flag of kube-scheduler.
func NewCommand() *cobra.Command {
	opts := &commandOptions{Options: options.NewOptions()}
	cmd := &cobra.Command{
		Use: config.Name,
		Long: `zone-scheduler runs beside the default scheduler. It places pods that set
schedulerName: zone-scheduler, and writes facts about their node on the Binding,
so the downward API has them when the containers first start.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if requested := cmd.Flags().Lookup("version").Value.String(); requested == string(verflag.VersionTrue) || requested == string(verflag.VersionRaw) {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (Kubernetes %s)\n", config.Name, version.Get(), version.Kubernetes())
				return err
			}
			verflag.PrintAndExitIfRequested()
			if err := opts.ComponentGlobalsRegistry.Set(); err != nil {
				return err
			}
			if err := logsapi.ValidateAndApply(opts.Logs, utilfeature.DefaultFeatureGate); err != nil {
				return err
			}
			cliflag.PrintFlags(cmd.Flags())
			ctx, resign := context.WithCancel(server.SetupSignalContext())
			defer resign()
			if err := run(ctx, opts, resign); ctx.Err() == nil {
				return err
			}
			return nil // Upstream reports a requested stop as an error.
		},
	}
	sets := opts.Flags
	sets.FlagSet("misc").BoolVar(&opts.trimCache, "trim-cache", true,
		"Keep only what scheduling reads of pods that have a node. It is off where an extender is configured, since that may read more.")
	sets.FlagSet("misc").BoolVar(&opts.reuseScores, "reuse-scores", true,
		"Let pods of the same shape share node scores for up to half a second. Filters always run.")
	verflag.AddFlags(sets.FlagSet("global"))
	globalflag.AddGlobalFlags(sets.FlagSet("global"), cmd.Name(), logs.SkipLoggingConfigurationFlags())
	for _, set := range sets.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	correctHelp(cmd)
	width, _, _ := term.TerminalSize(cmd.OutOrStdout()) // Without a terminal, help is not wrapped.
	cliflag.SetUsageAndHelpFunc(cmd, *sets, width)
	return cmd
}

func run(ctx context.Context, opts *commandOptions, resign func()) error {
	// Load the config first, so that a bad one is reported even with no API server.
	cfg, err := loadConfig(opts)
	if err != nil {
		return err
	}
	if opts.WriteConfigTo != "" {
		return options.LogOrWriteConfig(klog.FromContext(ctx), opts.WriteConfigTo, cfg.Scheduler, cfg.Scheduler.Profiles)
	}
	if cfg.Scheduler.LeaderElection.LeaderElect && utilfeature.DefaultFeatureGate.Enabled(features.CoordinatedLeaderElection) {
		return errors.New("the feature gate CoordinatedLeaderElection would make this scheduler a candidate for the default scheduler's lease: turn it off")
	}
	klog.FromContext(ctx).Info("Starting zone-scheduler", "version", version.Get(), "kubernetes", version.Kubernetes())
	changed, err := matchServer(ctx, opts, cfg.Scheduler.ClientConnection.Kubeconfig)
	if err != nil {
		return err
	}
	if changed {
		// The default plugins depend on the feature gates.
		if cfg, err = loadConfig(opts); err != nil {
			return err
		}
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	stopsAtOnce := context.AfterFunc(ctx, stop)
	completed, sched, err := build(running, opts, cfg, resign)
	if err != nil || !stopsAtOnce() {
		return err
	}
	context.AfterFunc(ctx, func() {
		defer stop()
		draining, giveUp := context.WithTimeout(running, drainTimeout)
		defer giveUp()
		sched.Placement.Drain(draining)
	})
	utilfeature.DefaultMutableFeatureGate.AddMetrics()
	opts.ComponentGlobalsRegistry.AddMetrics()
	return kubescheduler.Run(running, completed, sched.Scheduler)
}
