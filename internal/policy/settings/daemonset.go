package settings

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OfDaemonSet reports whether a DaemonSet controls the pod, and so has chosen its node.
// Other projects' kinds of that name, such as OpenKruise's, work the same way.
func OfDaemonSet(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// ForPlacement returns the sources of the settings that choose a pod's node. A DaemonSet's pod inherits nothing
// from its Namespace or profile, since that could only keep it off its node.
func ForPlacement(pod *v1.Pod, namespace *v1.Namespace, defaults map[string]string) Sources {
	if OfDaemonSet(pod) {
		return Sources{Pod: pod.Annotations}
	}
	return Sources{Pod: pod.Annotations, Namespace: namespace.Annotations, Defaults: defaults}
}
