package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/adopt"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// adoptFlags are a request as it was typed.
type adoptFlags struct {
	adopt.Request
	files, assignments []string
	selector           string
	all, everywhere    bool
}

func newAdopt(o *options) *cobra.Command {
	var f adoptFlags
	cmd := &cobra.Command{
		Use:   "adopt (KIND/NAME... | --all | -f FILE)",
		Short: "Put workloads on this scheduler, or take that back",
		Long: `Put workloads on this scheduler, or take that back.

It changes their pod templates, so their pods restart. It refuses what check
would, and refuses while the scheduler has no leader.

With -f it prints the manifests with the same change and no other, as a Helm
post-renderer must, and sends no request.`,
		Example: `  kubectl zone adopt deployment/web --set spread=even --set return-after=10m --dry-run
  kubectl zone adopt --all -n shop --gate --set spread=even
  kubectl zone adopt --undo --all -A
  helm template ./chart | kubectl zone adopt -f - --set spread=even`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(f.checkUsage(args, o.format), f.parse(args)); err != nil {
				return err
			} else if len(f.files) > 0 {
				return o.adoptStream(f)
			}
			return reporting(o, func(ctx context.Context, s *session, _ []string) (*adopt.Report, error) {
				return o.adoptLive(ctx, s, f.Request)
			})(cmd, args)
		},
	}
	addFilenameFlag(cmd, &f.files)
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "Take every workload of the namespace.")
	flags.BoolVarP(&f.everywhere, allNamespacesFlag, "A", false, "With --all or -l, take those of every namespace but kube-system.")
	flags.StringVarP(&f.selector, "selector", "l", "", "Take the workloads that have these labels.")
	flags.StringArrayVar(&f.assignments, "set", nil, "A setting for the pods as NAME=VALUE, such as spread=even. May be repeated.")
	flags.BoolVar(&f.Gate, "gate", false, "Add the scheduling gate instead, and leave the pods their scheduler.")
	flags.StringVar(&f.Profile, "profile", "", "The schedulerName to give. Default: the first profile's.")
	flags.BoolVar(&f.DryRun, "dry-run", false, "Show the change and ask the API server, but change nothing.")
	flags.BoolVar(&f.Undo, "undo", false, "Put back what adopt has changed.")
	flags.BoolVar(&f.Force, "force", false, "Go on though the scheduler has no leader, or a workload has another scheduler, or a named one an operator. With --undo, put back fields that were edited since too.")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("set", func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
		for _, definition := range settings.Definitions() {
			names = append(names, string(definition.Name)+"=")
		}
		return names, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
	}))
	return cmd
}

func (f *adoptFlags) checkUsage(args []string, format output.Format) error {
	switch sweeps, streams := f.all || f.selector != "", len(f.files) > 0; {
	case len(args) > 0 && (sweeps || f.everywhere):
		return errors.New("name workloads, or else pass --all or -l; -A goes with those")
	case len(args) == 0 && !sweeps && !streams:
		return errors.New("name workloads as KIND/NAME, or pass --all, -l or -f")
	case f.Undo && streams:
		return errors.New("--undo does not go with -f, which keeps no record: apply the manifests without adopt")
	case f.Undo && (f.Gate || f.Profile != "" || len(f.assignments) > 0):
		return errors.New("--undo puts everything back, so it takes no --set, --gate or --profile")
	case f.Gate && f.Profile != "":
		return errors.New("--gate leaves the pods their scheduler, so it takes no --profile")
	case streams && format != "":
		return errors.New("-f prints the manifests as they are written, so it takes no -o")
	}
	return nil
}

func (f *adoptFlags) parse(args []string) (err error) {
	if f.Selector, err = labels.Parse(f.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if f.Names, err = adopt.ParseNames(args); err != nil {
		return err
	}
	f.Settings, err = adopt.ParseSettings(f.assignments)
	return err
}

func (o *options) adoptLive(ctx context.Context, s *session, request adopt.Request) (*adopt.Report, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	request.Setup, request.Namespace = s.setup, s.namespace
	return adopt.Live(ctx, s.Cluster, dynamic.NewForConfigOrDie(config), request) // The session's client has the same config.
}

func (o *options) adoptStream(f adoptFlags) (err error) {
	if o.configFile != "" {
		f.Setup, err = setup.FromFile(o.configFile)
	} else {
		f.Setup, err = setup.Defaults("-f reads no cluster")
	}
	if err != nil {
		return err
	}
	if f.Setup.Guessed && f.Profile != "" {
		// With no config to say otherwise, the name is taken on trust.
		f.Setup.Profiles[0].Name = f.Profile
	}
	files, err := manifest.ReadFiles(f.files, o.In)
	if err != nil {
		return err
	}
	f.Namespace = o.fileNamespace()
	rewritten, err := adopt.Stream(files, f.Request)
	if err != nil {
		return err
	}
	printer := output.NewPrinter(o.ErrOut)
	for _, warning := range rewritten.Warnings {
		printer.Styledf(output.Yellow, "warning: %s", warning)
	}
	for i := 0; i < len(rewritten.Changes) && f.DryRun; i++ {
		printer.Linef("%s", rewritten.Changes[i])
	}
	_, err = o.Out.Write(rewritten.Text)
	return err
}
