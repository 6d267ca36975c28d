package explain

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
)

// readVolumes reads the pod's claims, volumes and StorageClasses. Claims that cannot be checked are removed from the simulated pod.
func (f *facts) readVolumes(ctx context.Context) {
	attaches := false
	f.simulated.Spec.Volumes = slices.DeleteFunc(f.simulated.Spec.Volumes, func(volume v1.Volume) bool {
		var name string
		switch {
		case volume.PersistentVolumeClaim != nil:
			name = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			name = ephemeral.VolumeClaimName(f.Pod, &volume)
		default:
			attaches = attaches || isCloudDisk(volume)
			return false
		}
		if !f.readClaim(ctx, name, volume.Ephemeral != nil) {
			return true
		}
		bound := f.Volumes[name]
		attaches = attaches || bound == nil || bound.Spec.Local == nil && bound.Spec.HostPath == nil && bound.Spec.NFS == nil
		return false
	})
	if attaches && f.Pod.Spec.NodeName == "" && len(f.MissingClaims) == 0 {
		f.readVolumeLimits(ctx)
	}
}

// isCloudDisk reports whether an inline volume is a disk that a CSI driver attaches, and so counts towards a node's limit.
func isCloudDisk(v v1.Volume) bool {
	return v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil || v.Cinder != nil || v.PortworxVolume != nil
}

// readClaim reports whether all that the volume plugins need to check the claim could be read.
func (f *facts) readClaim(ctx context.Context, name string, madeForPod bool) bool {
	check := fmt.Sprintf("the volume of claim %q", name)
	// If a list is forbidden, the Gets below may still work.
	_ = f.hidden(cluster.VolumeClaims.List(ctx, f.copy, metav1.NamespaceAll))
	volumesHidden := f.hidden(cluster.Volumes.List(ctx, f.copy, ""))
	claim, err := cluster.VolumeClaims.Get(ctx, f.copy, f.Pod.Namespace, name)
	switch {
	case f.From != "" && (madeForPod || err == nil && (claim == nil || volumehelpers.GetPersistentVolumeClaimClass(claim) == standInClass)):
		f.skip(fmt.Sprintf("where claim %q can get a volume", name), absent("the claim"))
		return !madeForPod && f.standInForClaim(name)
	case !f.sees(check, err):
		return false
	case claim == nil:
		f.MissingClaims = append(f.MissingClaims, name)
		return true
	case claim.Spec.VolumeName == "":
		return f.readProvisioning(ctx, claim, volumesHidden)
	}
	volume, err := cluster.Volumes.Get(ctx, f.copy, "", claim.Spec.VolumeName)
	if volume != nil {
		f.Volumes[name] = volume
	}
	return f.sees(check, err)
}

// standInClass is the StorageClass of made-up claims. The name is invalid, so no real class can have it.
const standInClass = "<any zone>"

// standInForClaim makes up the missing claim of a StatefulSet's pod, with a volume that can be provisioned anywhere.
// Dropping the claim would change the answer, because a pod with a new volume holds out for its home.
func (f *facts) standInForClaim(name string) bool {
	if owner := metav1.GetControllerOfNoCopy(f.Pod); owner == nil || owner.Kind != "StatefulSet" {
		return false
	}
	cluster.StorageClasses.Put(f.copy, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: standInClass}, Provisioner: standInClass, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	cluster.VolumeClaims.Put(f.copy, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Pod.Namespace, Name: name, ResourceVersion: "1"}, Spec: v1.PersistentVolumeClaimSpec{StorageClassName: new(standInClass)},
	})
	return true
}

// readProvisioning is readClaim for a claim that has no volume yet.
func (f *facts) readProvisioning(ctx context.Context, claim *v1.PersistentVolumeClaim, volumesHidden error) bool {
	check := fmt.Sprintf("where claim %q can get a volume", claim.Name)
	_ = f.hidden(cluster.StorageClasses.List(ctx, f.copy, "")) // If the list is forbidden, the Get below may still work.
	class, err := cluster.StorageClasses.Get(ctx, f.copy, "", volumehelpers.GetPersistentVolumeClaimClass(claim))
	if !f.sees(check, err) {
		return false
	}
	if class == nil || ptr.Deref(class.VolumeBindingMode, "") != storagev1.VolumeBindingWaitForFirstConsumer {
		return true // Such a claim is bound regardless of the pod's node.
	}
	if !f.sees(check, volumesHidden) {
		return false
	}
	if class.Provisioner == volumehelpers.NotSupportedProvisioner {
		return true
	}
	capacity := fmt.Sprintf("whether there is storage left for claim %q", claim.Name)
	if !f.sees(capacity, f.readDrivers(ctx)) {
		return true
	}
	driver, err := cluster.CSIDrivers.Get(ctx, f.copy, "", class.Provisioner)
	if err != nil || driver == nil || !ptr.Deref(driver.Spec.StorageCapacity, false) {
		return true
	}
	return f.sees(check, cluster.StorageCapacities.List(ctx, f.copy, metav1.NamespaceAll))
}

// readDrivers reads the CSIDrivers only if the CSINodes can be read, because a driver may refuse every node without a CSINode.
func (f *facts) readDrivers(ctx context.Context) error {
	if err := cluster.CSINodes.List(ctx, f.copy, ""); err != nil {
		return err
	}
	return cluster.CSIDrivers.List(ctx, f.copy, "")
}

// readVolumeLimits reads what counts towards a node's volume limit. Hidden objects only make the count too low, so the pod keeps its volumes.
func (f *facts) readVolumeLimits(ctx context.Context) {
	f.sees("how many more volumes each node can attach",
		f.readDrivers(ctx),
		cluster.VolumeAttachments.List(ctx, f.copy, ""),
		cluster.VolumeClaims.List(ctx, f.copy, metav1.NamespaceAll),
		cluster.Volumes.List(ctx, f.copy, ""),
		cluster.StorageClasses.List(ctx, f.copy, ""))
}
