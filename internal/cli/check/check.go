// Package check finds mistakes in manifests and configs, without a cluster.
package check

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// Options say what the files cannot.
type Options struct {
	// Setup, if not nil, wins over a config among the files.
	Setup *setup.Setup
	// Namespace is that of objects which name none.
	Namespace string
	// SchedulerName is what admission gives to pods that name no scheduler.
	SchedulerName string
}

type checker struct {
	Options
	report     *Report
	namespaces map[string]*v1.Namespace
	gangs      map[podgroups.Name]*gang
	// configs has the config in each file, and sharedConfig is for the other files.
	configs      map[string]*setup.Setup
	sharedConfig *setup.Setup
}

func newChecker(opts Options) *checker {
	return &checker{Options: opts, report: &Report{Sources: []string{}, Findings: []Finding{}},
		namespaces: map[string]*v1.Namespace{}, gangs: map[podgroups.Name]*gang{}, configs: map[string]*setup.Setup{}}
}

// Files checks every object of files.
func Files(files []manifest.File, opts Options) (*Report, error) {
	c := newChecker(opts)
	objects := c.parse(files)
	if err := c.readConfigs(objects); err != nil {
		return nil, err
	}
	return c.check(objects), nil
}

// Objects checks objects against a config.
func Objects(objects []*manifest.Object, config *setup.Setup, namespace string) *Report {
	return newChecker(Options{Setup: config, Namespace: namespace}).check(objects)
}

func (c *checker) parse(files []manifest.File) (all []*manifest.Object) {
	var budget textfile.Budget
	var empty []string
	for _, file := range files {
		objects, err := file.Objects(&budget)
		if all = append(all, objects...); err != nil {
			c.report.add(Error, func() Finding { return Finding{File: file.Name, Message: err.Error()} })
		} else if len(objects) == 0 {
			empty = append(empty, file.Name)
		}
	}
	// A failed "helm template" leaves its pipe empty, and that must not pass.
	severity := Warning
	if len(all) == 0 {
		severity = Error
	}
	for _, name := range empty {
		c.report.add(severity, func() Finding { return Finding{File: name, Message: "it is empty: there are no objects to check"} })
	}
	return all
}

func (c *checker) check(objects []*manifest.Object) *Report {
	// Namespaces first: pods inherit from them, wherever in the files they stand.
	for _, object := range objects {
		if object.Is("Namespace") {
			subject{c, object}.checkNamespace()
		}
	}
	for _, object := range objects {
		if !object.Is("Namespace") {
			subject{c, object}.checkObject()
		}
		documents, invalid := object.EmbeddedPods()
		subject{c, object}.valid(invalid)
		for _, document := range documents {
			subject{c, document}.checkObject()
		}
	}
	c.checkPodGroups(objects)
	c.report.Objects = len(objects)
	slices.SortStableFunc(c.report.Findings, func(a, b Finding) int { return cmp.Compare(a.File, b.File) })
	return c.report
}

// subject is the object being checked, or a document inside a ConfigMap.
type subject struct {
	*checker
	*manifest.Object
}

// setup returns the config of --config, else of the subject's own file, else the shared one.
func (s subject) setup() *setup.Setup { return cmp.Or(s.Setup, s.configs[s.File], s.sharedConfig) }

func (s subject) addf(severity Severity, path *field.Path, format string, args ...any) {
	s.report.add(severity, func() Finding {
		f := Finding{File: s.File, Object: s.String(), Message: fmt.Sprintf(format, args...)}
		if path != nil {
			f.Field = path.String()
		}
		if s.Holder != nil {
			f.Field = joined("data["+s.Key+"]", f.Field)
		}
		return f
	})
}

// valid reports the error, if there is one.
func (s subject) valid(invalid *manifest.Invalid) bool {
	if invalid != nil {
		s.addf(Error, invalid.Path, "%s", invalid.Detail)
	}
	return invalid == nil
}

func (s subject) checkObject() {
	templates, invalid := s.Templates()
	if !s.valid(invalid) {
		return
	}
	// In a ConfigMap, only a workload is known to be one.
	if s.Holder == nil || s.GetKind() != "" && len(templates) > 0 {
		s.checkStrays(templates)
	}
	for _, template := range templates {
		s.report.PodTemplates++
		s.checkTemplate(template)
	}
	if source := s.setup().Source; len(templates) > 0 && !slices.Contains(s.report.Sources, source) {
		s.report.Sources = append(s.report.Sources, source)
	}
}
