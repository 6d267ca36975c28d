// Package owners finds the pods that default topology spreading counts together.
package owners

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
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

// SpreadFrom selects the pods that default topology spreading counts for this pod. It is empty if the pod has no such controller or Service.
func (s *Cache) SpreadFrom(pod *v1.Pod) labels.Selector {
	return helper.DefaultSelector(pod, s.services, s.controllers, s.replicaSets, s.statefulSets)
}
