// Package storage tells what a pod's volumes mean for its zone. The filters still decide where it fits.
package storage

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	cloudvolume "k8s.io/cloud-provider/volume/helpers"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// Reader reads claims and volumes.
type Reader struct {
	Claims  corelisters.PersistentVolumeClaimLister
	Volumes corelisters.PersistentVolumeLister
	Classes storagelisters.StorageClassLister
}

// NewReader must be called before factory is started.
func NewReader(factory informers.SharedInformerFactory) Reader {
	core := factory.Core().V1()
	return Reader{core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister(), factory.Storage().V1().StorageClasses().Lister()}
}

// Volumes describes where one pod's volumes can be used.
type Volumes struct {
	// Unprovisioned is set if a volume will be made where the pod lands, and no other limits its nodes. New is set if the pod also belongs to a StatefulSet.
	Unprovisioned, New bool
	// Undecided is set if a claim is unknown, or may get its volume in any zone, whatever the pod's home.
	Undecided bool

	// limits test whether a node can reach the volumes. A volume that every node reaches adds none.
	limits []func(*v1.Node) bool
	// bound and selected are the sources of limits: the bound volumes, and the nodes for which volumes are being provisioned.
	bound    []*v1.PersistentVolume
	selected []string
	// classLimits has a test for each claim whose class has allowedTopologies: can a replica's volume be used on this node? classLimitsKey identifies them.
	classLimits    []func(*v1.Node) bool
	classLimitsKey string
	// zoneKeys are the label keys by which the volumes name zones. A CSI driver may have its own.
	zoneKeys []string
	// zoneNames are the zones that the volumes name, which need have no node.
	zoneNames []string
}

// Misplaceable reports whether a pod that left its home would leave a new volume in the wrong zone for good.
func (s Volumes) Misplaceable(pinnedByOrdinal bool) bool {
	return s.New || s.Unprovisioned && pinnedByOrdinal
}

// Limited reports whether some node may be unable to reach the volumes.
func (s Volumes) Limited() bool { return len(s.limits) > 0 }

// Reach reports whether a node can use all of the volumes.
func (s Volumes) Reach(node *v1.Node) bool { return all(s.limits, node) }

// ClassesAllow reports whether the StorageClasses let the pod's workload have volumes that the node can use.
func (s Volumes) ClassesAllow(node *v1.Node) bool { return all(s.classLimits, node) }

// ClassesKey is equal for two pods only if ClassesAllow gives the same answers for both.
func (s Volumes) ClassesKey() string {
	if len(s.classLimits) == 0 {
		return ""
	}
	return s.classLimitsKey + s.Key()
}

func all(tests []func(*v1.Node) bool, node *v1.Node) bool {
	return !slices.ContainsFunc(tests, func(admits func(*v1.Node) bool) bool { return !admits(node) })
}

// Key is equal for two pods' volumes only if the same nodes reach them.
func (s Volumes) Key() string {
	parts := slices.Clone(s.selected)
	for _, volume := range s.bound {
		if part := volume.Labels[v1.LabelTopologyZone] + "," + volume.Labels[v1.LabelFailureDomainBetaZone]; volume.Spec.NodeAffinity != nil {
			parts = append(parts, part+volume.Spec.NodeAffinity.String())
		} else if part != "," {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ";")
}

// NodeIn returns a made-up node in a zone, so that Reach can be asked about a zone that has no nodes.
func (s Volumes) NodeIn(labels scope.Label, zone string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{}}}
	for _, key := range slices.Concat(s.zoneKeys, labels) {
		node.Labels[key] = zone
	}
	return node
}

// Zones returns, sorted, the zones in which the volumes can be used. It checks the zones of nodes, and those in more, which may have no node.
func (s Volumes) Zones(labels scope.Label, nodes []*v1.Node, more ...string) []string {
	reached, withNodes := sets.New[string](), sets.New("")
	for _, node := range nodes {
		zone := labels.Of(node)
		if withNodes.Insert(zone); zone != "" && !reached.Has(zone) && s.Reach(node) {
			reached.Insert(zone)
		}
	}
	addWithoutNodes := func(zones []string) {
		for _, zone := range zones {
			if !withNodes.Has(zone) && s.Reach(s.NodeIn(labels, zone)) {
				reached.Insert(zone)
			}
		}
	}
	// Callers read an empty answer as "any zone", so volumes that reach no node give the zones that they name.
	if addWithoutNodes(more); len(reached) == 0 {
		addWithoutNodes(s.zoneNames)
	}
	return sets.List(reached)
}

// Of reads a pod's claims.
func (v Reader) Of(pod *v1.Pod) Volumes { return v.OfSibling(pod, pod.Name) }

