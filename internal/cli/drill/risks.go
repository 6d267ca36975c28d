package drill

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// budget is a PodDisruptionBudget, with the ready pods that it selects and how many of them must stay ready.
type budget struct {
	name  string
	pods  []*v1.Pod
	wants int
}

func (w *world) findBudgets() {
	w.budgetsOf = map[*workload][]*budget{}
	if w.snapshot.Gap(cluster.DisruptionBudgets.Resource()) != nil {
		w.noteMissing(cluster.DisruptionBudgets.Resource(), "any that the cluster has are not checked")
		return
	}
	// Index the pods by label, so that a budget need not scan its namespace. The empty key has all pods of a namespace.
	type label struct{ namespace, key, value string }
	having := map[label][]*v1.Pod{}
	for _, each := range w.workloads {
		for _, pod := range each.pods {
			all := label{namespace: pod.Namespace}
			having[all] = append(having[all], pod)
			for key, value := range pod.Labels {
				one := label{pod.Namespace, key, value}
				having[one] = append(having[one], pod)
			}
		}
	}
	for _, object := range cluster.DisruptionBudgets.In(w.snapshot.Copy) {
		selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
		if err != nil {
			continue // The disruption controller selects no pod for an invalid selector either.
		}
		candidates := having[label{namespace: object.Namespace}]
		requirements, _ := selector.Requirements()
		for _, r := range requirements {
			if r.Operator() == selection.Equals {
				if fewer := having[label{object.Namespace, r.Key(), r.ValuesUnsorted()[0]}]; len(fewer) < len(candidates) {
					candidates = fewer
				}
			}
		}
		b, covered := &budget{name: object.Name}, sets.New[*workload]()
		for _, pod := range candidates {
			if selector.Matches(labels.Set(pod.Labels)) {
				b.pods = append(b.pods, pod)
				covered.Insert(w.controllerOf[pod].workload)
			}
		}
		b.wants = wanted(object, len(b.pods))
		for each := range covered {
			w.budgetsOf[each] = append(w.budgetsOf[each], b)
		}
	}
}

func wanted(b *policyv1.PodDisruptionBudget, running int) int {
	expected := max(running, int(b.Status.ExpectedPods))
	if spare, err := intstr.GetScaledValueFromIntOrPercent(b.Spec.MaxUnavailable, expected, true); err == nil {
		return expected - spare
	}
	least, _ := intstr.GetScaledValueFromIntOrPercent(b.Spec.MinAvailable, expected, true) // 0 if neither field is set.
	return least
}

// count returns how many of pods are lost, and how many of the lost ones are replaced.
func (r *result) count(pods []*v1.Pod) (lost, replaced int) {
	for _, pod := range pods {
		if f := r.fates[pod]; f != nil {
			if lost++; f.refusal == nil {
				replaced++
			}
		}
	}
	return lost, replaced
}

// risks returns findings for broken disruption budgets and a StatefulSet's lost majority. They do not change the verdict.
func (w *world) risks(each *workload, r *result) (found []*Finding) {
	below := func(cause Cause, what string, pods []*v1.Pod, wants int) {
		lost, replaced := r.count(pods)
		switch left := len(pods) - lost; {
		case left+replaced < wants:
			found = append(found, finding(cause, fmt.Sprintf("%s until the zone returns: it needs %d, and has %d", what, wants, left+replaced)))
		case left < wants:
			found = append(found, finding(cause, fmt.Sprintf("%s until the replacements run: it needs %d, and has %d", what, wants, left)))
		}
	}
	for _, b := range w.budgetsOf[each] {
		below(Budget, "its disruption budget "+message.Quote(b.name)+" is broken", b.pods, b.wants)
	}
	if members := len(each.pods) + len(each.unready); each.Kind == "StatefulSet" && members > 1 {
		below(Majority, "its majority is lost", each.pods, members/2+1)
	}
	return found
}
