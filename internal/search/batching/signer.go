package batching

import (
	"context"
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/imagelocality"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// Signer signs the pods of one profile, with its plugins' own signers. The
// framework will not: PodTopologySpread refuses to sign any pod while default
// constraints are configured.
type Signer struct {
	signers []fwk.SignPlugin
	nodes   fwk.SharedLister
}

// NewSigner returns nil if the profile has a plugin or extender whose inputs are unknown.
func NewSigner(profile framework.Framework) *Signer {
	if len(profile.Extenders()) > 0 {
		return nil
	}
	// The framework shows plugin instances only here, and not those that merely score.
	available := map[string]fwk.SignPlugin{names.ImageLocality: &imagelocality.ImageLocality{}}
	for _, plugin := range profile.EnqueueExtensions() {
		if signer, ok := plugin.(fwk.SignPlugin); ok {
			available[plugin.Name()] = signer
		}
	}
	// Both sign the pod's requests, in the same way.
	available[names.NodeResourcesBalancedAllocation] = available[names.NodeResourcesFit]

	s := &Signer{nodes: profile.SnapshotSharedLister()}
	enabled := profile.ListPlugins()
	for _, plugin := range slices.Concat(enabled.PreFilter.Enabled, enabled.Filter.Enabled, enabled.PreScore.Enabled, enabled.Score.Enabled) {
		switch signer := available[plugin.Name]; {
		case plugin.Name == names.PodTopologySpread || plugin.Name == settings.ZonePlacementPlugin:
			// Sign stands in for these two.
		case signer == nil:
			return nil
		case !slices.Contains(s.signers, signer):
			s.signers = append(s.signers, signer)
		}
	}
	return s
}

// Sign returns nil for a pod that must be scored afresh. zoneScope identifies
// the zones being searched, and spreadFrom the pods that default spreading counts.
func (s *Signer) Sign(ctx context.Context, pod *v1.Pod, zoneScope string, spreadFrom labels.Selector) fwk.PodSignature {
	if len(pod.Spec.TopologySpreadConstraints) > 0 {
		return nil
	}
	pod = s.withoutIdentity(pod)
	// Claims and affinity terms are relative to the namespace.
	fragments := []fwk.SignFragment{{Key: "namespace", Value: pod.Namespace}, {Key: "zones", Value: zoneScope}, {Key: "spread", Value: spreadFrom.String()},
		{Key: "priority", Value: pod.Spec.Priority}, // It decides whose nominations count.
	}
	for _, signer := range s.signers {
		more, status := signer.SignPod(ctx, pod)
		if !status.IsSuccess() {
			return nil
		}
		fragments = append(fragments, more...)
	}
	signature, err := json.Marshal(fragments)
	if err != nil {
		return nil
	}
	return signature
}

// identityLabels differ between the pods of one workload.
var identityLabels = []string{batchv1.JobCompletionIndexAnnotation, appsv1.PodIndexLabel, appsv1.StatefulSetPodNameLabel}

func isIdentity(key string) bool { return slices.Contains(identityLabels, key) }

// withoutIdentity drops those labels, unless they can matter: a pod's labels
// affect its scores only through the affinity terms of pods that have a node.
func (s *Signer) withoutIdentity(pod *v1.Pod) *v1.Pod {
	if !slices.ContainsFunc(identityLabels, labels.Set(pod.Labels).Has) || s.identityMatters() {
		return pod
	}
	anonymous := *pod
	anonymous.Labels = make(map[string]string, len(pod.Labels))
	for key, value := range pod.Labels {
		if !isIdentity(key) {
			anonymous.Labels[key] = value
		}
	}
	return &anonymous
}

func (s *Signer) identityMatters() bool {
	nodes, err := s.nodes.NodeInfos().HavePodsWithAffinityList()
	if err != nil {
		return true
	}
	weighted := func(term fwk.WeightedAffinityTerm) bool { return selectsIdentity(term.AffinityTerm) }
	for _, node := range nodes {
		for _, pod := range node.GetPodsWithAffinity() {
			if slices.ContainsFunc(pod.GetRequiredAffinityTerms(), selectsIdentity) || slices.ContainsFunc(pod.GetRequiredAntiAffinityTerms(), selectsIdentity) ||
				slices.ContainsFunc(pod.GetPreferredAffinityTerms(), weighted) || slices.ContainsFunc(pod.GetPreferredAntiAffinityTerms(), weighted) {
				return true
			}
		}
	}
	return false
}

func selectsIdentity(term fwk.AffinityTerm) bool {
	requirements, _ := term.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return isIdentity(r.Key()) })
}