// OfSibling reads the claims that the pod's StatefulSet gives the pod called name.
func (v Reader) OfSibling(pod *v1.Pod, name string) (s Volumes) {
	follows := false
	for i := range pod.Spec.Volumes {
		switch volume, claim := &pod.Spec.Volumes[i], ClaimName(pod, &pod.Spec.Volumes[i]); {
		case volume.PersistentVolumeClaim != nil:
			if template, own := strings.CutSuffix(claim, "-"+pod.Name); own {
				claim = template + "-" + name
			}
			follows = v.read(&s, pod.Namespace, claim) || follows
		case volume.Ephemeral != nil && name == pod.Name:
			v.read(&s, pod.Namespace, claim)
		}
	}
	// Only the kind's name is compared: other projects' StatefulSets keep their pods' volumes too.
	owner := metav1.GetControllerOfNoCopy(pod)
	s.Unprovisioned = follows && !s.Limited()
	s.New = s.Unprovisioned && owner != nil && owner.Kind == "StatefulSet"
	return s
}

// ClaimName returns the name of the claim behind one of a pod's volumes, or "".
func ClaimName(pod *v1.Pod, volume *v1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	}
	return ""
}

// ClaimNames returns the PersistentVolumeClaims that a pod names, which leaves out its ephemeral ones.
func ClaimNames(pod *v1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}

// FollowsPod reports whether a claim's volume is chosen only once its pod has a node. It is false if its class is unknown.
func (v Reader) FollowsPod(claim *v1.PersistentVolumeClaim) bool {
	follows, err := volumehelpers.IsDelayBindingMode(claim, v.Classes)
	return err == nil && follows
}

// ProvisionsForFirstPod reports whether a claim has no volume yet, and will get a new one when its first pod has a node.
func (v Reader) ProvisionsForFirstPod(namespace, name string) bool {
	claim, err := v.Claims.PersistentVolumeClaims(namespace).Get(name)
	if err != nil || claim.Spec.VolumeName != "" {
		return false
	}
	class, err := v.Classes.Get(volumehelpers.GetPersistentVolumeClaimClass(claim))
	return err == nil && class.Provisioner != volumehelpers.NotSupportedProvisioner && v.FollowsPod(claim)
}

// read adds one claim to s, and reports whether it has neither a known volume nor a selected node yet.
func (v Reader) read(s *Volumes, namespace, name string) (waits bool) {
	claim, err := v.Claims.PersistentVolumeClaims(namespace).Get(name)
	if err != nil {
		s.Undecided = true
		return true // The claim may reach the cache before the filters run.
	}
	if volume, err := v.Volumes.Get(claim.Spec.VolumeName); err == nil {
		earlier := len(s.limits)
		s.bound = append(s.bound, volume)
		s.limitTo(volume)
		// A volume may be usable outside its class's allowedTopologies, as a file share is.
		if own := s.limits[earlier:]; len(own) > 0 {
			v.addClassLimit(s, claim, func(node *v1.Node) bool { return all(own, node) })
		}
		return false
	}
	if v.FollowsPod(claim) {
		v.addClassLimit(s, claim, func(*v1.Node) bool { return false })
	}
	if selected := claim.Annotations[volumehelpers.AnnSelectedNode]; selected != "" {
		s.selected = append(s.selected, selected)
		s.limits = append(s.limits, func(node *v1.Node) bool { return node.Name == selected })
		return false
	}
	s.Undecided = s.Undecided || claim.Spec.VolumeName != "" || !v.FollowsPod(claim)
	return true
}

// addClassLimit admits the nodes within the allowedTopologies of a claim's class, and those that reaches accepts.
func (v Reader) addClassLimit(s *Volumes, claim *v1.PersistentVolumeClaim, reaches func(*v1.Node) bool) {
	if class, err := v.Classes.Get(volumehelpers.GetPersistentVolumeClaimClass(claim)); err == nil && len(class.AllowedTopologies) > 0 {
		s.classLimitsKey += fmt.Sprint(class.AllowedTopologies)
		s.classLimits = append(s.classLimits, func(node *v1.Node) bool {
			return reaches(node) || v1helper.MatchTopologySelectorTerms(class.AllowedTopologies, node.Labels)
		})
	}
}

func (s *Volumes) limitTo(volume *v1.PersistentVolume) {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		if selector, err := nodeaffinity.NewNodeSelector(affinity.Required); err == nil {
			s.limits = append(s.limits, selector.Match)
		}
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, requirement := range term.MatchExpressions {
				if strings.HasSuffix(requirement.Key, "/zone") {
					s.zoneKeys, s.zoneNames = append(s.zoneKeys, requirement.Key), append(s.zoneNames, requirement.Values...)
				}
			}
		}
	}
	// Older volumes name their zones in a label.
	for _, key := range []string{v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone} {
		if names, err := cloudvolume.LabelZonesToSet(volume.Labels[key]); err == nil {
			s.zoneNames = append(s.zoneNames, names.UnsortedList()...)
			s.limits = append(s.limits, func(node *v1.Node) bool {
				return names.Has(node.Labels[v1.LabelTopologyZone]) || names.Has(node.Labels[v1.LabelFailureDomainBetaZone])
			})
		}
	}
}
