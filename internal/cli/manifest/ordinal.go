package manifest

import (
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// AssumeOrdinal numbers an operator's pod in the place that its ordinal-from names, which a template cannot show.
func AssumeOrdinal(pod *v1.Pod, from string, ordinal int64) {
	_, labelled := pod.Labels[from]
	_, annotated := pod.Annotations[from]
	switch index := strconv.FormatInt(ordinal, 10); {
	case from == zones.FromName:
		pod.Name += "-" + index
	case from != "" && !labelled && !annotated:
		metav1.SetMetaDataLabel(&pod.ObjectMeta, from, index)
	}
}

// NamesAtRandom reports whether the names of the template's pods end in random characters.
func (t *Template) NamesAtRandom() bool {
	if t.Owner.Is("Pod") {
		return t.Owner.GetName() == "" && t.Owner.GetGenerateName() != ""
	}
	return !t.Custom && t.Owner.GetKind() != "StatefulSet"
}
