package app

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
)

// loadConfig combines the config file and the flags, and leaves the result in opts.
func loadConfig(opts *commandOptions) (*config.Config, error) {
	written, err := config.Read(opts.ConfigFile)
	var cfg *config.Config
	if err == nil {
		fillFromFlags(written, opts)
		cfg, err = config.Complete(written)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(opts.ConfigFile, "flags"), err)
	}
	opts.ApplyLeaderElectionTo(cfg.Scheduler)
	// kube-scheduler applies these flags to the config again later. Give them the final values, so that this changes nothing.
	opts.Deprecated.ClientConnectionConfiguration = cfg.Scheduler.ClientConnection
	opts.Deprecated.DebuggingConfiguration = cfg.Scheduler.DebuggingConfiguration
	return cfg, utilerrors.NewAggregate(opts.Validate())
}

// fillFromFlags fills fields that the config file leaves unset from the flags that kube-scheduler ignores when --config is given.
func fillFromFlags(written *configv1.KubeSchedulerConfiguration, opts *commandOptions) {
	given, flags, client := opts.Flags.FlagSet("deprecated").Changed, opts.Deprecated, &written.ClientConnection
	client.Kubeconfig = cmp.Or(client.Kubeconfig, flags.Kubeconfig)
	if given("kube-api-content-type") {
		client.ContentType = cmp.Or(client.ContentType, flags.ContentType)
	}
	if given("kube-api-qps") {
		client.QPS = cmp.Or(client.QPS, flags.QPS)
	}
	if given("kube-api-burst") {
		client.Burst = cmp.Or(client.Burst, flags.Burst)
	}
	if given("profiling") {
		written.EnableProfiling = cmp.Or(written.EnableProfiling, new(flags.EnableProfiling))
	}
	if given("contention-profiling") {
		written.EnableContentionProfiling = cmp.Or(written.EnableContentionProfiling, new(flags.EnableContentionProfiling))
	}
}

// correctHelp replaces what upstream's help says about behaviour that differs here.
func correctHelp(cmd *cobra.Command) {
	defaults := map[string]string{
		"leader-elect-resource-name": config.Name,
		"kube-api-qps":               strconv.Itoa(config.DefaultQPS),
		"kube-api-burst":             "twice the rate, up to " + strconv.Itoa(config.DefaultBurst),
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.DefValue = cmp.Or(defaults[flag.Name], flag.DefValue)
		if usage, ignored := strings.CutSuffix(flag.Usage, "This parameter is ignored if a config file is specified in --config."); ignored {
			flag.Usage = strings.TrimPrefix(usage, "DEPRECATED: ") + "A value in the --config file comes first."
		}
	})
}
