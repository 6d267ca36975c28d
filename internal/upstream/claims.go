package upstream

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// HoldsClaims reports whether a ResourceClaim is reserved for the pod, or was made for its extended resources.
// For such a pod, DynamicResources' Unreserve writes to the API server: to that claim, or to the pod's status.
func HoldsClaims(handle fwk.Handle, pod *v1.Pod) (bool, error) {
	if len(pod.Status.NodeAllocatableResourceClaimStatuses) > 0 {
		return true, nil
	}
	if handle.SharedDRAManager() == nil {
		return false, nil
	}
	claims, err := handle.SharedDRAManager().ResourceClaims().List()
	return slices.ContainsFunc(claims, func(claim *resourcev1.ResourceClaim) bool {
		return metav1.HasAnnotation(claim.ObjectMeta, resourcev1.ExtendedResourceClaimAnnotation) && metav1.IsControlledBy(claim, pod) ||
			slices.ContainsFunc(claim.Status.ReservedFor, func(user resourcev1.ResourceClaimConsumerReference) bool { return user.UID == pod.UID })
	}), err
}
