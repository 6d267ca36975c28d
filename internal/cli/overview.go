package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/capacity"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/overview"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

func newZones(o *options) *cobra.Command {
	var notReady *string
	cmd := &cobra.Command{
		Use:               "zones",
		Short:             "Show each zone's state, nodes, room and pods, and the nodes that lack a zone or a field",
		Long:              `With -n, use and pods are those of that namespace. Free room is what all pods leave.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: o.reporting(toRead, func(ctx context.Context, s *session, _ []string) (output.Report, error) {
			if notReady != nil {
				return capacity.FindNotReady(s.Cluster, setup.ZoneLabels(s.setup.ProfileFor(o.profile)), *notReady)
			}
			return capacity.Survey(ctx, s.Cluster, s.setup, o.profile, s.givenNamespace, time.Now())
		}),
	}
	cmd.Flags().StringVar(&o.profile, "profile", "", "The profile whose zone labels and fields to use. Default: the first.")
	cmd.Flags().Func("not-ready", "Print only the names of this `zone`'s nodes that are not ready, to pass to kubectl.", func(zone string) error {
		notReady = &zone
		return nil
	})
	return cmd
}

func newWorkloads(o *options) *cobra.Command {
	var damage bool
	cmd := &cobra.Command{
		Use:               "workloads",
		Short:             "Show each workload's pods by zone, beside its shares, and who is away from home",
		Example:           "  kubectl zone workloads -A\n  kubectl zone workloads -A --damage\n  kubectl zone workloads -n shop -l app=web",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: o.reporting(toSimulate, func(ctx context.Context, s *session, _ []string) (output.Report, error) {
			if damage {
				return overview.SurveyDamage(ctx, s.Cluster, s.setup, s.namespace, o.selector, time.Now())
			}
			return overview.Survey(ctx, s.Cluster, s.setup, s.namespace, o.selector, time.Now())
		}),
	}
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "Show the workloads of every namespace.")
	o.addSelectorFlag(cmd, "Show only the workloads that have a pod with these labels. All of their pods are counted.")
	cmd.Flags().BoolVar(&damage, "damage", false, "Show only the workloads that lack ready pods, the worst first, on one screen.")
	return cmd
}
