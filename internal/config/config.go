// Package config turns a KubeSchedulerConfiguration, or none, into one that runs
// the three plugins and is safe beside the default scheduler.
package config

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

const (
	// Name is the default name of the profile and of the lease.
	Name = "zone-scheduler"
	// Kind is the kind of a config file.
	Kind = "KubeSchedulerConfiguration"
	// MaxFileBytes is the largest config, and also the most that a ConfigMap holds.
	MaxFileBytes = 1 << 20

	// DefaultQPS and DefaultBurst leave the braking to the API server. At upstream's 50, binding is the bottleneck.
	DefaultQPS   = 5000
	DefaultBurst = 5000
)

// Config is a complete and valid configuration.
type Config struct {
	Scheduler *schedulerconfig.KubeSchedulerConfiguration
	Profiles  []Profile
}

// ProfileFor returns the profile of that name, or else the first, which also serves other schedulers' gated pods.
func (c *Config) ProfileFor(schedulerName string) *Profile {
	return &c.Profiles[max(0, slices.IndexFunc(c.Profiles, func(p Profile) bool { return p.Name == schedulerName }))]
}

// Read decodes the config file at path. "" gives an empty configuration.
func Read(path string) (*configv1.KubeSchedulerConfiguration, error) {
	if path == "" {
		return &configv1.KubeSchedulerConfiguration{}, nil
	}
	text, err := textfile.ReadFile(path, MaxFileBytes)
	if err != nil {
		return nil, err
	}
	return Decode(text)
}

// Decode strictly decodes the one configuration among text's documents. It applies no defaults.
func Decode(text []byte) (*configv1.KubeSchedulerConfiguration, error) {
	documents, err := textfile.Documents(text)
	if err != nil {
		return nil, err
	}
	var found [][]byte
	var others []string
	for _, document := range documents {
		var meta runtime.TypeMeta
		if err := strictjson.UnmarshalCaseSensitivePreserveInts(document, &meta); err != nil || meta.Kind == "" {
			// Most likely part of the config, cut off by a stray "---".
			return nil, fmt.Errorf("kind: a document has none; want %s", Kind)
		}
		switch want := configv1.SchemeGroupVersion.String(); {
		case meta.Kind != Kind:
			others = append(others, meta.Kind)
		case meta.APIVersion != want:
			return nil, fmt.Errorf("apiVersion: found %s, want %q", message.Quote(meta.APIVersion), want)
		default:
			found = append(found, document)
		}
	}
	switch {
	case len(documents) == 0:
		return nil, errors.New("the file is empty; want a " + Kind)
	case len(found) == 0:
		return nil, fmt.Errorf("kind: found %s, want %s", message.QuoteAll(others), Kind)
	case len(found) > 1:
		return nil, fmt.Errorf("found %d documents of kind %s, want one", len(found), Kind)
	}
	deserializer := scheme.Codecs.UniversalDeserializer()
	written := &configv1.KubeSchedulerConfiguration{}
	if _, _, err := deserializer.Decode(found[0], nil, written); err != nil {
		return nil, err
	}
	return written, written.DecodeNestedObjects(deserializer)
}

// Complete applies this project's defaults and then upstream's, which depend on
// the feature gates, and validates the result. It does not change written.
func Complete(written *configv1.KubeSchedulerConfiguration) (*Config, error) {
	versioned := written.DeepCopy()
	setDefaults(versioned)
	scheme.Scheme.Default(versioned)
	for i := range versioned.Profiles {
		wire(versioned.Profiles[i].Plugins)
	}
	cfg := &Config{Scheduler: &schedulerconfig.KubeSchedulerConfiguration{}}
	if err := scheme.Scheme.Convert(versioned, cfg.Scheduler, nil); err != nil {
		return nil, err
	}
	cfg.Scheduler.APIVersion = configv1.SchemeGroupVersion.String()

	var errs []error
	if invalid := validation.ValidateKubeSchedulerConfiguration(cfg.Scheduler); invalid != nil {
		errs = invalid.Errors()
	}
	for i := range cfg.Scheduler.Profiles {
		profile, profileErrs := compileProfile(&cfg.Scheduler.Profiles[i], i)
		cfg.Profiles = append(cfg.Profiles, profile)
		errs = append(errs, profileErrs...)
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return cfg, nil
}

func setDefaults(c *configv1.KubeSchedulerConfiguration) {
	if len(c.Profiles) == 0 {
		c.Profiles = make([]configv1.KubeSchedulerProfile, 1)
	}
	for i := range c.Profiles {
		if name := c.Profiles[i].SchedulerName; name == nil || *name == "" {
			c.Profiles[i].SchedulerName = new(Name)
		}
	}
	// Sharing the default scheduler's lease would stop one of the two.
	if c.LeaderElection.ResourceName == "" {
		c.LeaderElection.ResourceName = Name
	}
	// Upstream's 16 workers only get in each other's way on fewer cores.
	if c.Parallelism == nil {
		c.Parallelism = new(int32(min(goruntime.GOMAXPROCS(0), 16)))
	}
	if c.ClientConnection.QPS == 0 {
		c.ClientConnection.QPS = DefaultQPS
	}
	if c.ClientConnection.Burst == 0 {
		// A file that lowers the rate means it for bursts too.
		c.ClientConnection.Burst = int32(min(max(2*c.ClientConnection.QPS, 1), DefaultBurst))
	}
}
