package check

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

func asksToReturn(annotations map[string]string) bool {
	value, _ := settings.Sources{Pod: annotations}.Get(settings.ReturnAfter)
	return cmp.Or(value.Text, "never") != "never"
}

func (s *subject) checkReturnOnNamespace(namespace *v1.Namespace, path *field.Path) {
	if asksToReturn(namespace.Annotations) {
		s.addf(Error, path.Key(settings.ReturnAfter.Key()), "this setting evicts pods, so it is read only from the pod itself: move it to each workload's pod template")
	}
}

// checkReturn warns of a return-after on a pod that is never moved. An operator may run its pods as either kind that is.
func (s *subject) checkReturn(template *manifest.Template, pod *v1.Pod, path *field.Path) {
	if asksToReturn(pod.Annotations) && !template.Custom && !manifest.IsMovable(pod) {
		s.addf(Warning, path.Key(settings.ReturnAfter.Key()), "only the pods of Deployments, ReplicaSets and StatefulSets are moved home, so this does nothing here")
	}
}
