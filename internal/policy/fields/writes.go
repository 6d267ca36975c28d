package fields

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Writes is what a pod gets on one node.
type Writes struct {
	// Annotations travel on the Binding.
	Annotations map[string]string
	// Labels are the changes to the pod's labels; nil removes one.
	Labels map[string]*string
	// CopiedLabels is the new value of the annotation settings.CopiedLabels, if there are Labels. The two must be stored together.
	CopiedLabels string
	// Written and Missing sort the wants by whether they got a value.
	Written, Missing []Want
}

// Writes returns the pod's values on node, or why the pod cannot go there. Everything is validated here, because the
// API server does not validate a Binding's annotations, and a pod that they make invalid can never be updated again.
func (r *Request) Writes(node *v1.Node) (*Writes, error) {
	w, copied := &Writes{Annotations: map[string]string{}, Labels: map[string]*string{}}, r.copied.Clone()
	for _, want := range r.Wants {
		value, found, err := r.resolve(want, node)
		if err != nil {
			return nil, err
		}
		if found {
			w.Written = append(w.Written, want)
		} else {
			w.Missing = append(w.Missing, want)
		}
		switch current, has := r.pod.Labels[want.Key]; {
		// A Binding cannot remove an annotation, so a stale one is blanked.
		case want.Form == Annotation && (found || r.pod.Annotations[want.Key] != ""):
			w.Annotations[want.Key] = value
		case want.Form == Label && found && (!has || current != value):
			w.Labels[want.Key] = &value
			copied.Insert(want.Key)
		case want.Form == Label && !found && has:
			w.Labels[want.Key] = nil
			copied.Delete(want.Key)
		}
	}
	if len(w.Labels) > 0 {
		w.CopiedLabels = strings.Join(sets.List(copied), ",")
	}
	if r.annotationBytesAfter(w) > apivalidation.TotalAnnotationSizeLimitB {
		return nil, errors.New("node(s) have values that would take the pod's annotations past the API's size limit of 256 KiB")
	}
	return w, nil
}

// Reject returns why the pod cannot go to node, or "". It agrees with Writes, and allocates nothing in the common case.
func (r *Request) Reject(node *v1.Node) string {
	bound := r.annotationBytes + recordBytes
	for _, want := range r.Wants {
		value, _, err := r.resolve(want, node)
		if err != nil {
			return err.Error()
		}
		bound += len(want.Key) + len(value) + 1
	}
	if bound > apivalidation.TotalAnnotationSizeLimitB {
		if _, err := r.Writes(node); err != nil {
			return err.Error()
		}
	}
	return ""
}

// recordBytes is room for the annotations CopiedLabels and FellBackFrom, not counting the keys that CopiedLabels lists.
const recordBytes = len(settings.CopiedLabels) + len(settings.FellBackFrom) + validation.LabelValueMaxLength

// FitsEveryNode reports whether Reject can be skipped.
func (r *Request) FitsEveryNode() bool {
	return !r.Fragile() && !slices.ContainsFunc(r.Wants, func(w Want) bool {
		return w.Required() || w.expression != nil || w.Default != nil && len(*w.Default) > validation.LabelValueMaxLength
	})
}

// Fragile reports whether the writes are safe only on this version of the pod: it gets labels, or its annotations are large.
func (r *Request) Fragile() bool {
	return r.annotationBytes > apivalidation.TotalAnnotationSizeLimitB/2 ||
		slices.ContainsFunc(r.Wants, func(w Want) bool { return w.Form == Label })
}

func (r *Request) resolve(want Want, node *v1.Node) (value string, found bool, err error) {
	if value = want.OnNode(node); value == "" && want.Default != nil {
		value = *want.Default
	}
	found = value != "" || want.Default != nil
	if !found && want.Required() {
		return "", false, fmt.Errorf("node(s) have no %s, which %s", want.lack(node), want.AskedBy)
	}
	if !found || want.Form != Label {
		return value, found, nil
	}
	// What came straight from a node label is a valid label value already.
	if (want.expression != nil || want.Default != nil) && len(validation.IsValidLabelValue(value)) > 0 {
		return "", false, fmt.Errorf("node(s) have a value for %s that is no valid label value; only an annotation can hold it", message.Quote(want.Key))
	}
	if len(r.controller) > 0 && !r.controllerAccepts(want.Key, labels.Set{want.Key: value}) {
		if want.AskedBy == "" {
			return "", false, nil
		}
		return "", false, fmt.Errorf("node(s) have a value for label %s that would cut the pod off from its controller's selector", message.Quote(want.Key))
	}
	return value, true, nil
}

// annotationBytesAfter returns the peak size of the pod's annotations: after the label patch, or after the Binding that follows it.
func (r *Request) annotationBytesAfter(w *Writes) int {
	growth := func(key, value string) int {
		if current, has := r.pod.Annotations[key]; has {
			return len(value) - len(current)
		}
		return len(key) + len(value)
	}
	patched := r.annotationBytes
	if w.CopiedLabels != "" {
		patched += growth(settings.CopiedLabels, w.CopiedLabels)
	}
	bound := patched
	for key, value := range w.Annotations {
		bound += growth(key, value)
	}
	return max(patched, bound)
}

// Annotate adds annotations of the scheduler's own, if the pod has room for all of them.
func (r *Request) Annotate(w *Writes, own map[string]string) {
	maps.Copy(w.Annotations, own)
	if r.annotationBytesAfter(w) > apivalidation.TotalAnnotationSizeLimitB {
		for key := range own {
			delete(w.Annotations, key)
		}
	}
}

// MayNowFit reports whether a change of a node can have made it fit. before is nil for a new node.
func (r *Request) MayNowFit(before, after *v1.Node) bool {
	if r.Reject(after) != "" {
		return false
	}
	// Only a node's latest results are kept, so judging its old version would evaluate CEL again for every pod.
	return before == nil || slices.ContainsFunc(r.Wants, func(w Want) bool { return w.expression != nil }) || r.Reject(before) != ""
}

type metadataPatch struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// Patch returns a JSON merge patch, or nil if it would change nothing. It applies only to this version of the pod.
func (w *Writes) Patch(pod *v1.Pod) []byte {
	patch := metadataPatch{UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: w.Labels, Annotations: map[string]*string{}}
	if w.CopiedLabels != "" {
		patch.Annotations[settings.CopiedLabels] = &w.CopiedLabels
	} else if len(w.Labels) > 0 {
		patch.Annotations[settings.CopiedLabels] = nil
	}
	for key, value := range w.Annotations {
		if current, has := pod.Annotations[key]; !has || current != value {
			patch.Annotations[key] = &value
		}
	}
	if len(patch.Annotations) == 0 {
		return nil
	}
	text, _ := json.Marshal(map[string]metadataPatch{"metadata": patch}) // Strings cannot fail.
	return text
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
