package drill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	quota "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// judge builds a zone's report from the first result. The other results show which outcomes depend on the order.
func (o *outage) judge(reported []*workload) *Zone {
	zone := &Zone{Zone: o.zone, Verdict: Survives, Nodes: o.lostNodes, Workloads: []*Workload{}, OrdersTried: len(o.results), Lacks: o.shortage()}
	varying, competitors := sets.New[*workload](), 0
	for _, each := range o.workloads {
		lost, replaced := o.results[0].count(each.ready)
		competitors += min(lost, 1)
		for _, other := range o.results[1:] {
			if otherLost, otherReplaced := other.count(each.ready); otherLost != lost || otherReplaced != replaced {
				varying.Insert(each)
			}
		}
	}
	// With only a few orders tried, a workload that always lacked room might still get it in another order.
	racing := len(varying) > 0 || len(o.results) < maxOrders && competitors > 1
	for _, each := range reported {
		switch entry := o.judgeWorkload(each); {
		case entry != nil:
			entry.DependsOnOrder = varying.Has(each) || racing && findings(entry.Findings).has(Room, Preempted)
			entry.Reason = entry.reason()
			zone.Workloads, zone.DependsOnOrder = append(zone.Workloads, entry), zone.DependsOnOrder || entry.DependsOnOrder
		case varying.Has(each):
			zone.AtRisk, zone.DependsOnOrder = append(zone.AtRisk, each.Ref), true
		}
	}
	slices.SortStableFunc(zone.Workloads, func(a, b *Workload) int { return cmp.Compare(b.Verdict.severity(), a.Verdict.severity()) })
	if len(zone.Workloads) > 0 {
		zone.Verdict = zone.Workloads[0].Verdict
	}
	return zone
}

// count returns how many of pods are lost, and how many of the lost ones are replaced.
func (r *result) count(pods []*v1.Pod) (lost, replaced int) {
	for _, pod := range pods {
		if f, stops := r.fates[pod]; stops {
			if lost++; f.refusal == nil {
				replaced++
			}
		}
	}
	return lost, replaced
}

// judgeWorkload returns nil if the workload loses no pod.
func (o *outage) judgeWorkload(each *workload) *Workload {
	entry := &Workload{Ref: each.Ref, Replicas: len(each.ready), Unready: len(each.unready)}
	switch entry.Lost, entry.Replaced = o.results[0].count(each.ready); {
	case entry.Lost == 0:
		return nil
	case entry.Lost < entry.Replicas && entry.Replaced == entry.Lost:
		entry.Verdict = Survives
	case entry.Lost < entry.Replicas:
		entry.Verdict = Degraded
	case entry.Replaced > 0:
		entry.Verdict = Interrupted
	default:
		entry.Verdict = Down
	}
	var refusals, remarks findings
	for _, pod := range each.ready {
		f, stops := o.results[0].fates[pod]
		if refusals = append(refusals, f.refusal...); f.preemptedBy != nil {
			entry.Preempted++
			remarks = append(remarks, found(Preempted, "it is preempted to make room for "+f.preemptedBy.String())...)
		}
		if stops && f.refusal == nil && o.replacements[pod].holdOut > 0 {
			remarks = append(remarks, found(HoldOut, fmt.Sprintf("its replacements first wait %s for the lost zone, by fallback-after", o.replacements[pod].holdOut))...)
		}
	}
	if each.Kind != "Pod" && !slices.ContainsFunc(each.ready, func(pod *v1.Pod) bool { return o.zoneOf(pod) != o.zone }) {
		refusals = append(refusals, found(OneZone, "it has no ready replica outside zone "+message.Quote(o.zone))...)
	}
	for _, f := range slices.Concat(refusals, remarks) {
		if !findings(entry.Findings).has(f.Cause) { // Keep only the first pod's finding for each cause.
			entry.Findings = append(entry.Findings, f)
		}
	}
	for _, b := range each.budgets {
		entry.Findings = append(entry.Findings, o.fewerThan(b.wants, b.pods, Budget, "its disruption budget "+message.Quote(b.name)+" is broken")...)
	}
	if members := entry.Replicas + entry.Unready; each.Kind == "StatefulSet" && members > 1 {
		entry.Findings = append(entry.Findings, o.fewerThan(members/2+1, each.ready, Majority, "its majority is lost")...)
	}
	return entry
}

