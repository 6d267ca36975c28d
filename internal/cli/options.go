package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

const allNamespacesFlag = "all-namespaces"

// options are the flags that all commands share.
type options struct {
	genericiooptions.IOStreams
	kube               *genericclioptions.ConfigFlags
	format             output.Format
	configFile         string
	schedulerNamespace string
	// progress is set by a command that shows how far a long read has come.
	progress reader.Progress
}

// session is a connected command's view.
type session struct {
	*reader.Cluster
	setup *setup.Setup
	// namespace is that of -n or the context, and namespaceGiven says whether it was -n.
	namespace      string
	namespaceGiven bool
}

func (o *options) restConfig() (*rest.Config, error) {
	config, err := o.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "kubectl-zone/" + version.Get()
	config.ContentType = runtime.ContentTypeProtobuf
	// Requests go one at a time, and a limit would only slow down the pages of a long list.
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func (o *options) client() (kubernetes.Interface, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (o *options) connect(ctx context.Context) (*session, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	return o.open(ctx, client)
}

// connectToSimulate is connect for a command that runs the scheduler's plugins. With dumps, it reads no kubeconfig,
// and keeps only what scheduling reads of any pod that wholePods does not name.
func (o *options) connectToSimulate(ctx context.Context, dumps []string, wholePods ...string) (*session, error) {
	if len(dumps) > 0 {
		client, err := reader.ReadDump(ctx, dumps, o.In, reader.DumpOptions{WholePods: wholePods, Progress: o.progress})
		if err != nil {
			return nil, err
		}
		return o.open(ctx, client)
	}
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	if err := reader.MatchServer(client); err != nil {
		return nil, err
	}
	return o.open(ctx, client)
}

// fileNamespace is that of the objects in files which name none.
func (o *options) fileNamespace() string { return cmp.Or(*o.kube.Namespace, metav1.NamespaceDefault) }

// open takes the namespace from -n, or else from the kubeconfig, which a dump does without.
func (o *options) open(ctx context.Context, client kubernetes.Interface) (_ *session, err error) {
	s := &session{namespace: o.fileNamespace(), namespaceGiven: *o.kube.Namespace != ""}
	if _, dumped := client.(*reader.Dump); !dumped {
		if s.namespace, _, err = o.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
			return nil, err
		}
	}
	if o.configFile != "" {
		s.setup, err = setup.FromFile(o.configFile)
	} else {
		s.setup, err = setup.Installed(ctx, client, o.schedulerNamespace)
	}
	if err != nil {
		return nil, err
	}
	s.Cluster = reader.New(ctx, client, s.setup.RecordNamespace(o.schedulerNamespace))
	return s, nil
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
// One that comes with an error is printed too, since it says what was done before that.
func reporting[R interface {
	output.Report
	comparable
}](o *options, work func(ctx context.Context, s *session, args []string) (R, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := o.connect(cmd.Context())
		if err != nil {
			return err
		}
		if everywhere, _ := cmd.Flags().GetBool(allNamespacesFlag); everywhere {
			s.namespace = metav1.NamespaceAll
		}
		var none R
		report, err := work(cmd.Context(), s, args)
		if report == none {
			return err
		}
		return cmp.Or(err, o.answer(report, true))
	}
}

// answer prints a report, and turns its answer into the exit code.
func (o *options) answer(report output.Report, yes bool) error {
	if err := o.format.Write(o.Out, report); err != nil || yes {
		return err
	}
	return errNo
}
