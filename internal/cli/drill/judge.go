package drill

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// judge builds a zone's report from the first result. The other results show which outcomes depend on the order.
func (o *outage) judge(results []*result, request Request) *Zone {
	zone := &Zone{Zone: o.zone, Verdict: Survives, Nodes: len(o.nodes) - len(o.otherNodes), Workloads: []*Workload{}, OrdersTried: len(results), Lacks: o.shortage(results[0])}
	varying, competitors := map[*workload]bool{}, 0
	for _, each := range o.workloads {
		lost, replaced := results[0].count(each.pods)
		if lost > 0 {
			competitors++
		}
		if slices.ContainsFunc(results[1:], func(other *result) bool {
			otherLost, otherReplaced := other.count(each.pods)
			return otherLost != lost || otherReplaced != replaced
		}) {
			varying[each] = true
		}
	}
	// With only a few orders tried, a workload that always lacked room might still get it in another order.
	racing := len(varying) > 0 || len(results) < maxOrders && competitors > 1
	for _, each := range o.workloads {
		if !request.shows(each) {
			continue
		}
		switch entry := o.judgeWorkload(each, results[0]); {
		case entry != nil:
			entry.DependsOnOrder = varying[each] || racing && entry.competes()
			entry.Reason = entry.reason()
			zone.Workloads, zone.DependsOnOrder = append(zone.Workloads, entry), zone.DependsOnOrder || entry.DependsOnOrder
			zone.Verdict = worse(zone.Verdict, entry.Verdict)
		case varying[each]:
			zone.AtRisk, zone.DependsOnOrder = append(zone.AtRisk, each.Ref), true
		}
	}
	slices.SortStableFunc(zone.Workloads, func(a, b *Workload) int { return cmp.Compare(b.Verdict.severity(), a.Verdict.severity()) })
	return zone
}

// judgeWorkload returns nil if the workload loses no pod.
func (o *outage) judgeWorkload(each *workload, r *result) *Workload {
	entry := &Workload{Ref: each.Ref, Replicas: len(each.pods), Unready: len(each.unready)}
	if entry.Lost, entry.Replaced = r.count(each.pods); entry.Lost == 0 {
		return nil
	}
	entry.Verdict = verdictOf(entry.Replicas-entry.Lost, entry.Lost, entry.Replaced)
	add := func(findings ...*Finding) {
		for _, f := range findings {
			// Keep only the first pod's finding for each cause.
			if !slices.ContainsFunc(entry.Findings, func(known *Finding) bool { return known.Cause == f.Cause }) {
				entry.Findings = append(entry.Findings, f)
			}
		}
	}
	var remarks []*Finding
	inZone := 0
	for _, pod := range each.pods {
		f := r.fates[pod]
		if f == nil {
			continue
		}
		if o.zoneOf(pod) == o.zone {
			inZone++
		}
		if f.preemptedBy != nil {
			entry.Preempted++
			remarks = append(remarks, finding(Preempted, "it is preempted to make room for "+f.preemptedBy.String()))
		}
		if f.refusal != nil {
			add(f.refusal.findings...)
		} else if wait := o.replacements[pod].holdOut; wait > 0 {
			remarks = append(remarks, finding(HoldOut, fmt.Sprintf("its replacements first wait %s for the lost zone, by fallback-after", wait)))
		}
	}
	switch {
	case inZone < entry.Replicas || each.Kind == "Pod":
	case entry.Unready > 0:
		add(finding(OneZone, "every replica that is ready is in zone "+message.Quote(o.zone)))
	case inZone == 1:
		add(finding(OneZone, "its only replica is in zone "+message.Quote(o.zone)))
	default:
		add(finding(OneZone, "every replica is in zone "+message.Quote(o.zone)))
	}
	add(remarks...)
	entry.Findings = append(entry.Findings, o.risks(each, r)...)
	return entry
}

// competes reports whether the workload's outcome comes from competing with others for room.
func (w *Workload) competes() bool {
	return slices.ContainsFunc(w.Findings, func(f *Finding) bool { return f.Cause == Room || f.Cause == Preempted })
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
func (o *outage) shortage(r *result) v1.ResourceList {
	lacks := v1.ResourceList{}
	for pod, f := range r.fates {
		if f.refusal == nil || len(f.refusal.short) == 0 {
			continue
		}
		requests := resourcehelper.PodRequests(o.replacements[pod].Pod, resourcehelper.PodResourcesOptions{})
		requests[v1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
		for name := range f.refusal.short {
			sum := lacks[name]
			sum.Add(requests[name])
			lacks[name] = sum
		}
	}
	return lacks
}
