package away

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

const (
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
	doNotEvict   = "karpenter.sh/do-not-evict"
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// Protects reports whether an annotation is one that Protected reads.
func Protects(key string) bool { return key == doNotDisrupt || key == doNotEvict || key == safeToEvict }

// Protected reports whether a pod is marked not to be disrupted, for Karpenter or the cluster autoscaler.
// Karpenter also takes a duration, after which it disrupts the pod all the same. Here that mark holds for good.
func Protected(pod *v1.Pod) bool {
	marked := func(key string) bool { return pod.Annotations[key] != "" && pod.Annotations[key] != "false" }
	return marked(doNotDisrupt) || marked(doNotEvict) || pod.Annotations[safeToEvict] == "false"
}

// GetsNewClaims reports whether a pod's claims are made with it. Its successor's do not exist yet, so no search can place that.
func GetsNewClaims(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Ephemeral != nil }) ||
		slices.ContainsFunc(pod.Spec.ResourceClaims, func(c v1.PodResourceClaim) bool { return c.ResourceClaimTemplateName != nil })
}
