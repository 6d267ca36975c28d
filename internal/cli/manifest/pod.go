package manifest

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// generated stands for a label value that only the controller can know.
const generated = "generated"

// Ordinals returns the range of a StatefulSet's or Indexed Job's pods. count is 0 for other workloads.
func (t *Template) Ordinals() (first, count int64) {
	number := func(node tree, key string) int64 {
		value, _ := node[key].(int64)
		return value
	}
	spec := subtree(t.Owner.Object, "spec")
	switch t.Owner.GetKind() {
	case "StatefulSet":
		return max(number(subtree(spec, "ordinals"), "start"), 0), max(number(spec, "replicas"), 1)
	case "CronJob":
		spec = subtree(spec, "jobTemplate", "spec")
	}
	if textAt(spec, "completionMode") == string(batchv1.IndexedCompletion) {
		return 0, max(number(spec, "completions"), 1)
	}
	return 0, 0
}

// Pod returns the pod that the owner's controller would create, with the labels that it adds.
func (t *Template) Pod(ordinal int64) *v1.Pod {
	template := t.DeepCopy()
	name, index := t.Owner.name(), strconv.FormatInt(ordinal, 10)
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: t.Owner.GetNamespace(), Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
	clipRepeated(pod)
	if pod.OwnerReferences = template.OwnerReferences; !t.Owner.Is("Pod") {
		pod.OwnerReferences = []metav1.OwnerReference{t.Controller()}
	}
	label := func(value string, keys ...string) {
		for _, key := range keys {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value)
		}
	}
	_, count := t.Ordinals()
	switch kind := t.Owner.GetKind(); {
	case kind == "StatefulSet":
		pod.Name += "-" + index
		label(index, appsv1.PodIndexLabel)
		label(pod.Name, appsv1.StatefulSetPodNameLabel)
		label(generated, appsv1.ControllerRevisionHashLabelKey)
		t.addClaims(pod)
	case t.Custom && pod.Labels[appsv1.PodIndexLabel] == "":
		// Many operators run StatefulSets, so a missing ordinal proves nothing.
		label(index, appsv1.PodIndexLabel)
	case kind == "Deployment":
		label(generated, appsv1.DefaultDeploymentUniqueLabelKey)
	case kind == "DaemonSet":
		label(generated, appsv1.ControllerRevisionHashLabelKey)
	case kind == "Job" || kind == "CronJob":
		label(name, batchv1.JobNameLabel, "job-name")
		label(generated, batchv1.ControllerUidLabel, "controller-uid")
		if count > 0 {
			label(index, batchv1.JobCompletionIndexAnnotation)
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, index)
		}
	}
	return pod
}

// Controller names the object that would own the pod. One that the owner has yet to create has no UID.
func (t *Template) Controller() metav1.OwnerReference {
	owner := metav1.OwnerReference{APIVersion: t.Owner.GetAPIVersion(), Kind: t.Owner.GetKind(), Name: t.Owner.name(), UID: t.Owner.GetUID(), Controller: new(true)}
	if made := map[string]string{"Deployment": "ReplicaSet", "CronJob": "Job"}[owner.Kind]; made != "" {
		owner.Kind, owner.Name, owner.UID = made, owner.Name+"-"+generated, ""
	}
	return owner
}

// addClaims matters for a StatefulSet that ran before: its volumes are still in their zones.
func (t *Template) addClaims(pod *v1.Pod) {
	var claimed []v1.Volume
	names := sets.New[string]()
	for _, entry := range t.claims {
		claim, _ := entry.(tree)
		if name := clipName(textAt(subtree(claim, "metadata"), "name")); !names.Has(name) {
			names.Insert(name)
			source := v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name + "-" + pod.Name}}
			claimed = append(claimed, v1.Volume{Name: name, VolumeSource: source})
		}
	}
	pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return names.Has(volume.Name) }), claimed...)
}

// clipRepeated shortens what the scheduler's code goes through once for each key that
// a pod reads. That code relies on the API server's limits, which a file has not met.
func clipRepeated(pod *v1.Pod) {
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Name = clipName(containers[i].Name)
		}
	}
	for i := range pod.Spec.Volumes {
		pod.Spec.Volumes[i].Name = clipName(pod.Spec.Volumes[i].Name)
	}
	if len(pod.Annotations[settings.CopiedLabels]) > apivalidation.TotalAnnotationSizeLimitB {
		delete(pod.Annotations, settings.CopiedLabels)
	}
}

// IsMovable reports whether the pod is of a kind that return-after moves home.
func IsMovable(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet")
}

// Metadata returns a pod's annotations or its labels.
func Metadata(pod *v1.Pod, form fields.Form) map[string]string {
	if form == fields.Label {
		return pod.Labels
	}
	return pod.Annotations
}
