package upstream

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// Preempter exposes two steps of a profile's DefaultPreemption separately: choosing victims, and evicting one.
type Preempter struct {
	plugin *defaultpreemption.DefaultPreemption
}

// PreempterOf reports false for a profile that does not preempt.
func PreempterOf(profile framework.Framework) (Preempter, bool) {
	plugin, found := Plugin[*defaultpreemption.DefaultPreemption](profile, names.DefaultPreemption)
	for _, enabled := range profile.ListPlugins().PostFilter.Enabled {
		if enabled.Name == names.DefaultPreemption {
			return Preempter{plugin}, found
		}
	}
	return Preempter{}, false
}

// Budgets returns the cluster's PodDisruptionBudgets. The caller must not change them.
func (p Preempter) Budgets() ([]*policyv1.PodDisruptionBudget, error) {
	return p.plugin.Evaluator.PdbLister.List(labels.Everything())
}

// Victims returns the pods to evict from a node so that pod fits there, and how many of them violate a budget. Within what the budgets allow,
// it prefers those that compare puts first, and then the plugin's own choice. The pod's PreFilter must have run on state.
func (p Preempter) Victims(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo,
	budgets []*policyv1.PodDisruptionBudget, compare func(a, b *v1.Pod) int) (victims []*v1.Pod, violations int, fits bool) {
	all, err := p.plugin.Evaluator.GetVictimsOnNode(ctx, node)
	if err != nil { // As in the plugin, an error on one node only leaves that node out.
		return nil, 0, false
	}
	plugin := *p.plugin
	plugin.MoreImportantVictim = func(a, b preemption.Victim) bool {
		order := compare(a.Pods()[0].GetPod(), b.Pods()[0].GetPod())
		return order > 0 || order == 0 && p.plugin.MoreImportantVictim(a, b)
	}
	victims, violations, status := plugin.SelectVictimsOnNode(ctx, state.Clone(), pod, node.Snapshot(), all, budgets)
	return victims, violations, status.IsSuccess()
}

// Evict marks a victim, deletes it and records the Event, as preemption does. A victim that is not bound yet only loses its node.
func (p Preempter) Evict(ctx context.Context, by, victim *v1.Pod) error {
	if p.plugin == nil {
		return errors.New("the profile disables " + names.DefaultPreemption)
	}
	_, err := p.plugin.Executor.PreemptPod(ctx, nodeOf{victim}, preemptor{by}, victim, names.DefaultPreemption)
	return err
}

// CountPreemption adds one preemption, however many pods it is for, to kube-scheduler's metrics.
func CountPreemption(victims int) {
	metrics.PreemptionAttempts.Inc()
	metrics.PreemptionVictims.Observe(float64(victims))
}

// nodeOf implements preemption.Candidate.
type nodeOf struct{ victim *v1.Pod }

func (n nodeOf) Victims() *extenderv1.Victims { return &extenderv1.Victims{Pods: []*v1.Pod{n.victim}} }
func (n nodeOf) Name() string                 { return n.victim.Spec.NodeName }
func (nodeOf) NumPodGroupDisruptions() int    { return 0 }

// preemptor implements preemption.ExecutorPreemptor.
type preemptor struct{ *v1.Pod }

func (p preemptor) UID() types.UID           { return p.Pod.UID }
func (p preemptor) SchedulerName() string    { return p.Spec.SchedulerName }
func (p preemptor) Obj() runtime.Object      { return p.Pod }
func (p preemptor) Pods() map[string]*v1.Pod { return map[string]*v1.Pod{p.Name: p.Pod} }
func (p preemptor) Priority() int32          { return corev1helpers.PodPriority(p.Pod) }
func (preemptor) Type() string               { return "pod" }
