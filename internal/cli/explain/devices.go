package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corehelpers "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
)

// readDevices reads what dynamic resource allocation (DRA) needs. Requests that cannot be checked are removed from the simulated pod.
func (f *facts) readDevices(ctx context.Context) {
	if !utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation) {
		return
	}
	spec := &f.simulated.Spec
	served := f.readExtendedResources(ctx)
	if len(spec.ResourceClaims) > 0 && !f.sees("the pod's resource claims (DRA)", cluster.DeviceClasses.List(ctx, f.copy, ""), cluster.ResourceSlices.List(ctx, f.copy, "")) {
		spec.ResourceClaims = nil
	}
	if len(spec.ResourceClaims) == 0 && !served {
		return
	}
	f.sees("the devices that other pods have taken", cluster.ResourceClaims.List(ctx, f.copy, metav1.NamespaceAll))
	if utilfeature.DefaultFeatureGate.Enabled(features.DRADeviceTaintRules) {
		f.sees("the rules that taint devices", cluster.DeviceTaintRules.List(ctx, f.copy, ""))
	}
	spec.ResourceClaims = slices.DeleteFunc(spec.ResourceClaims, func(entry v1.PodResourceClaim) bool { return !f.readResourceClaim(ctx, entry) })
}

// readExtendedResources reports whether DRA serves a resource that the pod requests in the plain way, such as example.com/gpu.
func (f *facts) readExtendedResources(ctx context.Context) (served bool) {
	if !utilfeature.DefaultFeatureGate.Enabled(features.DRAExtendedResource) {
		return false
	}
	containers, requested := slices.Concat(f.simulated.Spec.InitContainers, f.simulated.Spec.Containers), sets.New[v1.ResourceName]()
	for _, container := range containers {
		for name := range container.Resources.Requests {
			if corehelpers.IsExtendedResourceName(name) || strings.HasPrefix(string(name), resourcev1.ResourceDeviceClassPrefix) {
				requested.Insert(name)
			}
		}
	}
	for _, name := range sets.List(requested) {
		err := cluster.DeviceClasses.List(ctx, f.copy, "")
		if err == nil {
			if !slices.ContainsFunc(cluster.DeviceClasses.In(f.copy), func(class *resourcev1.DeviceClass) bool {
				return string(name) == ptr.Deref(class.Spec.ExtendedResourceName, "") || string(name) == resourcev1.ResourceDeviceClassPrefix+class.Name
			}) {
				continue
			}
			err = cluster.ResourceSlices.List(ctx, f.copy, "")
		}
		if f.sees(fmt.Sprintf("the pod's request for %s, which DRA may serve", name), err) {
			served = true
			continue
		}
		for _, container := range containers {
			delete(container.Resources.Requests, name)
			delete(container.Resources.Limits, name)
		}
	}
	return served
}

// readResourceClaim reports whether all that the DynamicResources plugin needs to check the claim could be read.
func (f *facts) readResourceClaim(ctx context.Context, entry v1.PodResourceClaim) bool {
	check, name := fmt.Sprintf("the pod's resource claim %q", entry.Name), ptr.Deref(entry.ResourceClaimName, "")
	if f.From != "" && entry.ResourceClaimTemplateName != nil {
		return f.makeResourceClaim(ctx, check, entry)
	}
	for _, status := range f.Pod.Status.ResourceClaimStatuses {
		if status.Name == entry.Name && status.ResourceClaimName != nil {
			name = *status.ResourceClaimName
		}
	}
	claim, err := cluster.ResourceClaims.Get(ctx, f.copy, f.Pod.Namespace, name)
	if err == nil && claim == nil && f.From != "" {
		f.skip(check, absent(fmt.Sprintf("ResourceClaim %q", name)))
		return false
	}
	return f.sees(check, err)
}

// makeResourceClaim creates, in the copy, the claim that Kubernetes would make from a template for a pod from a file.
func (f *facts) makeResourceClaim(ctx context.Context, check string, entry v1.PodResourceClaim) bool {
	template, err := cluster.ResourceClaimTemplates.Get(ctx, f.copy, f.Pod.Namespace, *entry.ResourceClaimTemplateName)
	if !f.sees(check, err) {
		return false
	}
	if template == nil {
		f.skip(check, absent(fmt.Sprintf("ResourceClaimTemplate %q", *entry.ResourceClaimTemplateName)))
		return false
	}
	id := uuid.NewUUID()
	claim := &resourcev1.ResourceClaim{Spec: template.Spec.Spec, ObjectMeta: metav1.ObjectMeta{
		// The name includes the UID, because two subjects may have the same name.
		Namespace: f.Pod.Namespace, Name: f.Pod.Name + "-" + entry.Name + "-" + string(id), UID: id, ResourceVersion: "1",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(f.Pod, v1.SchemeGroupVersion.WithKind("Pod"))},
	}}
	cluster.ResourceClaims.Put(f.copy, claim)
	status := &f.simulated.Status
	status.ResourceClaimStatuses = append(status.ResourceClaimStatuses, v1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
	return true
}
