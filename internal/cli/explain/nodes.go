package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// examine runs the scheduler's search for the pod alone, and describes what each node says.
func (e *explainer) examine(ctx context.Context) {
	e.inSimulation(ctx, e.namesake(), func(sim *simulate.Simulation) (err error) {
		e.examined, err = sim.Examine(ctx, e.profile.Name, e.simulated)
		return err
	})
	if e.failure != nil {
		return
	}
	e.out.Candidates = e.examined.Candidates
	e.countNodes()
	if e.examined.Preemption == nil {
		e.out.Values = e.valuesOn(e.nodesNamed(e.out.Candidates...))
		return
	}
	// No node fits, so show the values of those that the pod's settings allow.
	e.out.Values = e.valuesOn(slices.DeleteFunc(slices.Clone(e.nodes), func(node *v1.Node) bool {
		status := e.examined.Refusals[node.Name]
		return status != nil && slices.Contains(settings.Plugins(), status.Plugin()) || !e.Route.Open.Contains(node)
	}))
	if p := e.examined.Preemption; !e.plansGang() {
		e.setPreemption(&Preemption{Helps: p.Node != "", Node: p.Node, Victims: qualifiedNames(p.Victims), WhyNot: p.WhyNot})
	}
}

func (w *world) nodesNamed(names ...string) (nodes []*v1.Node) {
	for _, name := range names {
		nodes = append(nodes, w.State.Node(name))
	}
	return nodes
}

// countNodes fills in, for each zone, how many nodes fit and how many are refused for each reason.
func (e *explainer) countNodes() {
	type zoneReason struct{ zone, reason string }
	byName, position := map[string]*Zone{}, map[zoneReason]int{}
	for _, node := range e.nodes {
		name, status := e.labels.Of(node), e.examined.Refusals[node.Name]
		zone := cmp.Or(byName[name], &Zone{Name: name})
		if byName[name], zone.Nodes = zone, zone.Nodes+1; status == nil {
			zone.Fit++
			continue
		}
		key := zoneReason{name, e.reason(status, node)}
		if _, seen := position[key]; !seen {
			position[key], zone.Removed = len(zone.Removed), append(zone.Removed, Removal{Plugin: status.Plugin(), Reason: key.reason})
		}
		zone.Removed[position[key]].Nodes++
	}
	e.out.Zones = slices.SortedFunc(maps.Values(byName), func(a, b *Zone) int { return cmp.Compare(a.Name, b.Name) })
}

// comparisonOperators can always be on: a pod has a Gt or Lt toleration only if its cluster enables them.
const comparisonOperators = true

// reason puts a plugin's refusal of a node into words, and adds the name of the taint or claim, which the plugin leaves out.
func (e *explainer) reason(status *fwk.Status, node *v1.Node) string {
	text := strings.Join(slices.Sorted(slices.Values(status.Reasons())), ", ")
	switch plugin := status.Plugin(); {
	case plugin == names.NodeResourcesFit:
		return "node(s) have no room: " + text
	case plugin == names.TaintToleration:
		if taint, found := corev1helpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, e.Pod.Spec.Tolerations, upstream.IsHardTaint, comparisonOperators); found {
			return "node(s) had untolerated taint " + taint.ToString()
		}
	case text == upstream.ReasonVolumeAffinity:
		for _, claim := range slices.Sorted(maps.Keys(e.volumes)) {
			if volumehelpers.CheckNodeAffinity(e.volumes[claim], node.Labels) != nil {
				return fmt.Sprintf("node(s) cannot reach the volume of claim %q", claim)
			}
		}
	}
	if !strings.HasPrefix(text, "node(s) ") && !slices.Contains(settings.Plugins(), status.Plugin()) {
		return "node(s) are ruled out: " + text // The text is printed after a number of nodes.
	}
	return text
}

// setPreemption adds the result of preemption to the explanation, unless the other pods or the pod's priority are hidden.
func (e *explainer) setPreemption(preemption *Preemption) {
	if e.sees("whether preemption would help", e.podsHidden, e.priorityHidden) {
		if e.out.Preemption = preemption; preemption.Helps {
			e.sees("whether a disruption budget makes preemption choose other victims", e.budgetsHidden)
		}
	}
}

func qualifiedNames(pods []*v1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	slices.Sort(names)
	return names
}

// valuesOn lists the annotations and labels that the pod would get on nodes. A gated pod of another scheduler gets none.
func (e *explainer) valuesOn(nodes []*v1.Node) (all []Value) {
	if e.values == nil || !e.ours() && cluster.Gated(e.Pod) {
		return nil
	}
	var written []*fields.Writes
	for _, node := range nodes {
		if writes, err := e.values.Writes(node); err == nil {
			written = append(written, writes)
		}
	}
	for _, want := range e.values.Wants {
		values := sets.New[string]()
		for _, writes := range written {
			if want.Form == fields.Annotation {
				values.Insert(writes.Annotations[want.Key])
			} else if value, changed := writes.Labels[want.Key]; changed {
				values.Insert(ptr.Deref(value, ""))
			} else {
				values.Insert(e.Pod.Labels[want.Key])
			}
		}
		all = append(all, Value{Key: want.Key, As: want.Form, Values: sets.List(values), Required: want.Required()})
	}
	return all
}
