package upstream_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// countingPostFilter counts the rounds of all PostFilter plugins.
type countingPostFilter struct {
	framework.Framework
	rounds int
}

func (c *countingPostFilter) RunPostFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	c.rounds++
	return c.Framework.RunPostFilterPlugins(ctx, state, pod, refused)
}

func claimAllocatedOn(node string) *resourcev1.ResourceClaim {
	onNode := v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: v1.NodeSelectorOpIn, Values: []string{node}}}}
	return &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: "device", UID: "device", ResourceVersion: "1"},
		Status:     resourcev1.ResourceClaimStatus{Allocation: &resourcev1.AllocationResult{NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{onNode}}}},
	}
}

// The pod's home is n0, but its claim is allocated on n1, which is full. So DRA's PostFilter frees the claim.
func TestOtherPostFiltersRunOnceWhenPreemptionLooksBeyondTheHome(t *testing.T) {
	for name, c := range map[string]struct {
		occupant  int32
		nominated string
	}{
		"a victim elsewhere": {occupant: 0, nominated: "n1"},
		"no victim anywhere": {occupant: 20},
	} {
		t.Run(name, func(t *testing.T) {
			claim, pod := claimAllocatedOn("n1"), plugintest.Admitted(sample.Pod("p", sample.CPU("1"), sample.Priority(10)))
			pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: claim.Name, ResourceClaimName: &claim.Name}}
			ctx, sched := stock(t, 2, claim, pod, plugintest.Admitted(sample.Pod("occupant", sample.OnNode("n1"), sample.CPU("4"), sample.Priority(c.occupant))))
			profile, state := &countingPostFilter{Framework: sched.Profiles[v1.DefaultSchedulerName]}, framework.NewCycleState()
			_, err := upstream.AlgorithmOf(sched, nil).Choose(ctx, profile, state, pod, upstream.Pass{Prefiltered: upstream.Prefilter(ctx, profile, state, pod)})
			noFit, refused := errors.AsType[*framework.FitError](err)
			if !refused {
				t.Fatalf("the search gave %v", err)
			}

			result, status := upstream.RunPostFilterFirstOn(ctx, profile, state, pod, noFit.Diagnosis.NodeToStatus, func(node *v1.Node) bool { return node.Name == "n0" })
			if result == nil || result.NominatedNodeName != c.nominated || status.IsSuccess() != (c.nominated != "") {
				t.Errorf("got %+v and %v, want the nomination %q", result, status, c.nominated)
			}
			// The reason keeps DRA's words from the first round, and has preemption's from the second.
			for _, words := range []string{"deallocation of ResourceClaim", "No preemption victims"} {
				if status.IsRejected() && strings.Count(status.Message(), words) != 1 {
					t.Errorf("the reason should say %q once: %s", words, status.Message())
				}
			}
			writes := 0
			for _, action := range profile.ClientSet().(*fake.Clientset).Actions() {
				if action.Matches("update", "resourceclaims") {
					writes++
				}
			}
			if writes != 1 || profile.rounds != 1 {
				t.Errorf("the claim was written %d times, in %d rounds of PostFilter; want one of each", writes, profile.rounds)
			}
		})
	}
}
