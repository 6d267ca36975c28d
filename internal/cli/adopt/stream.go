package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/check"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
	"github.com/zone-scheduler/zone-scheduler/internal/text/yamledit"
)

// Rewritten is a stream of manifests after adoption.
type Rewritten struct {
	Text []byte
	// Changes has a line for each field, and Warnings for what was left out or may go wrong.
	Changes, Warnings []string
}

type rewriter struct {
	Request
	Rewritten
	hooks      *webhooks
	namespaces map[string]*v1.Namespace
	// judged are the adopted objects, their PodGroups, and the Namespaces whose settings they inherit.
	judged  []*manifest.Object
	found   []Name
	adopted bool
	// inDefault has the objects that kustomize takes to be in that namespace.
	inDefault map[Name]bool
}

// Stream adopts the pod templates in files, and changes no other value. It sends no request.
func Stream(files []manifest.File, request Request) (_ *Rewritten, err error) {
	w := &rewriter{Request: request, hooks: newWebhooks(), namespaces: map[string]*v1.Namespace{}, inDefault: map[Name]bool{}}
	// All are read first, since a workload may come before its Namespace, or the webhook that it serves.
	objects, budget := make([][]*manifest.Object, len(files)), new(textfile.Budget)
	for i, file := range files {
		if objects[i], err = file.Objects(budget); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
		for _, object := range objects[i] {
			if cmp.Or(object.GetNamespace(), v1.NamespaceDefault) == v1.NamespaceDefault {
				w.inDefault[Name{object.GetKind(), object.GetName()}] = true
			}
			if w.hooks.add(object, w.Namespace); object.Is("Namespace") {
				w.namespaces[object.GetName()], _ = object.AsNamespace() // judge refuses one that is invalid.
			}
		}
	}
	for i, file := range files {
		if err := w.rewrite(file, objects[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
	}
	return &w.Rewritten, w.judge()
}

func (w *rewriter) rewrite(file manifest.File, objects []*manifest.Object) error {
	var after []yamledit.Object
	for _, object := range objects {
		var before *manifest.Object
		if w.Component != nil {
			before = manifest.NewObject(object.DeepCopy().Object)
		}
		changes := len(w.Changes)
		err := w.edit(object)
		if err == nil && before != nil && len(w.Changes) > changes {
			err = w.addPatch(before, object, w.inDefault[Name{object.GetKind(), object.GetName()}])
		}
		if err != nil {
			return err
		}
		after = append(after, object.Object)
	}
	if len(w.Text) > 0 {
		w.Text = append(bytes.TrimSuffix(w.Text, []byte("\n")), "\n---\n"...)
	}
	text, err := yamledit.Rewrite(file.Text, after)
	w.Text = append(w.Text, text...)
	return err
}

func (w *rewriter) warnf(format string, args ...any) {
	w.Warnings = append(w.Warnings, fmt.Sprintf(format, args...))
}

func (w *rewriter) edit(object *manifest.Object) error {
	if _, isPodGroup := object.PodGroupName(); isPodGroup || object.Is("Namespace") {
		w.judged = append(w.judged, object)
	}
	named := slices.IndexFunc(w.Names, func(name Name) bool {
		kind, _, _ := strings.Cut(name.Kind, ".")
		return strings.EqualFold(kind, object.GetKind()) && name.Name == object.GetName()
	})
	if named < 0 && !w.sweeps() || !w.Selector.Matches(labels.Set(object.GetLabels())) {
		return nil
	}
	templates, invalid := podTemplates(object)
	switch {
	case invalid != nil:
		return fmt.Errorf("%s: %w", object, invalid)
	case len(templates) == 0:
		w.noteUneditable(object)
	case named >= 0:
		w.found = append(w.found, w.Names[named])
	}
	adopted, controlled := false, w.controlled(object)
	for _, template := range templates {
		where := object.String()
		if template.Custom {
			where += fmt.Sprintf(" at %.300s", strings.TrimSuffix(template.MetadataPath.String(), ".metadata"))
		}
		if obstacle := cmp.Or(controlled, w.obstacle(template, w.hooks)); obstacle != "" {
			w.warnf("%s is left as it is: %s", where, obstacle)
			continue
		}
		changes, notes := w.adopt(template, cmp.Or(w.namespaces[cmp.Or(object.GetNamespace(), w.Namespace)], &v1.Namespace{}), nil)
		for _, change := range changes {
			w.Changes = append(w.Changes, where+": "+change.String())
		}
		for _, note := range notes {
			w.warnf("%s: %s", where, note)
		}
		adopted = true
	}
	if adopted {
		w.judged, w.adopted = append(w.judged, object), true
		// Only an object that comes from a cluster has a UID.
		if tool := gitOpsOf(object); tool != nil && object.GetUID() != "" && w.Component == nil {
			w.warnf("%s: %s", object, tool)
		}
	}
	return nil
}

// noteUneditable names what makes pods without a template, or from one that is text in a ConfigMap.
func (w *rewriter) noteUneditable(object *manifest.Object) {
	if specs := podSpecs(object); w.anyDoesWithout(specs) || len(specs) == 0 && object.MayMakePods() {
		w.warnf("%s is left as it is: it has no pod template, so set its schedulerName by hand", object)
	}
	documents, _ := object.EmbeddedPods() // What is too costly to read is for check to report.
	for _, document := range documents {
		if templates, _ := podTemplates(document); len(templates) > 0 && w.anyDoesWithout(podSpecs(document)) {
			w.warnf("%s is left as it is: set the scheduler by hand in the pod template in data[%.300s]", object, document.Key)
		}
	}
}

// judge refuses the result if it lacks a workload that was named, or check would refuse it.
func (w *rewriter) judge() error {
	for _, name := range w.Names {
		if !slices.Contains(w.found, name) {
			return fmt.Errorf("the manifests have no %s with a pod template", name)
		}
	}
	if !w.adopted {
		w.warnf("the manifests have no pod template to adopt")
		return nil
	}
	refusals, warnings := findings(check.Objects(w.judged, w.Setup, w.Namespace), "")
	if w.Warnings = append(w.Warnings, warnings...); len(refusals) > 0 {
		return fmt.Errorf("%w manifests that kubectl zone check would:\n  %s", reader.ErrRefused, strings.Join(refusals, "\n  "))
	}
	return nil
}

// findings returns a line for each. Those about the object of that name do not repeat it.
func findings(report *check.Report, name string) (refusals, warnings []string) {
	for _, finding := range report.Findings {
		if line := message.Printable(strings.TrimPrefix(finding.String(), name+": ")); finding.Severity == check.Error {
			refusals = append(refusals, line)
		} else {
			warnings = append(warnings, line)
		}
	}
	if report.Omitted > 0 {
		warnings = append(warnings, "Not listed: "+output.Count(report.Omitted, "more finding")+".")
	}
	return refusals, warnings
}
