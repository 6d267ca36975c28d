package explain

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
)

// admit changes a pod from a file as the API server's admission would, in the fields that matter to scheduling.
func (f *facts) admit() {
	f.Pod.UID, f.Pod.CreationTimestamp = uuid.NewUUID(), metav1.NewTime(f.Now)
	if manifest.Admit(f.Pod, f.Namespace) {
		f.Unchecked = append(f.Unchecked, "that the admission policy which the Namespace's labels ask for is installed: this assumes so")
	}
	affinity, antiAffinity := requiredTerms(f.Pod)
	for _, terms := range [][]v1.PodAffinityTerm{affinity, antiAffinity} {
		for _, term := range terms {
			mergeLabelKeys(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn, f.Pod.Labels)
			mergeLabelKeys(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, f.Pod.Labels)
		}
	}
}

func mergeLabelKeys(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator, labels map[string]string) {
	for _, key := range keys {
		if value, found := labels[key]; found && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

// readPriority gives a pod from a file the priority of its PriorityClass. A pod that was saved from a cluster keeps its own.
func (f *facts) readPriority(ctx context.Context) {
	spec := &f.simulated.Spec
	if f.From == "" || spec.Priority != nil {
		return
	}
	var class *schedulingv1.PriorityClass
	err := f.hidden(cluster.PriorityClasses.List(ctx, f.copy, ""))
	if spec.PriorityClassName == "" {
		for _, other := range cluster.PriorityClasses.In(f.copy) {
			// Of several defaults, the API server takes the lowest.
			if other.GlobalDefault && (class == nil || other.Value < class.Value) {
				class = other
			}
		}
	} else if class, err = cluster.PriorityClasses.Get(ctx, f.copy, "", spec.PriorityClassName); f.hidden(err) == nil && class == nil {
		err = errors.New(absent(fmt.Sprintf("PriorityClass %q", spec.PriorityClassName)))
		f.skip("the pod's priority", err.Error())
	}
	if f.priorityHidden = err; class != nil {
		spec.Priority, spec.PreemptionPolicy = &class.Value, class.PreemptionPolicy
	}
	nominated := func(other *v1.Pod) bool { return other.Spec.NodeName == "" && other.Status.NominatedNodeName != "" }
	if err != nil && slices.ContainsFunc(cluster.Pods.In(f.copy), nominated) {
		spec.Priority = new(int32(math.MaxInt32)) // The unknown priority may be higher than the nominated pods'.
		f.skip("the room that is kept for nominated pods", err.Error())
	}
}
