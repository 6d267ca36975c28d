package explain

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// listValues lists the annotations and labels that the pod would get on nodes. A gated pod of another scheduler gets none.
func (e *explainer) listValues(nodes []*v1.Node) {
	if e.request == nil || !e.ours() && gate.Gated(e.Pod) {
		return
	}
	var all []*fields.Writes
	for _, node := range nodes {
		if writes, err := e.request.Writes(node); err == nil {
			all = append(all, writes)
		}
	}
	for _, want := range e.request.Wants {
		values := sets.New[string]()
		for _, writes := range all {
			if want.Form == fields.Annotation {
				values.Insert(writes.Annotations[want.Key])
			} else if value, changed := writes.Labels[want.Key]; changed {
				values.Insert(ptr.Deref(value, ""))
			} else {
				values.Insert(e.Pod.Labels[want.Key])
			}
		}
		e.out.Values = append(e.out.Values, Value{Key: want.Key, As: want.Form, Values: sets.List(values), Required: want.Required()})
	}
}

// describeBound explains a pod that has a node. It shows the values that the pod has, and not what today's config would give it.
func (e *explainer) describeBound() {
	name := e.Pod.Spec.NodeName
	e.out.Verdict, e.out.Summary = Bound, "It is on node "+name
	if i := slices.IndexFunc(e.Nodes, func(node *v1.Node) bool { return node.Name == name }); i >= 0 && e.labels.Of(e.Nodes[i]) != "" {
		e.out.Summary += ", in zone " + message.Quote(e.labels.Of(e.Nodes[i]))
	}
	if home := e.Pod.Annotations[settings.FellBackFrom]; home != "" {
		e.out.Summary += ", having fallen back from " + message.Quote(home)
	}
	e.out.Summary += "."
	if e.From != "" {
		e.out.Verdict, e.out.Summary = OtherScheduler, "It names its node, "+name+", so it passes no scheduler and gets no values."
		e.advisef("Replace spec.nodeName with a nodeSelector on %s.", v1.LabelHostname)
		return
	}
	if !e.ours() {
		e.advisef("Its scheduler was %s. For its successors to get values, set schedulerName: %s.", message.Quote(e.Pod.Spec.SchedulerName), e.profile.Name)
	}
	for _, refusal := range e.refusals {
		e.advisef("A new pod like it would wait: %s.", refusal)
	}
	if e.closed != nil {
		e.advisef("A new pod like it would wait: %s.", e.closed)
	}
	if e.request != nil {
		for _, want := range e.request.Wants {
			e.out.Values = append(e.out.Values, Value{Key: want.Key, As: want.Form, Values: []string{manifest.Metadata(e.Pod, want.Form)[want.Key]}, Required: want.Required()})
		}
	}
}
