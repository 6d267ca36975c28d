package planner

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// SharedClaim is a claim that several members use, and that becomes ready for the others only once the first is bound.
// No filter's reason shows that cause, and a new node would not help.
type SharedClaim struct {
	Name string
	// Devices is set for a ResourceClaim. Otherwise it is a PersistentVolumeClaim.
	Devices bool
}

func (c SharedClaim) obstacle() string {
	if c.Devices {
		return fmt.Sprintf("Only one member can use ResourceClaim %s until it is allocated", message.Quote(c.Name))
	}
	return fmt.Sprintf("Members that share claim %s must share a node until it has a volume", message.Quote(c.Name))
}

// findSharedClaim returns the first such claim that two members would use, whichever needed members were chosen, or nil.
func (r *run) findSharedClaim(needed int) *SharedClaim {
	users, spare := map[SharedClaim]int{}, max(len(r.members)-needed, 0)
	for _, m := range r.members {
		for _, claim := range namedClaims(m.pod) {
			if users[claim]++; users[claim] == spare+2 && claim.awaitsBinding(m.kind.profile, m.pod.Namespace) {
				return &claim
			}
		}
	}
	return nil
}

// namedClaims returns the claims that the pod names. Claims from templates are left out, since they are never shared.
func namedClaims(pod *v1.Pod) (claims []SharedClaim) {
	for _, name := range sets.List(sets.New(storage.ClaimNames(pod)...)) {
		claims = append(claims, SharedClaim{Name: name})
	}
	for _, claim := range pod.Spec.ResourceClaims {
		if name := claim.ResourceClaimName; name != nil && !slices.Contains(claims, SharedClaim{*name, true}) {
			claims = append(claims, SharedClaim{*name, true})
		}
	}
	return claims
}

func (c SharedClaim) awaitsBinding(profile fwk.Handle, namespace string) bool {
	if !c.Devices {
		return storage.NewReader(profile.SharedInformerFactory()).ProvisionsForFirstPod(namespace, c.Name)
	}
	if profile.SharedDRAManager() == nil {
		return false
	}
	claim, err := profile.SharedDRAManager().ResourceClaims().Get(namespace, c.Name)
	return err == nil && claim.Status.Allocation == nil
}
