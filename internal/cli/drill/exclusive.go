package drill

import (
	"cmp"
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
)

// leaderOf returns the pod whose domain a pod must share by exclusive-topology, and that domain's label. A leader is its own.
func (w *world) leaderOf(pod *v1.Pod) (leader *v1.Pod, key string) {
	c := w.controllerOf[pod]
	if key = pod.Annotations[leaderWorkerSet+"exclusive-topology"]; key != "" {
		return reader.Pods.Stored(w.Cluster, pod.Namespace, cmp.Or(pod.Annotations[leaderWorkerSet+"leader-name"], pod.Name)), key
	}
	if key = pod.Annotations["alpha."+jobSet+"exclusive-topology"]; key != "" {
		if at := slices.IndexFunc(c.running, func(p *v1.Pod) bool { return p.Annotations[batchv1.JobCompletionIndexAnnotation] == "0" }); at >= 0 {
			return c.running[at], key
		}
	}
	return nil, ""
}

// follow has a replacement go wherever its leader's does. The old pod's node selector names only where that was.
func (o *outage) follow(p *pendingPod) {
	leader, key := o.leaderOf(p.replaces)
	if o.controllerOf[leader] == nil {
		return
	} else if p.leader = leader; leader == p.replaces {
		return
	}
	terms := func(of func(*v1.Affinity) []v1.PodAffinityTerm) []v1.PodAffinityTerm {
		leaders := slices.DeleteFunc(slices.Clone(of(leader.Spec.Affinity)), func(term v1.PodAffinityTerm) bool { return term.TopologyKey != key })
		return append(leaders, of(p.Pod.Spec.Affinity)...)
	}
	delete(p.Pod.Spec.NodeSelector, key)
	p.Pod.Spec.Affinity = &v1.Affinity{
		NodeAffinity:    ptr.Deref(p.Pod.Spec.Affinity, v1.Affinity{}).NodeAffinity,
		PodAffinity:     &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(fwk.GetPodAffinityTerms)},
		PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(fwk.GetPodAntiAffinityTerms)},
	}
}

// alike names the leaders that come from one template.
func (w *world) alike(leader *v1.Pod) unit {
	return unit{w.controllerOf[leader].Top, leader.Labels[jobSet+"replicatedjob-name"]}
}

// probeDomains finds out whether only some of the domains that would take a leader also hold its followers. Only a gang's plan looks ahead.
func (t *trial) probeDomains(ctx context.Context, p *pendingPod) {
	if _, probed := t.byChance[t.alike(p.leader)]; probed || p.planned || t.missingDependency(p) != nil {
		return
	}
	_, key := t.leaderOf(p.leader)
	probe, domains, whole := *p, sets.New[string](), sets.New[bool]()
	for _, node := range t.nodes {
		if t.nodeZones[node.Name] != t.zone {
			domains.Insert(node.Labels[key])
		}
	}
	if (len(t.byChance)+1)*len(domains) > orderBudget/2 {
		t.cannotJudge("There are too many groups with exclusive-topology to check all: a leader may take a domain too small for its group.")
		return
	}
	followers := slices.DeleteFunc(slices.Clone(t.queue), func(other *pendingPod) bool { return other.leader != p.leader })
	for _, domain := range sets.List(domains) {
		probe.Pod = new(*p.Pod)
		probe.Pod.Spec.NodeSelector = labels.Merge(labels.Set{key: domain}, p.Pod.Spec.NodeSelector)
		if first := t.try(ctx, &probe); first.placed != nil {
			attempts, fit := t.tryEach(ctx, followers)
			t.undo(ctx, append([]attempt{first}, attempts...)...)
			whole.Insert(fit == len(followers))
		}
	}
	t.byChance[t.alike(p.leader)] = len(whole) > 1
}
