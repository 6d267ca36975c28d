package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/records"
)

func usage(right bool, advice string) error {
	if right {
		return nil
	}
	return errors.New(advice)
}

func newGroups(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "groups",
		Short:             "List the zones recorded for group-by groups",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: reporting(o, func(ctx context.Context, s *session, _ []string) (*records.Listing, error) {
			return records.List(ctx, s.Cluster, s.setup, s.namespace, time.Now())
		}),
	}
	cmd.Flags().BoolP(allNamespacesFlag, "A", false, "List the groups of every namespace.")
	cmd.AddCommand(newReset(o), newMove(o))
	return cmd
}

func newReset(o *options) *cobra.Command {
	var all, dryRun bool
	cmd := &cobra.Command{
		Use:   "reset (KEY=VALUE... | --all)",
		Short: "Delete a group's record, so that it may choose another zone",
		Long: `Delete a group's record, so that it may choose another zone.

No pod is touched. Members that are running still hold the group in their zone.
Name a record that is unreadable by its Lease.`,
		Example:           "  kubectl zone groups reset -n ci execution-id=run-42",
		ValidArgsFunction: o.completeArgs(groupNames),
		Args: func(_ *cobra.Command, names []string) error {
			return usage(all != (len(names) > 0), "name groups as KEY=VALUE, or else pass --all")
		},
		RunE: reporting(o, func(ctx context.Context, s *session, names []string) (*records.Deletion, error) {
			listing, err := records.List(ctx, s.Cluster, s.setup, s.namespace, time.Now())
			if err != nil {
				return nil, err
			}
			return listing.Reset(ctx, s.Cluster, names, dryRun)
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "Reset every group of the namespace.")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Ask the API server, but delete nothing.")
	return cmd
}

func newMove(o *options) *cobra.Command {
	var request records.MoveRequest
	var profile string
	cmd := &cobra.Command{
		Use:   "move KEY=VALUE ZONE",
		Short: "Give a group a new home, also while it runs",
		Long: `Give a group a new home, also while it runs.

No pod is touched. New members go to the new zone, and those that run stay where
they are until they are deleted, or their return-after moves them.`,
		Example:           "  kubectl zone groups move -n ci execution-id=run-42 us-east-1b",
		ValidArgsFunction: o.completeArgs(groupNames, openZones),
		Args: func(_ *cobra.Command, args []string) error {
			return usage(len(args) == 2, "name one group as KEY=VALUE, and then its new zone")
		},
		RunE: reporting(o, func(ctx context.Context, s *session, args []string) (_ *records.Move, err error) {
			if request.Policy, err = s.zonePolicy(profile); err != nil {
				return nil, err
			}
			request.Namespace, request.Group, request.Zone = s.namespace, args[0], args[1]
			return records.MoveGroup(ctx, s.Cluster, s.setup, request, time.Now())
		}),
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "List the members and ask the API server, but move nothing.")
	cmd.Flags().BoolVar(&request.AllowEmpty, "allow-empty", false, "Move to a zone that has no node, such as one that is scaled to zero.")
	addProfileFlag(cmd, &profile)
	return cmd
}
