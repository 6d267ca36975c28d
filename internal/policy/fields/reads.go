package fields

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/fieldpath"
	"k8s.io/utils/ptr"
)

// Read is one annotation or label that a pod reads through the downward API.
type Read struct {
	Key  string
	Form Form
	// Reader is, for example, `container "db"`.
	Reader string
}

// Reads finds every single annotation or label that a pod's containers and volumes read.
func Reads(spec *v1.PodSpec) []Read {
	var reads []Read
	add := func(ref *v1.ObjectFieldSelector, kind, name string) {
		if ref == nil {
			return
		}
		if key, form, ok := parseFieldPath(ref.FieldPath); ok {
			reads = append(reads, Read{Key: key, Form: form, Reader: fmt.Sprintf("%s %q", kind, name)})
		}
	}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		for _, env := range container.Env {
			if env.ValueFrom != nil {
				add(env.ValueFrom.FieldRef, "container", container.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		files := slices.Clip(ptr.Deref(volume.DownwardAPI, v1.DownwardAPIVolumeSource{}).Items)
		for _, source := range ptr.Deref(volume.Projected, v1.ProjectedVolumeSource{}).Sources {
			files = append(files, ptr.Deref(source.DownwardAPI, v1.DownwardAPIProjection{}).Items...)
		}
		for _, file := range files {
			add(file.FieldRef, "volume", volume.Name)
		}
	}
	return reads
}

// parseFieldPath splits with the kubelet's own function, so both see the same key.
func parseFieldPath(fieldPath string) (key string, form Form, ok bool) {
	path, key, subscripted := fieldpath.SplitMaybeSubscriptedPath(fieldPath)
	switch {
	case subscripted && path == "metadata.annotations":
		return key, Annotation, true
	case subscripted && path == "metadata.labels":
		return key, Label, true
	}
	return "", "", false
}
