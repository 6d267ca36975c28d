package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/records"
)

func newGroups(o *options) *cobra.Command {
	var everywhere bool
	cmd := &cobra.Command{
		Use:               "groups",
		Short:             "List the zones recorded for group-by groups",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			if everywhere {
				s.namespace = metav1.NamespaceAll
			}
			report, err := records.List(cmd.Context(), s.Cluster, s.setup, s.namespace, time.Now())
			if err != nil {
				return err
			}
			return o.answer(report, true)
		},
	}
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "List the groups of every namespace.")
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
		ValidArgsFunction: o.completeGroups,
		RunE: func(cmd *cobra.Command, names []string) error {
			if all == (len(names) > 0) {
				return errors.New("name groups as KEY=VALUE, or else pass --all")
			}
			s, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			listing, err := records.List(cmd.Context(), s.Cluster, s.setup, s.namespace, time.Now())
			if err != nil {
				return err
			}
			chosen := listing.Groups
			if !all {
				if chosen, err = listing.Choose(names); err != nil {
					return err
				}
			}
			// What was deleted before a failure must still be told.
			report, err := records.Reset(cmd.Context(), s.Cluster, chosen, dryRun)
			if err != nil && len(report.Groups) == 0 {
				return err
			}
			return errors.Join(o.answer(report, true), err)
		},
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
		Example: "  kubectl zone groups move -n ci execution-id=run-42 us-east-1b",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return o.completeGroups(cmd, args, typed)
			}
			return o.completeOpenZones(1)(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name one group as KEY=VALUE, and then its new zone")
			}
			s, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			if request.Policy, err = s.zonePolicy(profile); err != nil {
				return err
			}
			request.Namespace, request.Group, request.Zone = s.namespace, args[0], args[1]
			report, err := records.MoveGroup(cmd.Context(), s.Cluster, s.setup, request, time.Now())
			if err != nil {
				return err
			}
			return o.answer(report, true)
		},
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "List the members and ask the API server, but move nothing.")
	cmd.Flags().BoolVar(&request.AllowEmpty, "allow-empty", false, "Move to a zone that has no node, such as one that is scaled to zero.")
	addProfileFlag(cmd, &profile)
	return cmd
}
