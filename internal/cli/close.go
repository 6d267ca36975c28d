package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/closing"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

func oneZone(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one zone")
	}
	return nil
}

func newClose(o *options) *cobra.Command {
	var request closing.Request
	var profile string
	cmd := &cobra.Command{
		Use:   "close ZONE",
		Short: "Keep new pods out of a zone, and end every hold-out for it",
		Long: `Keep new pods out of a zone, and end every hold-out for it.

Nothing is evicted, and no workload is changed. The pods of every scheduler that
wait for the zone, or would after a drain, are listed. Closing it again replaces
--for. The last zone is never closed.`,
		Example: `  kubectl zone close us-east-1c --dry-run
  kubectl zone close us-east-1c --for 4h`,
		Args:              oneZone,
		ValidArgsFunction: o.completeArgs(openZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("for") && (request.For < time.Second || request.For > outages.LongestClosing) {
				return fmt.Errorf("--for %s is not from 1s to 68 years; leave it out to close the zone until it is opened", request.For)
			}
			request.Zone = args[0]
			return o.close(cmd.Context(), request, profile)
		},
	}
	cmd.Flags().DurationVar(&request.For, "for", 0, "Open the zone again after this long, such as 4h. Default: only by kubectl zone open.")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "List the pods and ask the API server, but close nothing.")
	cmd.Flags().BoolVar(&request.AllowEmpty, "allow-empty", false, "Close a zone that has no node, such as one that is scaled to zero.")
	cmd.Flags().BoolVar(&request.Force, "force", false, "Write the closing although no leader Lease shows that the scheduler looks for it there.")
	addProfileFlag(cmd, &profile)
	return cmd
}

func (o *options) close(ctx context.Context, request closing.Request, profile string) error {
	s, err := o.connectToSimulate(ctx, nil)
	if err != nil {
		return err
	}
	policy, err := s.zonePolicy(profile)
	if err != nil {
		return err
	}
	request.Labels = policy.Labels
	report, err := closing.Close(ctx, s.Cluster, s.setup, request, time.Now())
	if err != nil {
		return err
	}
	if o.format == "" {
		report.Announce(output.NewPrinter(o.Out))
	}
	report.ListPods(ctx, s.Cluster, s.setup, s.namespace)
	return o.answer(report, true)
}

func newOpen(o *options) *cobra.Command {
	var dryRun bool
	var profile string
	cmd := &cobra.Command{
		Use:   "open ZONE",
		Short: "Let new pods into a zone that was closed",
		Long: `Let new pods into a zone that was closed.

No pod is moved. Name a record that is unreadable by its Lease.`,
		Args:              oneZone,
		ValidArgsFunction: o.completeArgs(closedZones),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			policy, err := s.zonePolicy(profile)
			if err != nil {
				return err
			}
			report, err := closing.Open(cmd.Context(), s.Cluster, s.setup, args[0], policy.Labels, dryRun, time.Now())
			if err != nil {
				return err
			}
			return o.answer(report, true)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Ask the API server, but open nothing.")
	addProfileFlag(cmd, &profile)
	return cmd
}

func addProfileFlag(cmd *cobra.Command, profile *string) {
	cmd.Flags().StringVar(profile, "profile", "", "The profile whose zone labels name the zone. Default: the first with ZonePlacement.")
}
