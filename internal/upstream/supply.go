package upstream

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// Supply finds the volumes and devices that have become free. They are not in the snapshot: the plugins read them from
// the informers, and so may see one before its event reaches the queue. The zero value is ready for use.
type Supply struct {
	mu     sync.Mutex
	looked bool
	// An informer replaces an object with each change, so a pointer stands for one version.
	volumes     sets.Set[*v1.PersistentVolume]
	slices      sets.Set[*resourcev1.ResourceSlice]
	allocations map[types.UID]*resourcev1.AllocationResult
}

// Look calls gained for each node that may have gained a free volume or device since the last call. The first call only records what there is.
// It reads the same caches as VolumeBinding and DynamicResources, which return no errors.
func (s *Supply) Look(handle fwk.Handle, gained func(node string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	core, where := handle.SharedInformerFactory().Core().V1(), nodeSet{names: sets.New[string](), labels: map[string]sets.Set[string]{}}
	volumes, _ := core.PersistentVolumes().Lister().List(labels.Everything())
	s.compareVolumes(volumes, &where)
	if devices := handle.SharedDRAManager(); devices != nil {
		published, _ := devices.ResourceSlices().ListWithDeviceTaintRules()
		s.compareSlices(published, &where)
		claims, _ := devices.ResourceClaims().List()
		s.compareClaims(claims, &where)
	}
	if !s.looked {
		s.looked = true
		return
	}
	if where.all || len(where.labels) > 0 {
		nodes, _ := core.Nodes().Lister().List(labels.Everything())
		where.nameAmong(nodes)
	}
	for name := range where.names {
		gained(name)
	}
}

func (s *Supply) compareVolumes(volumes []*v1.PersistentVolume, where *nodeSet) {
	available := make(sets.Set[*v1.PersistentVolume], len(s.volumes))
	for _, volume := range volumes {
		if volume.Spec.ClaimRef != nil || volume.Status.Phase != v1.VolumeAvailable {
			continue
		}
		switch available.Insert(volume); {
		case s.volumes.Has(volume):
		case volume.Spec.NodeAffinity == nil:
			where.all = true
		default:
			where.add(volume.Spec.NodeAffinity.Required)
		}
	}
	s.volumes = available
}

func (s *Supply) compareSlices(published []*resourcev1.ResourceSlice, where *nodeSet) {
	for _, slice := range published {
		switch {
		case s.slices.Has(slice):
		case slice.Spec.NodeName != nil:
			where.names.Insert(*slice.Spec.NodeName)
		default:
			where.add(slice.Spec.NodeSelector)
		}
	}
	s.slices = sets.New(published...)
}

func (s *Supply) compareClaims(claims []*resourcev1.ResourceClaim, where *nodeSet) {
	allocations := make(map[types.UID]*resourcev1.AllocationResult, len(s.allocations))
	for _, claim := range claims {
		if claim.Status.Allocation != nil {
			allocations[claim.UID] = claim.Status.Allocation
		}
	}
	for claim, then := range s.allocations {
		if now := allocations[claim]; now != then && !apiequality.Semantic.DeepEqual(now, then) {
			where.add(then.NodeSelector)
		}
	}
	s.allocations = allocations
}

// nodeSet is all nodes, or the nodes that have one of some names, or one of some values of a label.
type nodeSet struct {
	all    bool
	names  sets.Set[string]
	labels map[string]sets.Set[string]
}

// add adds at least the nodes that selector matches, or all for nil. It keeps one requirement of each term, so that many terms cost one pass over the nodes.
func (p *nodeSet) add(selector *v1.NodeSelector) {
	if selector == nil {
		p.all = true
		return
	}
	for _, term := range selector.NodeSelectorTerms {
		var narrowest *v1.NodeSelectorRequirement
		for _, rule := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if rule.Operator == v1.NodeSelectorOpIn && (narrowest == nil || rule.Key == v1.LabelHostname || rule.Key == metav1.ObjectNameField) {
				narrowest = &rule
			}
		}
		switch {
		case narrowest == nil:
			p.all = true
		case narrowest.Key == metav1.ObjectNameField:
			p.names.Insert(narrowest.Values...)
		case p.labels[narrowest.Key] == nil:
			p.labels[narrowest.Key] = sets.New(narrowest.Values...)
		default:
			p.labels[narrowest.Key].Insert(narrowest.Values...)
		}
	}
}

func (p *nodeSet) nameAmong(nodes []*v1.Node) {
	for _, node := range nodes {
		among := p.all
		for key, values := range p.labels {
			among = among || values.Has(node.Labels[key])
		}
		if among {
			p.names.Insert(node.Name)
		}
	}
}
