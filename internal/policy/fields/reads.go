package fields

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/fieldpath"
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
	for _, containers := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			for _, env := range containers[i].Env {
				if env.ValueFrom != nil {
					add(env.ValueFrom.FieldRef, "container", containers[i].Name)
				}
			}
		}
	}
	for i := range spec.Volumes {
		for _, file := range downwardFiles(&spec.Volumes[i]) {
			add(file.FieldRef, "volume", spec.Volumes[i].Name)
		}
	}
	return reads
}

func downwardFiles(volume *v1.Volume) []v1.DownwardAPIVolumeFile {
	var files []v1.DownwardAPIVolumeFile
	if volume.DownwardAPI != nil {
		files = append(files, volume.DownwardAPI.Items...)
	}
	if volume.Projected != nil {
		for _, source := range volume.Projected.Sources {
			if source.DownwardAPI != nil {
				files = append(files, source.DownwardAPI.Items...)
			}
		}
	}
	return files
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
