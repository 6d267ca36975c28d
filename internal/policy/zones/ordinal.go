package zones

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// FromName is the value of ordinal-from that reads the pod's name. Any other value is a label's or an annotation's key.
const FromName = "name"

// Ordinal returns a pod's place in its StatefulSet or Indexed Job.
func Ordinal(pod *v1.Pod) (uint64, bool) {
	for _, text := range []string{
		pod.Labels[appsv1.PodIndexLabel],
		pod.Annotations[batchv1.JobCompletionIndexAnnotation],
		pod.Labels[batchv1.JobCompletionIndexAnnotation],
	} {
		if ordinal, err := strconv.ParseUint(text, 10, 64); err == nil {
			return ordinal, true
		}
	}
	return numberThatEnds(pod.Labels[appsv1.StatefulSetPodNameLabel])
}

// CompareNames puts the pod with the lower ordinal first: web-9 before web-10.
func CompareNames(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func numberThatEnds(text string) (uint64, bool) {
	number, err := strconv.ParseUint(text[len(strings.TrimRight(text, "0123456789")):], 10, 64)
	return number, err == nil
}

func (r *Rules) ordinalOf(pod *v1.Pod) (uint64, bool) {
	switch key := r.ordinalFrom.Text; {
	case key == "":
		return Ordinal(pod)
	case key == FromName:
		return numberThatEnds(pod.Name)
	case metav1.HasLabel(pod.ObjectMeta, key):
		return numberThatEnds(pod.Labels[key])
	default:
		return numberThatEnds(pod.Annotations[key])
	}
}

// Ordinal returns the pod's ordinal as ordinal-from defines it, and whether the pod has one.
func (r *Rules) Ordinal() (uint64, bool) { return r.ordinal, r.numbered }

// ByOrdinal reports whether zone-by-ordinal gives the pod its home.
func (r *Rules) ByOrdinal() bool { return r.ordinalZone != "" }

func (r *Rules) ordinalRemedy() string {
	switch key := r.ordinalFrom.Text; key {
	case "":
		return fmt.Sprintf("it needs a number in %s, %s or %s, as pods of StatefulSets and Indexed Jobs have; %s names another place",
			appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation, appsv1.StatefulSetPodNameLabel, settings.OrdinalFrom.Key())
	case FromName:
		return fmt.Sprintf("its name must end in a number (%s)", r.ordinalFrom.Origin())
	default:
		return fmt.Sprintf("it needs a label or annotation %s that ends in a number (%s)", message.Quote(key), r.ordinalFrom.Origin())
	}
}
