package drill

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func isEphemeral(volume v1.Volume) bool { return volume.Ephemeral != nil }

// strands reports whether a pod's volumes can be used only in the lost zone.
func (o *outage) strands(pod *v1.Pod) bool {
	pod = reader.WithLastingVolumes(pod)
	return o.State.Confines(pod, o.labels, o.zone) && !slices.ContainsFunc(o.zoneless, o.State.Storage.Of(pod).Reach)
}

// strandedReason names no claim, so that the report of a drain can list many pods under one reason.
func (o *outage) strandedReason() string {
	return "its volume can be reached only from zone " + message.Quote(o.zone)
}

// renewClaims gives the replacement next its own device claims and ephemeral volume claims, modelled on old's.
func (o *outage) renewClaims(next, old *v1.Pod) {
	owned := func(name string) metav1.ObjectMeta {
		owner := metav1.NewControllerRef(next, v1.SchemeGroupVersion.WithKind("Pod"))
		return metav1.ObjectMeta{Namespace: next.Namespace, Name: name, UID: uuid.NewUUID(), ResourceVersion: "1", OwnerReferences: []metav1.OwnerReference{*owner}}
	}
	for _, status := range old.Status.ResourceClaimStatuses {
		if was := o.claims[cache.NewObjectName(old.Namespace, ptr.Deref(status.ResourceClaimName, ""))]; was != nil {
			claim := &resourcev1.ResourceClaim{ObjectMeta: owned(was.Name + "-next"), Spec: was.Spec}
			o.madeUp[keyOf(claim)], status.ResourceClaimName = claim, &claim.Name
		}
		next.Status.ResourceClaimStatuses = append(next.Status.ResourceClaimStatuses, status)
	}
	next.Spec.Volumes = slices.DeleteFunc(next.Spec.Volumes, func(volume v1.Volume) bool {
		if !isEphemeral(volume) {
			return false
		}
		was, err := o.State.Storage.Claims.PersistentVolumeClaims(old.Namespace).Get(ephemeral.VolumeClaimName(old, &volume))
		if err != nil || !o.gone.Has(old.UID) || !o.State.Storage.FollowsPod(was) {
			o.notes.Insert("Some ephemeral volumes are taken to be made wherever their pod lands.")
			return true
		}
		claim := &v1.PersistentVolumeClaim{ObjectMeta: owned(ephemeral.VolumeClaimName(next, &volume)), Spec: was.Spec, Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimPending}}
		claim.Spec.VolumeName, o.madeUp[keyOf(claim)] = "", claim
		return false
	})
}

// released returns a device claim without the reservations of pods that are gone. If none is left, its devices are freed too.
func (o *outage) released(claim *resourcev1.ResourceClaim) *resourcev1.ResourceClaim {
	isGone := func(user resourcev1.ResourceClaimConsumerReference) bool { return o.gone.Has(user.UID) }
	if !slices.ContainsFunc(claim.Status.ReservedFor, isGone) {
		return claim
	}
	claim = claim.DeepCopy()
	if claim.Status.ReservedFor = slices.DeleteFunc(claim.Status.ReservedFor, isGone); len(claim.Status.ReservedFor) == 0 {
		claim.Status = resourcev1.ResourceClaimStatus{}
	}
	return claim
}

// unreadClaims returns a finding if the pod's claims need a kind that was not read. The plugins would treat those objects as missing.
func (o *outage) unreadClaims(pod *v1.Pod) findings {
	var needed []string
	for _, name := range storage.ClaimNames(pod) {
		switch claim, err := o.State.Storage.Claims.PersistentVolumeClaims(pod.Namespace).Get(name); {
		case err != nil:
			needed = append(needed, reader.VolumeClaims.Resource())
		case claim.Spec.VolumeName == "":
			needed = append(needed, reader.StorageClasses.Resource())
		default:
			needed = append(needed, reader.Volumes.Resource())
		}
		if o.Gap(reader.CSINodes.Resource()) != nil {
			o.noteMissing(reader.CSINodes.Resource(), "a node's limit of volumes is not checked")
		}
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		needed = append(needed, reader.ResourceClaims.Resource(), reader.ResourceSlices.Resource(), reader.DeviceClasses.Resource())
	}
	for _, resource := range needed {
		if gap := o.Gap(resource); gap != nil {
			o.noteMissing(resource, "a pod that needs them is counted as not replaced")
			return found(Unknown, "it is unknown where its volumes or devices let it go, since "+gap.Reason+"; it is counted as not replaced")
		}
	}
	return nil
}
