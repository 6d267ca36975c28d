package homes

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

func claimsOf(pod *v1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			names = append(names, ephemeral.VolumeClaimName(pod, volume))
		}
	}
	return names
}

// Volumes returns a pod's volumes. Hidden volumes are taken to be usable on every node.
func (s *Survey) Volumes(pod *v1.Pod) storage.Volumes {
	if s.storage == nil {
		return storage.Volumes{}
	}
	return s.storage.Of(pod)
}

// VolumeZones returns the zones where a pod's volumes can be used, or nil if any node will do. more adds zones that may have no node.
func (s *Survey) VolumeZones(pod *v1.Pod, labels zones.Labels, more ...string) []string {
	volumes := s.Volumes(pod)
	if !volumes.Limited() {
		return nil
	}
	// Cache the answer, because finding it walks the nodes, and all volumes of one zone give the same one.
	key := append([]string{labels.String(), volumes.Key()}, more...)
	return memoize(s.volumeZones, strings.Join(key, "\n"), func() []string { return volumes.Zones(labels, s.Nodes, more...) })
}
