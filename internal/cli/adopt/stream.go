package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
	"github.com/zone-scheduler/zone-scheduler/internal/text/yamledit"
)

// Rewritten is a stream of manifests after adoption.
type Rewritten struct {
	Text []byte
	// Changes has a line for each field, and Warnings for what was left out or may go wrong.
	Changes, Warnings []string
}

type parsedFile struct {
	manifest.File
	objects []*manifest.Object
}

type rewriter struct {
	Request
	Rewritten
	budget textfile.Budget
	files  []parsedFile
	hooks  webhooks
	// judged are the adopted objects, their PodGroups, and the Namespaces whose settings they inherit.
	judged []yamledit.Object
	found  []Name
	// templates counts those that are on the scheduler now.
	templates int
}

// Stream adopts the pod templates in files, and changes no other value. It sends no request.
func Stream(names []string, stdin io.Reader, request Request) (*Rewritten, error) {
	w := &rewriter{Request: request}
	// All are read first, since a webhook may come after the workload that serves it.
	if err := manifest.EachFile(names, stdin, w.read); err != nil {
		return nil, err
	}
	for _, file := range w.files {
		if err := w.rewrite(file); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
	}
	for _, name := range w.Names {
		if !slices.Contains(w.found, name) {
			return nil, fmt.Errorf("the manifests have no %s with a pod template", name)
		}
	}
	if w.templates == 0 {
		w.Warnings = append(w.Warnings, "the manifests have no pod template to adopt")
		return &w.Rewritten, nil
	}
	refusals, warnings, err := w.judge(w.Namespace, w.judged...)
	if err != nil {
		return nil, err
	} else if len(refusals) > 0 {
		return nil, fmt.Errorf("%w manifests that kubectl zone check would:\n  %s", cluster.ErrRefused, printableLines(refusals))
	}
	w.Warnings = append(w.Warnings, warnings...)
	return &w.Rewritten, nil
}

func (w *rewriter) read(name string, content io.Reader) error {
	text, err := textfile.Read(content, manifest.MaxFileBytes)
	if err != nil {
		return err
	}
	file := manifest.File{Name: name, Text: text}
	objects, err := file.Objects(&w.budget)
	if err != nil {
		return err
	}
	for _, object := range objects {
		w.hooks.add(&object.Unstructured, w.Namespace)
	}
	w.files = append(w.files, parsedFile{file, objects})
	return nil
}

func (w *rewriter) rewrite(file parsedFile) error {
	var after []yamledit.Object
	for _, object := range file.objects {
		if err := w.object(object); err != nil {
			return err
		}
		after = append(after, object.Object)
	}
	text, err := yamledit.Rewrite(file.Text, after)
	if err != nil {
		return err
	}
	if len(w.Text) > 0 {
		w.Text = append(bytes.TrimSuffix(w.Text, []byte("\n")), "\n---\n"...)
	}
	w.Text = append(w.Text, text...)
	return nil
}

// policyPattern is in the path of what only looks like a pod: the part of an admission policy that pods are held against.
var policyPattern = regexp.MustCompile(`\.(pattern|anyPattern|patchStrategicMerge)[.\[]`)

func podTemplates(object *manifest.Object) ([]*manifest.Template, *field.Error) {
	templates, invalid := object.Templates()
	return slices.DeleteFunc(templates, func(t *manifest.Template) bool { return t.Custom && policyPattern.MatchString(t.MetadataPath.String()) }), invalid
}

func (w *rewriter) object(object *manifest.Object) error {
	if _, isPodGroup := object.PodGroupName(); isPodGroup || object.Is("Namespace") {
		w.judged = append(w.judged, object.Object)
	}
	named := slices.IndexFunc(w.Names, func(name Name) bool {
		kind, _, _ := strings.Cut(name.Kind, ".")
		return strings.EqualFold(kind, object.GetKind()) && name.Name == object.GetName()
	})
	if named < 0 && !w.sweeps() || !w.Selector.Matches(labels.Set(object.GetLabels())) {
		return nil
	}
	templates, invalid := podTemplates(object)
	if invalid != nil {
		return fmt.Errorf("%s: %.1000s", object, invalid.Error())
	}
	adopted, controlled := 0, w.controlled(&object.Unstructured)
	if len(templates) == 0 && slices.ContainsFunc(object.SchedulerNames(), func(name string) bool { return !w.Setup.Serves(name) }) {
		w.Warnings = append(w.Warnings, object.String()+" is left as it is: it has no pod template, so set its schedulerName by hand")
	}
	w.noteEmbedded(object)
	for _, template := range templates {
		where := object.String()
		if template.Custom {
			where += fmt.Sprintf(" at %.300s", strings.TrimSuffix(template.MetadataPath.String(), ".metadata"))
		}
		if named >= 0 {
			w.found = append(w.found, w.Names[named])
		}
		if obstacle := cmp.Or(controlled, w.obstacle(template, &w.hooks)); obstacle != "" {
			w.Warnings = append(w.Warnings, where+" is left as it is: "+obstacle)
			continue
		}
		next, notes := w.adopted(template, nil)
		changes := stateOf(template).changesTo(next)
		apply(template, changes)
		for _, change := range changes {
			w.Changes = append(w.Changes, where+": "+change.String())
		}
		for _, note := range notes {
			w.Warnings = append(w.Warnings, where+": "+note)
		}
		adopted++
	}
	if w.templates += adopted; adopted > 0 {
		w.judged = append(w.judged, object.Object)
		// Only an object that comes from a cluster has a UID.
		if tool := gitOpsOf(&object.Unstructured); tool != nil && object.GetUID() != "" {
			w.Warnings = append(w.Warnings, object.String()+": "+tool.String())
		}
	}
	return nil
}

// noteEmbedded names the pod templates that programs such as Spark read from a ConfigMap. They are text, which is not edited.
func (w *rewriter) noteEmbedded(object *manifest.Object) {
	data := object.Data()
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if !manifest.MayHoldTemplate(data[key]) {
			continue
		}
		documents, _ := object.Embedded(data[key]) // What is too costly to read is for check to report.
		if slices.ContainsFunc(documents, func(document *manifest.Object) bool {
			templates, _ := podTemplates(document)
			return slices.ContainsFunc(templates, func(t *manifest.Template) bool { return w.need(&t.Spec) == "" })
		}) {
			w.Warnings = append(w.Warnings, fmt.Sprintf("%s is left as it is: set the scheduler by hand in the pod template in data[%.300s]", object, key))
		}
	}
}
