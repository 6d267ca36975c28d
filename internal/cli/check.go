package cli

import (
	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/check"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

func newCheck(o *options) *cobra.Command {
	var opts check.Options
	var strict bool
	cmd := &cobra.Command{
		Use:   "check -f FILE...",
		Short: "Find mistakes in manifests and scheduler configs, without a cluster",
		Example: `  kubectl zone check -f deploy/*.yaml
  helm template ./chart | kubectl zone check --config scheduler.yaml -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			return usage(len(o.files)+len(args) > 0, "name what to check: -f FILE, -f DIRECTORY, or -f - for standard input")
		},
		RunE: func(_ *cobra.Command, args []string) error {
			// A shell expands "-f *.yaml" into one value and many arguments.
			files, err := manifest.ReadFiles(append(o.files, args...), o.In)
			if err == nil && o.configFile != "" {
				opts.Setup, err = setup.FromFile(o.configFile)
			}
			if err != nil {
				return err
			}
			opts.Namespace = o.fileNamespace()
			report, err := check.Files(files, opts)
			if err != nil {
				return err
			}
			return o.answer(report, report.Errors == 0 && (!strict || report.Warnings == 0))
		},
	}
	o.addFilenameFlag(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "Fail on warnings too.")
	cmd.Flags().StringVar(&opts.SchedulerName, "assume-scheduler", "", "The schedulerName that an admission policy gives to pods that name none.")
	return cmd
}
