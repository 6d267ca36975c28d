package explain

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
)

// readPods reads the other pods that matter: for the room that they take, for topology spread, and for affinity and anti-affinity.
func (f *facts) readPods(ctx context.Context) {
	f.podsHidden = cluster.Pods.List(ctx, f.copy, metav1.NamespaceAll)
	if f.sees("other pods' anti-affinity, and the CPU, memory and ports that other pods take", f.podsHidden) {
		f.budgetsHidden = f.hidden(cluster.DisruptionBudgets.List(ctx, f.copy, metav1.NamespaceAll))
	}
	// Topology spread counts only the pod's own namespace. If those pods are hidden it counts none, and may accept too many nodes.
	own := f.hidden(cluster.Pods.List(ctx, f.copy, f.Pod.Namespace))
	if slices.ContainsFunc(f.Pod.Spec.TopologySpreadConstraints, isHard) || f.hasHardDefaultSpread() {
		f.sees("the pod's topology spread constraints", own)
	}
	affinity, antiAffinity := requiredTerms(f.simulated)
	f.sees("the pod's anti-affinity to other pods", f.readPodsOf(ctx, antiAffinity))
	if !f.sees("the pod's affinity to other pods", f.readPodsOf(ctx, affinity)) {
		f.simulated.Spec.Affinity.PodAffinity = nil
	}
}

// readPodsOf reads the pods that terms may select, and returns the first error.
func (f *facts) readPodsOf(ctx context.Context, terms []v1.PodAffinityTerm) error {
	for _, term := range terms {
		namespaces := term.Namespaces
		if selector := term.NamespaceSelector; selector != nil {
			namespaces = []string{metav1.NamespaceAll}
			if err := cluster.Namespaces.List(ctx, f.copy, ""); err != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0 {
				return err
			}
		} else if len(namespaces) == 0 {
			namespaces = []string{f.Pod.Namespace}
		}
		for _, namespace := range namespaces {
			if err := cluster.Pods.List(ctx, f.copy, namespace); err != nil {
				return err
			}
		}
	}
	return nil
}

func requiredTerms(pod *v1.Pod) (affinity, antiAffinity []v1.PodAffinityTerm) {
	return fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)
}

// readControllers reads the pod's controller and Services. A label copied from the node must not break the controller's
// selector, and default spread constraints take their selector from both.
func (f *facts) readControllers(ctx context.Context) {
	const check = "the profile's default spread constraints"
	if owner := metav1.GetControllerOfNoCopy(f.Pod); owner != nil {
		switch owner.Kind {
		case "ReplicaSet":
			f.controllerHidden = f.hidden(cluster.ReplicaSets.List(ctx, f.copy, f.Pod.Namespace))
		case "StatefulSet":
			f.controllerHidden = f.hidden(cluster.StatefulSets.List(ctx, f.copy, f.Pod.Namespace))
		case "ReplicationController":
			f.controllerHidden = f.hidden(cluster.ReplicationControllers.List(ctx, f.copy, f.Pod.Namespace))
		}
	}
	if !f.hasHardDefaultSpread() {
		return
	}
	seen := f.sees(check, f.controllerHidden, cluster.Services.List(ctx, f.copy, f.Pod.Namespace))
	if seen && f.controlled {
		f.skip(check, "they go by the selector of the pod's controller")
	}
	if !seen || f.controlled {
		// An incomplete selector would count too many pods. So a soft constraint is added, which switches the defaults off.
		f.simulated.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: v1.LabelHostname, WhenUnsatisfiable: v1.ScheduleAnyway}}
	}
}

func isHard(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == v1.DoNotSchedule }

// hasHardDefaultSpread reports whether the profile gives the pod a spread constraint that can refuse a node.
func (f *facts) hasHardDefaultSpread() bool {
	name := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Name
	for _, profile := range f.Setup.Scheduler.Profiles {
		for _, entry := range profile.PluginConfig {
			if args, found := entry.Args.(*schedulerconfig.PodTopologySpreadArgs); found && profile.SchedulerName == name {
				return len(f.Pod.Spec.TopologySpreadConstraints) == 0 && slices.ContainsFunc(args.DefaultConstraints, isHard)
			}
		}
	}
	return false
}
