package explain

import (
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

const (
	maxPathBytes  = 500
	otherReplicas = "the other replicas"
)

// Subject is a pod to explain.
type Subject struct {
	Pod *v1.Pod
	// From names the object and file that the pod would be created from. It is "" for a pod that exists in the cluster.
	From string
	// Unchecked lists what the file cannot tell about the pod.
	Unchecked []string
	// DefaultNamespace applies to the objects in the files that name no namespace.
	DefaultNamespace string

	// namespaces and podGroups come from the files, and take precedence over the cluster's.
	namespaces map[string]*v1.Namespace
	podGroups  map[podgroups.Name]*unstructured.Unstructured
	// template is nil for a pod that exists.
	template *manifest.Template
	// controlled is set if a controller would create the pod. fixedName is set if Pod has its real name, and not a generated one.
	controlled, fixedName bool
	// ordinal is the one that the pod is assumed to have.
	ordinal int64
}

// FromFiles returns a pod for each template in files. A negative ordinal means each workload's first.
func FromFiles(files []manifest.File, ordinal int64) ([]Subject, error) {
	var subjects []Subject
	var budget textfile.Budget
	namespaces, groups := map[string]*v1.Namespace{}, map[podgroups.Name]*unstructured.Unstructured{}
	for _, file := range files {
		objects, err := file.Objects(&budget)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
		for _, object := range objects {
			templates, invalid := object.Templates()
			if object.Is("Namespace") {
				namespaces[object.GetName()], invalid = object.AsNamespace()
			}
			if name, isPodGroup := object.PodGroupName(); isPodGroup {
				groups[name], invalid = &object.Unstructured, object.CheckMinResources()
			}
			if invalid != nil {
				return nil, fmt.Errorf("%s: %s: %w", file.Name, object, invalid)
			}
			for _, template := range templates {
				subject := fromTemplate(template, ordinal)
				subject.From, subject.namespaces, subject.podGroups = object.String()+" in "+file.Name, namespaces, groups
				if len(templates) > 1 {
					path := template.MetadataPath.String()
					if err := budget.Spend(len(path)); err != nil {
						return nil, fmt.Errorf("%s: %s: with the path to each pod template written out, %w: explain fewer workloads at once", file.Name, object, err)
					}
					subject.From += ", at " + output.Shorten(path, maxPathBytes)
				}
				subjects = append(subjects, subject)
			}
		}
	}
	if len(files) > 0 && len(subjects) == 0 {
		return nil, errors.New("the files hold no pod and no workload with a pod template")
	}
	return subjects, spendOnInherited(&budget, subjects, namespaces)
}

// spendOnInherited charges the size budget for a Namespace's settings once for each pod, because each explanation repeats them.
func spendOnInherited(budget *textfile.Budget, subjects []Subject, namespaces map[string]*v1.Namespace) error {
	sizes := map[string]int{}
	for name, namespace := range namespaces {
		size := 0
		for key, value := range namespace.Annotations {
			if strings.HasPrefix(key, settings.Prefix) {
				size += len(key) + len(value)
			}
		}
		// A pod that names no namespace may end up in any, so it is charged the largest size.
		sizes[name], sizes[""] = size, max(sizes[""], size)
	}
	for _, subject := range subjects {
		if err := budget.Spend(sizes[subject.Pod.Namespace]); err != nil {
			return fmt.Errorf("with its Namespace's settings written out for each pod, %w: explain fewer workloads at once", err)
		}
	}
	return nil
}

func fromTemplate(template *manifest.Template, ordinal int64) Subject {
	first, count := template.Ordinals()
	if ordinal < 0 {
		ordinal = first
	}
	subject := Subject{Pod: template.Pod(ordinal), template: template, Unchecked: []string{"what webhooks, LimitRanges and RuntimeClasses would add to the pod"}}
	subject.controlled = !template.Owner.Is("Pod")
	subject.fixedName = !subject.controlled || template.Owner.GetKind() == "StatefulSet"
	// Requests default to limits only in a pod, and not in a template.
	corev1defaults.SetObjectDefaults_Pod(subject.Pod)
	if template.Owner.GetUID() != "" && template.Owner.Is("Pod") {
		subject.Pod.Spec.NodeName = "" // For a pod saved from a cluster, explain where a new one would go.
	}
	if count > 1 {
		subject.Unchecked = append(subject.Unchecked, fmt.Sprintf(otherReplicas+": this is ordinal %d, and --ordinal chooses another", ordinal))
	}
	if subject.ordinal = ordinal; template.Custom {
		manifest.AssumeGang(subject.Pod)
		subject.Unchecked = append(subject.Unchecked, fmt.Sprintf("what the operator of %s adds to the pod, such as labels and requests; its ordinal is taken to be %d", template.Owner.GetKind(), ordinal))
	}
	return subject
}
