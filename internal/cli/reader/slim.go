package reader

import (
	"maps"
	"slices"
	"strings"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/trim"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// slim shrinks an object to what it takes to schedule its pods, and to make those pods again.
// The scheduler's own trimmer drops templates, and leaves waiting pods whole.
func slim(trimmer *trim.Trimmer, object Object) {
	object.SetManagedFields(nil)
	object.SetAnnotations(withoutLongAnnotations(object.GetAnnotations()))
	switch object := object.(type) {
	case *v1.Pod:
		slimPod(trimmer, object)
	case *v1.Node:
		_, _ = trimmer.Transform(object) // It works in place, and has no errors.
		// Nodes hold much the same images.
		for _, image := range object.Status.Images {
			for i, name := range image.Names {
				image.Names[i] = unique.Make(name).Value()
			}
		}
	case *appsv1.ReplicaSet:
		// A Deployment keeps ten old ones.
		if ptr.Deref(object.Spec.Replicas, 1) == 0 && object.Status.Replicas == 0 {
			object.Spec.Template = v1.PodTemplateSpec{}
		}
		slimSpec(&object.Spec.Template.Spec)
	case *appsv1.Deployment:
		slimSpec(&object.Spec.Template.Spec)
	case *appsv1.StatefulSet:
		slimSpec(&object.Spec.Template.Spec)
	case *batchv1.Job:
		slimSpec(&object.Spec.Template.Spec)
	case *v1.ReplicationController:
		if object.Spec.Template != nil {
			slimSpec(&object.Spec.Template.Spec)
		}
	}
}

// withoutLongAnnotations drops copies of manifests and the like. Nothing that scheduling reads is long, except ours.
func withoutLongAnnotations(annotations map[string]string) map[string]string {
	maps.DeleteFunc(annotations, func(key, value string) bool {
		return len(value) > 4*validation.DNS1123SubdomainMaxLength && !strings.HasPrefix(key, settings.Prefix) || key == v1.LastAppliedConfigAnnotation
	})
	if len(annotations) == 0 {
		return nil
	}
	return annotations
}

func slimPod(trimmer *trim.Trimmer, pod *v1.Pod) {
	if pod.Spec.NodeName == "" {
		slimSpec(&pod.Spec)
		return
	}
	var spec *v1.PodSpec
	if !hasTemplate(pod) {
		// Only the pod itself says what would replace it.
		slimSpec(&pod.Spec)
		spec = pod.Spec.DeepCopy()
	}
	// The trimmer drops two things that the commands read: most annotations, and the Ready condition.
	annotations, ready := pod.Annotations, podutil.GetPodReadyCondition(pod.Status)
	if trimmer.Pod(pod); len(pod.Annotations) != len(annotations) {
		pod.Annotations = annotations
	}
	if ready != nil && podutil.GetPodReadyCondition(pod.Status) == nil {
		pod.Status.Conditions = append(pod.Status.Conditions, *ready)
	}
	if spec != nil {
		pod.Spec = *spec
	}
	if runsAsRequested(pod.Spec.InitContainers, pod.Status.InitContainerStatuses) && runsAsRequested(pod.Spec.Containers, pod.Status.ContainerStatuses) &&
		!resourcehelper.IsPodResizeInfeasible(pod) {
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses = nil, nil
	}
}

// runsAsRequested is false during a resize. Only then do the statuses change what a pod takes of its node.
func runsAsRequested(containers []v1.Container, statuses []v1.ContainerStatus) bool {
	return !slices.ContainsFunc(statuses, func(status v1.ContainerStatus) bool {
		at := slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == status.Name })
		differs := func(list v1.ResourceList) bool {
			return len(list) > 0 && (at < 0 || !maps.EqualFunc(list, containers[at].Resources.Requests, resource.Quantity.Equal))
		}
		return differs(status.AllocatedResources) || status.Resources != nil && differs(status.Resources.Requests)
	})
}

func hasTemplate(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && slices.Contains([]string{"apps/v1", "batch/v1", "v1"}, owner.APIVersion)
}

// slimSpec keeps the downward API, from which ZoneAnnotate tells what values a pod needs.
func slimSpec(spec *v1.PodSpec) {
	for _, containers := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.EnvFrom, c.VolumeMounts = nil, nil, nil, nil
			c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.Lifecycle, c.SecurityContext = nil, nil, nil, nil, nil
			c.Env = trim.Kept(c.Env, func(env *v1.EnvVar) bool { return env.ValueFrom != nil && env.ValueFrom.FieldRef != nil })
		}
	}
	spec.Volumes = trim.Kept(spec.Volumes, func(volume *v1.Volume) bool {
		return volume.ConfigMap == nil && volume.Secret == nil && (volume.EmptyDir == nil || away.OnDisk(volume))
	})
}
