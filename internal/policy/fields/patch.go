package fields

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

type metadataPatch struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// Patch returns a JSON merge patch of the given forms, or nil if it would change nothing. It applies only to this version of the pod.
func (w *Writes) Patch(pod *v1.Pod, forms ...Form) ([]byte, error) {
	patch := metadataPatch{UID: pod.UID, ResourceVersion: pod.ResourceVersion, Annotations: map[string]*string{}}
	if slices.Contains(forms, Label) && len(w.Labels) > 0 {
		patch.Labels = w.Labels
		patch.Annotations[settings.CopiedLabels] = nil
		if w.CopiedLabels != "" {
			patch.Annotations[settings.CopiedLabels] = &w.CopiedLabels
		}
	}
	if slices.Contains(forms, Annotation) {
		for key, value := range w.Annotations {
			if current, has := pod.Annotations[key]; !has || current != value {
				patch.Annotations[key] = &value
			}
		}
	}
	if len(patch.Annotations) == 0 {
		return nil, nil
	}
	return json.Marshal(map[string]metadataPatch{"metadata": patch})
}

// Missing returns the `always` fields that a bound pod lacks and its node can supply. It leaves out values that
// the pod cannot hold, and replaces none that the pod has.
func (c *Catalog) Missing(pod *v1.Pod, node *v1.Node, controller labels.Requirements) *Writes {
	r := c.newRequest(pod, controller)
	r.addAlways()
	candidates := r.Wants
	r.Wants = nil
	missing := &Writes{}
	for _, want := range candidates {
		if want.Form == Label && labels.Set(pod.Labels).Has(want.Key) || want.Form == Annotation && labels.Set(pod.Annotations).Has(want.Key) {
			continue
		}
		r.Wants = append(r.Wants, want)
		if writes, err := r.Writes(node); err == nil {
			missing = writes
		} else {
			r.Wants = r.Wants[:len(r.Wants)-1]
		}
	}
	return missing
}
