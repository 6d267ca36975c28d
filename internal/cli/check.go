package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/check"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

func newCheck(o *options) *cobra.Command {
	var names []string
	var opts check.Options
	var strict bool
	cmd := &cobra.Command{
		Use:   "check -f FILE...",
		Short: "Find mistakes in manifests and scheduler configs, without a cluster",
		Example: `  kubectl zone check -f deploy/*.yaml
  helm template ./chart | kubectl zone check --config scheduler.yaml -f -`,
		RunE: func(_ *cobra.Command, args []string) error {
			// A shell expands "-f *.yaml" into one value and many arguments.
			if names = append(names, args...); len(names) == 0 {
				return errors.New("name what to check: -f FILE, -f DIRECTORY, or -f - for standard input")
			}
			files, err := manifest.ReadFiles(names, o.In)
			if err != nil {
				return err
			}
			if o.configFile != "" {
				if opts.Setup, err = setup.FromFile(o.configFile); err != nil {
					return err
				}
			}
			opts.Namespace = o.fileNamespace()
			report, err := check.Files(files, opts)
			if err != nil {
				return err
			}
			return o.answer(report, report.Errors == 0 && (!strict || report.Warnings == 0))
		},
	}
	addFilenameFlag(cmd, &names)
	cmd.Flags().BoolVar(&strict, "strict", false, "Fail on warnings too.")
	cmd.Flags().StringVar(&opts.SchedulerName, "assume-scheduler", "", "The schedulerName that an admission policy gives to pods that name none.")
	return cmd
}

func addFilenameFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringArrayVarP(names, "filename", "f", nil, "A YAML or JSON file of up to 16 MiB, a directory of them, or - for standard input.")
	cobra.CheckErr(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}
