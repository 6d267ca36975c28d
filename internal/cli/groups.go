package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/records"
)

func newGroups(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "groups",
		Short:             "List the zones recorded for group-by groups",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: o.reporting(toRead, func(ctx context.Context, s *session, _ []string) (output.Report, error) {
			return records.List(ctx, s.Cluster, s.setup, s.namespace, time.Now())
		}),
	}
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "List the groups of every namespace.")
	cmd.AddCommand(newReset(o), newMove(o))
	return cmd
}

func newReset(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset (KEY=VALUE... | --all)",
		Short: "Delete a group's record, so that it may choose another zone",
		Long: `No pod is touched. Members that are running still hold the group in their zone.
Name a record that is unreadable by its Lease.`,
		Example:           "  kubectl zone groups reset -n ci execution-id=run-42",
		ValidArgsFunction: o.completeArgs(groupNames),
		Args: func(_ *cobra.Command, names []string) error {
			return usage(o.all != (len(names) > 0), "name groups as KEY=VALUE, or else pass --all")
		},
		RunE: o.reporting(toRead, func(ctx context.Context, s *session, names []string) (output.Report, error) {
			listing, err := records.List(ctx, s.Cluster, s.setup, s.namespace, time.Now())
			if err != nil {
				return nil, err
			}
			deletion, err := listing.Reset(ctx, s.Cluster, names, o.dryRun)
			if err != nil && len(deletion.Groups) > 0 {
				_ = o.answer(deletion, true) // It says what was done before the error.
			}
			return deletion, err
		}),
	}
	cmd.Flags().BoolVar(&o.all, "all", false, "Reset every group of the namespace.")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Ask the API server, but delete nothing.")
	return cmd
}

func newMove(o *options) *cobra.Command {
	var move records.Move
	cmd := &cobra.Command{
		Use:   "move KEY=VALUE ZONE",
		Short: "Give a group a new home, also while it runs",
		Long: `No pod is touched. New members go to the new zone, and those that run stay where
they are until they are deleted, or their return-after moves them.`,
		Example:           "  kubectl zone groups move -n ci execution-id=run-42 us-east-1b",
		ValidArgsFunction: o.completeArgs(groupNames, openZones),
		Args: func(_ *cobra.Command, args []string) error {
			return usage(len(args) == 2, "name one group as KEY=VALUE, and then its new zone")
		},
		RunE: o.reporting(toRead, func(ctx context.Context, s *session, args []string) (output.Report, error) {
			policy, err := s.zonePolicy(o.profile)
			if err != nil {
				return nil, err
			}
			move.Namespace, move.Group, move.Zone = s.namespace, args[0], args[1]
			return &move, move.Do(ctx, s.Cluster, s.setup, policy, time.Now())
		}),
	}
	cmd.Flags().BoolVar(&move.DryRun, "dry-run", false, "List the members and ask the API server, but move nothing.")
	cmd.Flags().BoolVar(&move.AllowEmpty, "allow-empty", false, "Move to a zone that has no node, such as one that is scaled to zero.")
	o.addProfileFlag(cmd)
	return cmd
}
