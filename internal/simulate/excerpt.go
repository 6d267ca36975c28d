package simulate

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	// excerptCandidates is how many candidate nodes an excerpt has, unless there are more classes than that.
	excerptCandidates = 12
	// Each candidate is the emptiest of this many nodes.
	lookAhead = 8
)

// excerpt is the part of a cluster on which one pod's filters give the same answers as on the whole.
type excerpt struct {
	upstream.Excerpt
	classes []*nodeClass
	// typical is set if a candidate's refusal, for any reason but room, also applies to the other nodes of its class.
	typical bool
}

// excerptFor returns nil if the pod needs the whole cluster.
func (b *Bulk) excerptFor(r Request) *excerpt {
	if b.classes == nil || r.Opaque {
		return nil
	}
	keys, complete := nodeLabelsOf(r.Pod)
	related, known := b.related.of(r)
	if !complete || !known {
		return nil
	}
	keys = append(keys, r.NodeLabels...)
	for pod := range related {
		for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
			if term.TopologyKey != v1.LabelHostname && !slices.Contains(keys, term.TopologyKey) {
				keys = append(keys, term.TopologyKey)
			}
		}
	}
	classes := b.classesBy(keys)
	if classes == nil {
		return nil
	}
	e := &excerpt{Excerpt: upstream.Excerpt{Shows: related.Has}, classes: classes, typical: len(fwk.GetPodAffinityTerms(r.Pod.Spec.Affinity)) == 0}
	relatedNodes := sets.New[fwk.NodeInfo]()
	for pod := range related {
		if node, err := b.sim.Node(pod.Spec.NodeName); err == nil {
			relatedNodes.Insert(node)
		}
		// Evicting a related pod could make its own node fit, and no candidate would show that.
		e.typical = e.typical && corev1helpers.PodPriority(pod) >= corev1helpers.PodPriority(r.Pod)
	}
	// Sample nodes without related pods. They also stand for the empty hosts, from which a spread over hosts measures its skew.
	each := e.candidatesPerClass()
	for _, class := range classes {
		sampled := class.emptiest(each, each*lookAhead, relatedNodes)
		if len(sampled) == 0 {
			sampled, e.typical = class.emptiest(each, each*lookAhead, nil), false
		}
		e.Candidates = append(e.Candidates, sampled...)
	}
	e.Background = relatedNodes.Delete(e.Candidates...).UnsortedList()
	return e
}

func (e *excerpt) candidatesPerClass() int { return max(excerptCandidates/len(e.classes), 1) }

// around returns the same excerpt with other candidates.
func (e *excerpt) around(candidates []fwk.NodeInfo) *excerpt {
	background := sets.New(e.Background...).Insert(e.Candidates...).Delete(candidates...)
	return &excerpt{Excerpt: upstream.Excerpt{Candidates: candidates, Background: background.UnsortedList(), Shows: e.Shows}}
}

// aroundEmptiest returns the same excerpt with the emptiest nodes of each class as its candidates.
func (e *excerpt) aroundEmptiest() *excerpt {
	var candidates []fwk.NodeInfo
	for _, class := range e.classes {
		candidates = append(candidates, class.emptiest(e.candidatesPerClass(), len(class.nodes), nil)...)
	}
	return e.around(candidates)
}

// classFilters refuse all nodes of a class if they refuse its candidate in a typical excerpt.
var classFilters = []string{
	names.NodeUnschedulable, names.TaintToleration, names.PodTopologySpread, names.InterPodAffinity, settings.NodeSelectorPlugin, settings.ZonePlacementPlugin,
}

// isConclusive reports whether the nodes outside the excerpt would refuse the pod too, with or without preemption.
func (e *excerpt) isConclusive(pod *v1.Pod, refusal *search.Refusal) bool {
	return refusal.Outright || e.typical && !slices.ContainsFunc(e.Candidates, func(node fwk.NodeInfo) bool {
		status := refusal.Diagnosis.NodeToStatus.Get(node.Node().Name)
		if status.Plugin() == names.InterPodAffinity && mayConflict(node, pod) {
			return true
		}
		// NodeAffinity's other reason comes from the profile's addedAffinity, whose labels the classes do not cover.
		return !slices.Contains(classFilters, status.Plugin()) && status.Message() != upstream.ReasonNodeAffinity
	})
}

// mayConflict reports whether anti-affinity by hostname may keep the pod from one of the node's pods. relatedIndex leaves such terms out.
func mayConflict(node fwk.NodeInfo, pod *v1.Pod) bool {
	excludes := func(info fwk.PodInfo, other *v1.Pod) bool {
		return slices.ContainsFunc(info.GetRequiredAntiAffinityTerms(), func(term fwk.AffinityTerm) bool {
			return term.TopologyKey == v1.LabelHostname && term.Selector.Matches(labels.Set(other.Labels))
		})
	}
	incoming := upstream.NewPodInfo(pod)
	return slices.ContainsFunc(node.GetPods(), func(own fwk.PodInfo) bool { return excludes(own, pod) || excludes(incoming, own.GetPod()) })
}

// nodeLabelsOf returns the label keys by which a pod's spec can rule out a node. It reports false if the spec also selects nodes by name.
func nodeLabelsOf(pod *v1.Pod) (keys []string, complete bool) {
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == v1.DoNotSchedule {
			keys = append(keys, constraint.TopologyKey)
		}
	}
	for _, term := range slices.Concat(fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) {
		keys = append(keys, term.TopologyKey)
	}
	// As a topology key, the hostname only distinguishes the nodes that have related pods, and the excerpt has all of those.
	keys = slices.DeleteFunc(keys, func(key string) bool { return key == v1.LabelHostname })
	keys = slices.AppendSeq(keys, maps.Keys(pod.Spec.NodeSelector))
	affinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, v1.Affinity{}).NodeAffinity, v1.NodeAffinity{})
	for _, term := range ptr.Deref(affinity.RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms {
		if len(term.MatchFields) > 0 {
			return nil, false
		}
		for _, requirement := range term.MatchExpressions {
			keys = append(keys, requirement.Key)
		}
	}
	return keys, true
}