// fewerThan returns a finding if fewer than wants of pods stay ready, for a while or until the zone returns.
func (o *outage) fewerThan(wants int, pods []*v1.Pod, cause Cause, what string) findings {
	lost, replaced := o.results[0].count(pods)
	switch left := len(pods) - lost; {
	case left+replaced < wants:
		return found(cause, fmt.Sprintf("%s until the zone returns: it needs %d, and has %d", what, wants, left+replaced))
	case left < wants:
		return found(cause, fmt.Sprintf("%s until the replacements run: it needs %d, and has %d", what, wants, left))
	}
	return nil
}

func (w *Workload) reason() string {
	parts := []string{fmt.Sprintf("%d of %s lost, %d replaced", w.Lost, output.Count(w.Replicas, "replica"), w.Replaced)}
	for _, f := range w.Findings {
		parts = append(parts, f.Detail)
	}
	if w.DependsOnOrder {
		parts = append(parts, "this depends on the order in which the pods are placed")
	}
	return strings.Join(parts, "; ")
}

// shortage adds up the requests of the replacements that find no room, for each resource that the nodes lack.
func (o *outage) shortage() v1.ResourceList {
	lacks := v1.ResourceList{}
	for pod, f := range o.results[0].fates {
		i := slices.IndexFunc(f.refusal, func(f *Finding) bool { return f.Cause == Room })
		if i < 0 {
			continue
		}
		requests := resourcehelper.PodRequests(o.replacements[pod].Pod, resourcehelper.PodResourcesOptions{})
		maps.DeleteFunc(requests, func(name v1.ResourceName, _ resource.Quantity) bool {
			return !f.refusal[i].reasons.Has("Insufficient " + string(name))
		})
		if f.refusal[i].reasons.Has("Too many pods") {
			requests[v1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
		}
		lacks = quota.Add(lacks, requests)
	}
	return lacks
}

// budget is a PodDisruptionBudget, with the ready pods that it selects and how many of them must stay ready.
type budget struct {
	name  string
	pods  []*v1.Pod
	wants int
}

func (w *world) findBudgets() {
	if w.Gap(reader.DisruptionBudgets.Resource()) != nil {
		w.noteMissing(reader.DisruptionBudgets.Resource(), "any that the cluster has are not checked")
		return
	}
	// Index the pods by label, so that a budget need not scan its namespace. The empty key has all pods of a namespace.
	type label struct{ namespace, key, value string }
	having := map[label][]*v1.Pod{}
	for _, each := range w.workloads {
		for _, pod := range each.ready {
			all := label{namespace: pod.Namespace}
			having[all] = append(having[all], pod)
			for key, value := range pod.Labels {
				one := label{pod.Namespace, key, value}
				having[one] = append(having[one], pod)
			}
		}
	}
	for _, object := range reader.DisruptionBudgets.In(w.Cluster) {
		selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
		if err != nil || object.Spec.Selector == nil {
			continue // The disruption controller selects no pod for these either.
		}
		candidates := having[label{namespace: object.Namespace}]
		for key, value := range object.Spec.Selector.MatchLabels {
			if fewer := having[label{object.Namespace, key, value}]; len(fewer) < len(candidates) {
				candidates = fewer
			}
		}
		b, covered := &budget{name: object.Name}, sets.New[*workload]()
		for _, pod := range candidates {
			if selector.Matches(labels.Set(pod.Labels)) {
				b.pods = append(b.pods, pod)
				covered.Insert(w.controllerOf[pod].partOf)
			}
		}
		expected := max(len(b.pods), int(object.Status.ExpectedPods))
		b.wants, _ = intstr.GetScaledValueFromIntOrPercent(object.Spec.MinAvailable, expected, true) // 0 if it is not set.
		if spare, err := intstr.GetScaledValueFromIntOrPercent(object.Spec.MaxUnavailable, expected, true); err == nil {
			b.wants = expected - spare
		}
		for each := range covered {
			each.budgets = append(each.budgets, b)
		}
	}
}
