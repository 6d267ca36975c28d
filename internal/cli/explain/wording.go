package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// comparisonOperators can always be on: a pod has a Gt or Lt toleration only if its cluster enables them.
const comparisonOperators = true

// reason puts a plugin's refusal of a node into words, and adds the name of the taint or claim, which the plugin leaves out.
func (e *explainer) reason(status *fwk.Status, node *v1.Node) string {
	text := strings.Join(slices.Sorted(slices.Values(status.Reasons())), ", ")
	switch plugin := status.Plugin(); {
	case plugin == names.NodeResourcesFit:
		return "node(s) have no room: " + text
	case plugin == names.NodeAffinity && strings.Contains(text, "scheduler-enforced"):
		return "node(s) didn't match the profile's addedAffinity"
	case plugin == names.TaintToleration:
		if taint, found := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, e.Pod.Spec.Tolerations, helper.DoNotScheduleTaintsFilterFunc(), comparisonOperators); found {
			return "node(s) had untolerated taint " + taint.ToString()
		}
	case len(e.MissingClaims) > 0 && strings.Contains(text, fmt.Sprintf("persistentvolumeclaim %q", e.MissingClaims[0])):
		return e.missingClaimReason()
	case text == string(volumebinding.ErrReasonNodeConflict):
		for _, claim := range slices.Sorted(maps.Keys(e.Volumes)) {
			if volumehelpers.CheckNodeAffinity(e.Volumes[claim], node.Labels) != nil {
				return fmt.Sprintf("node(s) cannot reach the volume of claim %q", claim)
			}
		}
	}
	if !strings.HasPrefix(text, "node(s) ") && !slices.Contains(settings.Plugins(), status.Plugin()) {
		return "node(s) are ruled out: " + text // The text is printed after a number of nodes.
	}
	return text
}

func (e *explainer) missingClaimReason() string {
	if len(e.MissingClaims) == 0 {
		return ""
	}
	return fmt.Sprintf("node(s) cannot mount claim %q, which does not exist", e.MissingClaims[0])
}
