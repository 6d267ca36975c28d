package fields

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/fieldpath"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Want is one value that a pod is to be given.
type Want struct {
	*OfferedKey
	Form Form
	// AskedBy says who requires the value, as in `container "db" reads`. It is empty if the pod can start without it.
	AskedBy string
}

// Request is everything that one pod is to be told about its node.
type Request struct {
	Wants []Want

	catalog *Catalog
	pod     *v1.Pod
	// controller is the selector by which the pod's controller finds it.
	controller labels.Requirements
	// copied are the pod's labels that came from a node: in an earlier attempt to bind it, or on the pod that it was copied from.
	copied          sets.Set[string]
	asked           sets.Set[string]
	annotationBytes int
}

// Request works out what a pod asks for. controller is the selector of the pod's controller, or nil.
func (c *Catalog) Request(pod *v1.Pod, namespace *v1.Namespace, controller labels.Requirements) (*Request, error) {
	r := c.newRequest(pod, controller)
	for _, read := range Reads(&pod.Spec) {
		if offer := c.Lookup(read.Key); offer != nil && !r.ask(offer, read.Form, read.Reader+" reads") {
			return nil, fmt.Errorf("%s reads %s: %w", read.Reader, message.Quote(read.Key), ErrTooManyKeys)
		}
	}
	if err := r.addSettings(c.Sources(pod, namespace).Reader()); err != nil {
		return nil, err
	}
	r.addAlways()
	// Labels copied from an earlier node are updated for this one, even if nothing asks for them now.
	for _, key := range sets.List(r.copied) {
		if offer := c.Lookup(key); offer != nil {
			r.want(offer, Label, "")
		}
	}
	return r, nil
}

// ErrTooManyKeys is the error of a pod that asks for more than MaxAskedKeys.
var ErrTooManyKeys = fmt.Errorf("the pod asks for more than the limit of %d keys", MaxAskedKeys)

func (c *Catalog) newRequest(pod *v1.Pod, controller labels.Requirements) *Request {
	r := &Request{catalog: c, pod: pod, controller: controller, asked: sets.New[string](), copied: sets.New[string]()}
	for key := range strings.FieldsFuncSeq(pod.Annotations[settings.CopiedLabels], settings.IsSeparator) {
		// The pod's author can list any number of keys in the annotation, but the scheduler never copies more than this.
		if labels.Set(pod.Labels).Has(key) && r.copied.Len() < MaxAskedKeys+MaxFields+2 {
			r.copied.Insert(key)
		}
	}
	for key, value := range pod.Annotations {
		r.annotationBytes += len(key) + len(value)
	}
	return r
}

func (r *Request) addSettings(in *settings.Reader) error {
	for _, name := range []settings.Name{settings.Copy, settings.CopyAsLabels, settings.Optional} {
		list := settings.Read(in, name, func(value settings.Value) (settings.List, error) { return value.List(validation.IsQualifiedName) })
		for _, key := range list.Distinct.Values() {
			switch offer := r.catalog.Lookup(key); {
			case offer == nil && isReserved(key):
				return list.Errorf("%s is not offered: other components act on it, so neither allowNodeLabels nor fields can offer it", message.Quote(key))
			case offer == nil:
				return list.Errorf("%s is not offered: the scheduler's operator can add it to allowNodeLabels or fields", message.Quote(key))
			case !r.applySetting(list.Value, offer):
				return list.Errorf("%v", ErrTooManyKeys)
			}
		}
	}
	return in.Err
}

func (r *Request) applySetting(value settings.Value, offer *OfferedKey) (withinLimit bool) {
	askedBy := value.Origin() + " asks for"
	if value.Level != settings.PodLevel && settings.OfDaemonSet(r.pod) {
		askedBy = "" // An inherited key is optional here: requiring it would leave nodes that lack it without their daemon pod.
	}
	switch {
	case value.Name == settings.Copy:
		return r.ask(offer, Annotation, askedBy)
	case value.Name == settings.CopyAsLabels:
		return r.ask(offer, Label, askedBy)
	case !r.asked.Has(offer.Key):
		return r.ask(offer, Annotation, "")
	}
	for i := range r.Wants {
		if r.Wants[i].Key == offer.Key {
			r.Wants[i].AskedBy = ""
		}
	}
	return true
}

func (r *Request) addAlways() {
	for _, offer := range r.catalog.offers {
		for _, form := range offer.As {
			r.want(offer, form, "")
		}
	}
}

func (r *Request) ask(offer *OfferedKey, form Form, by string) (withinLimit bool) {
	r.want(offer, form, by)
	return r.asked.Insert(offer.Key).Len() <= MaxAskedKeys
}

func (r *Request) want(offer *OfferedKey, form Form, askedBy string) {
	if form == Label && r.authorSet(offer.Key) {
		return
	}
	if !slices.ContainsFunc(r.Wants, func(w Want) bool { return w.Key == offer.Key && w.Form == form }) {
		r.Wants = append(r.Wants, Want{OfferedKey: offer, Form: form, AskedBy: askedBy})
	}
}

// authorSet reports whether the pod's author set a label, so that it must not be changed. A label that the
// controller's selector requires came from the pod template, whatever copied-labels says.
func (r *Request) authorSet(key string) bool {
	return labels.Set(r.pod.Labels).Has(key) && (!r.copied.Has(key) || !r.controllerAccepts(key, labels.Set{}))
}

// controllerAccepts checks the part of the controller's selector that is about key.
func (r *Request) controllerAccepts(key string, podLabels labels.Set) bool {
	return !slices.ContainsFunc(r.controller, func(requirement labels.Requirement) bool {
		return requirement.Key() == key && !requirement.Matches(podLabels)
	})
}

// Required reports whether a node without the value is ruled out.
func (w Want) Required() bool { return w.AskedBy != "" && w.Default == nil }

// Key is equal for two requests only if they want and require the same, for the same reasons.
func (r *Request) Key() string {
	var key strings.Builder
	for _, w := range r.Wants {
		fmt.Fprintf(&key, "%s %s %s,", w.Key, w.Form, w.AskedBy)
	}
	return key.String()
}

// Read is one annotation or label that a pod reads through the downward API.
type Read struct {
	Key  string
	Form Form
	// Reader is, for example, `container "db"`.
	Reader string
}

var formAt = map[string]Form{"metadata.annotations": Annotation, "metadata.labels": Label}

// Reads finds every single annotation or label that a pod's containers and volumes read.
func Reads(spec *v1.PodSpec) []Read {
	var reads []Read
	add := func(ref *v1.ObjectFieldSelector, kind, name string) {
		if ref == nil {
			return
		}
		// This is the kubelet's own function, so both see the same key.
		if path, key, subscripted := fieldpath.SplitMaybeSubscriptedPath(ref.FieldPath); subscripted && formAt[path] != "" {
			reads = append(reads, Read{Key: key, Form: formAt[path], Reader: fmt.Sprintf("%s %q", kind, name)})
		}
	}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		for _, env := range container.Env {
			if env.ValueFrom != nil {
				add(env.ValueFrom.FieldRef, "container", container.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		files := slices.Clip(ptr.Deref(volume.DownwardAPI, v1.DownwardAPIVolumeSource{}).Items)
		for _, source := range ptr.Deref(volume.Projected, v1.ProjectedVolumeSource{}).Sources {
			files = append(files, ptr.Deref(source.DownwardAPI, v1.DownwardAPIProjection{}).Items...)
		}
		for _, file := range files {
			add(file.FieldRef, "volume", volume.Name)
		}
	}
	return reads
}
