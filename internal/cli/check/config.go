package check

import (
	"cmp"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
)

// assignConfigs validates the configs among the subjects, and gives each subject
// that of --config, else of its own file, else the only one, else the defaults.
func (c *checker) assignConfigs(subjects []*subject) error {
	byFile := map[string]*setup.Setup{}
	var shared *setup.Setup
	for _, s := range subjects {
		if found := s.checkConfig(); found != nil {
			byFile[s.file], shared = found, found
		}
	}
	if shared == nil || c.report.Configs > 1 {
		why := "pass --config if the scheduler has one"
		if c.report.Configs > 1 {
			why = "the files hold several configs; choose one with --config"
		}
		var err error
		if shared, err = setup.Defaults(why); err != nil {
			return err
		}
	}
	for _, s := range subjects {
		s.setup = cmp.Or(c.Setup, byFile[s.file], shared)
	}
	return nil
}

func (s *subject) holdsConfig() bool {
	label, _, _ := unstructured.NestedString(s.Object.Object, "metadata", "labels", setup.ConfigMapLabel)
	return s.Is("ConfigMap") && label == config.Name
}

// checkConfig returns nil unless the subject is, or holds, a valid config.
func (s *subject) checkConfig() *setup.Setup {
	text, found := s.Data()[setup.ConfigMapKey]
	switch {
	case found && s.holdsConfig():
		s.report.Configs++
		// A config is read with a budget of its own, which many ConfigMaps would multiply.
		if _, err := s.Embedded(text); err != nil {
			s.inside(setup.ConfigMapKey, nil).addf(Error, nil, "%v", err)
			return nil
		}
		return s.inside(setup.ConfigMapKey, nil).validateConfig(text)
	case s.GetKind() == config.Kind, s.GroupVersionKind().Group == "kubescheduler.config.k8s.io":
		s.report.Configs++
		return s.validateConfig(string(s.JSON))
	}
	return nil
}

func (s *subject) validateConfig(text string) *setup.Setup {
	found, err := setup.FromText(text, cmp.Or(s.holder, s.Object).String()+" in "+s.file)
	for _, cause := range flatten(err) {
		if invalid, ok := errors.AsType[*field.Error](cause); ok {
			s.addInvalid(invalid)
		} else {
			s.addf(Error, nil, "%v", cause)
		}
	}
	if found != nil {
		s.checkRepeatedDefaults(found.Profiles)
	}
	return found
}

func flatten(err error) []error {
	var parts []error
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		parts = joined.Unwrap()
	} else if aggregate, ok := errors.AsType[utilerrors.Aggregate](err); ok {
		parts = aggregate.Errors()
	} else if err != nil {
		return []error{err}
	}
	var flat []error
	for _, part := range parts {
		flat = append(flat, flatten(part)...)
	}
	return flat
}
