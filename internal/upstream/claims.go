package upstream

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// HasReservedClaims reports whether a ResourceClaim is reserved for the pod, or was made for its extended resources.
// For such a pod, DynamicResources' Unreserve writes to the API server: to that claim, or to the pod's status.
func HasReservedClaims(handle fwk.Handle, pod *v1.Pod) (bool, error) {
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

// BindingClaim returns the name of one of the pod's PersistentVolumeClaims that is being bound for a real pod, or "".
// If the pod were simulated, VolumeBinding's Unreserve would release the volume that is assumed for the real pod.
func (l *Loan) BindingClaim(handle fwk.Handle, pod *v1.Pod) string {
	claims := handle.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(pod.Namespace)
	for _, volume := range pod.Spec.Volumes {
		source := volume.PersistentVolumeClaim
		if source == nil || !l.original.IsPVCUsedByPods(framework.GetNamespacedName(pod.Namespace, source.ClaimName)) {
			continue
		}
		if claim, err := claims.Get(source.ClaimName); err == nil && !metav1.HasAnnotation(claim.ObjectMeta, volumehelpers.AnnBindCompleted) {
			return claim.Name
		}
	}
	return ""
}
