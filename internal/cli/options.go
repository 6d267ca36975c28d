package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/version"
)

// options are the values of the flags.
type options struct {
	genericiooptions.IOStreams
	kube                           *genericclioptions.ConfigFlags
	format                         output.Format
	configFile, schedulerNamespace string

	// Only some commands have these.
	files, dumps            []string
	dumpOptions             reader.DumpOptions
	selector                labels.Selector
	profile                 string
	all, everywhere, dryRun bool
}

func (o *options) addFilenameFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil, "A YAML or JSON file of up to 16 MiB, a directory of them, or - for standard input.")
	cobra.CheckErr(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
}

func (o *options) addSelectorFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().FuncP("selector", "l", usage, func(text string) (err error) {
		o.selector, err = labels.Parse(text)
		return err
	})
}

// fileNamespace is that of the objects in files which name none.
func (o *options) fileNamespace() string { return cmp.Or(*o.kube.Namespace, metav1.NamespaceDefault) }

// session is what a command has once it is connected.
type session struct {
	*reader.Cluster
	setup *setup.Setup
	// namespace is that of -n, or else of the context, and givenNamespace only that of -n. With -A, both are "".
	namespace, givenNamespace string
}

func tuneClient(config *rest.Config) *rest.Config {
	config.UserAgent = "kubectl-zone/" + version.Get()
	config.ContentType = runtime.ContentTypeProtobuf
	// Requests go one at a time, and a limit would only slow down the pages of a long list.
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config
}

func (o *options) client() (kubernetes.Interface, error) {
	config, err := o.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// purpose says whether a command runs the scheduler's plugins, which must then match the API server's version. A dump can serve for that.
type purpose bool

const toRead, toSimulate purpose = false, true

// connect finds the cluster and the scheduler's config. With a dump, it reads no kubeconfig.
func (o *options) connect(ctx context.Context, why purpose) (_ *session, err error) {
	s := &session{namespace: o.fileNamespace(), givenNamespace: *o.kube.Namespace}
	var client kubernetes.Interface
	if why == toSimulate && len(o.dumps) > 0 {
		client, err = reader.ReadDump(ctx, o.dumps, o.In, o.dumpOptions)
	} else if client, err = o.client(); err == nil {
		if s.namespace, _, err = o.kube.ToRawKubeConfigLoader().Namespace(); err == nil && why == toSimulate {
			err = reader.MatchServer(client)
		}
	}
	if err == nil {
		s.setup, err = o.setupOr(func() (*setup.Setup, error) { return setup.Installed(ctx, client, o.schedulerNamespace) })
	}
	if err != nil {
		return nil, err
	}
	if o.everywhere {
		s.namespace, s.givenNamespace = metav1.NamespaceAll, metav1.NamespaceAll
	}
	s.Cluster = reader.New(ctx, client, s.setup.RecordNamespace(o.schedulerNamespace))
	return s, nil
}

// setupOr returns the config of --config, or else the one that find does. It must have the profile of --profile.
func (o *options) setupOr(find func() (*setup.Setup, error)) (found *setup.Setup, err error) {
	if o.configFile != "" {
		found, err = setup.FromFile(o.configFile)
	} else {
		found, err = find()
	}
	if err == nil && o.profile != "" && !found.Serves(o.profile) {
		err = fmt.Errorf("no profile %q in %s; --config names another config", o.profile, found.Source)
	}
	return found, err
}

// zonePolicy returns that of the named profile, or of the first that has one.
func (s *session) zonePolicy(profile string) (*zones.Policy, error) {
	for _, p := range s.setup.Profiles {
		if p.Zones != nil && (profile == "" || profile == p.Name) {
			return p.Zones, nil
		}
	}
	if profile != "" {
		return nil, fmt.Errorf("no profile %q with %s in %s", profile, settings.ZonePlacementPlugin, s.setup.Source)
	}
	return nil, fmt.Errorf("no profile has %s in %s, so nothing goes by zones", settings.ZonePlacementPlugin, s.setup.Source)
}

// reporting returns the RunE of a command that connects, does its work, and prints the report.
func (o *options) reporting(why purpose, work func(ctx context.Context, s *session, args []string) (output.Report, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := o.connect(cmd.Context(), why)
		if err != nil {
			return err
		}
		report, err := work(cmd.Context(), s, args)
		if err != nil {
			return err
		}
		return o.answer(report, true)
	}
}

// answer prints a report, and turns its answer into the exit code.
func (o *options) answer(report output.Report, yes bool) error {
	if err := o.format.Write(o.Out, report); err != nil || yes {
		return err
	}
	return errNo
}

// usage returns the advice as an error, unless the command line is right.
func usage(right bool, advice string) error {
	if right {
		return nil
	}
	return errors.New(advice)
}
