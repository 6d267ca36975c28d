// Package owners finds a pod's controller, and the controller's pod selector.
package owners

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
)

// Cache reads only the kinds that kube-scheduler watches anyway, so it adds no watch.
type Cache struct {
	services     corelisters.ServiceLister
	controllers  corelisters.ReplicationControllerLister
	replicaSets  appslisters.ReplicaSetLister
	statefulSets appslisters.StatefulSetLister
}

// New must be called before factory is started.
func New(factory informers.SharedInformerFactory) *Cache {
	return &Cache{
		services:     factory.Core().V1().Services().Lister(),
		controllers:  factory.Core().V1().ReplicationControllers().Lister(),
		replicaSets:  factory.Apps().V1().ReplicaSets().Lister(),
		statefulSets: factory.Apps().V1().StatefulSets().Lister(),
	}
}

// Set returns the ReplicaSet or StatefulSet with that name and UID. It returns nil if there is none, or it is being deleted and so replaces no pods.
func (s *Cache) Set(namespace, name string, uid types.UID) runtime.Object {
	if set, err := s.replicaSets.ReplicaSets(namespace).Get(name); err == nil && set.UID == uid && set.DeletionTimestamp == nil {
		return set
	}
	if set, err := s.statefulSets.StatefulSets(namespace).Get(name); err == nil && set.UID == uid && set.DeletionTimestamp == nil {
		return set
	}
	return nil
}

// Controller returns the selector of the pod's controller, or nil if it is unknown.
func (s *Cache) Controller(pod *v1.Pod) labels.Requirements {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return nil
	}
	var selector *metav1.LabelSelector
	switch schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind) {
	case appsv1.SchemeGroupVersion.WithKind("ReplicaSet"):
		if set, err := s.replicaSets.ReplicaSets(pod.Namespace).Get(owner.Name); err == nil {
			selector = set.Spec.Selector
		}
	case appsv1.SchemeGroupVersion.WithKind("StatefulSet"):
		if set, err := s.statefulSets.StatefulSets(pod.Namespace).Get(owner.Name); err == nil {
			selector = set.Spec.Selector
		}
	case v1.SchemeGroupVersion.WithKind("ReplicationController"):
		if controller, err := s.controllers.ReplicationControllers(pod.Namespace).Get(owner.Name); err == nil {
			selector = &metav1.LabelSelector{MatchLabels: controller.Spec.Selector}
		}
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil
	}
	requirements, _ := parsed.Requirements()
	return requirements
}

// SpreadFrom selects the pods that default topology spreading counts for this pod. It is empty if the pod has no such controller or Service.
func (s *Cache) SpreadFrom(pod *v1.Pod) labels.Selector {
	return helper.DefaultSelector(pod, s.services, s.controllers, s.replicaSets, s.statefulSets)
}
