package drill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	quota "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// judge builds a zone's report from the first result. The other results show which outcomes depend on the order.
func (o *outage) judge(reported []*workload) *Zone {
	zone := &Zone{Zone: o.zone, Verdict: Survives, Nodes: o.lostNodes, Workloads: []*Workload{}, OrdersTried: len(o.results), Lacks: o.shortage()}
	varying, competitors := sets.New[*workload](), 0
	for _, each := range o.workloads {
		lost, replaced := o.results[0].count(each.ready)
		competitors += min(lost, 1)
		if lost > 0 && lost == len(each.ready) && !o.chooses(each) {
			o.noteNeeded(each, replaced)
		}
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
	slices.SortStableFunc(zone.Workloads, func(a, b *Workload) int { return cmp.Compare(b.concern(), a.concern()) })
	for _, entry := range zone.Workloads {
		zone.Verdict = worse(zone.Verdict, entry.Verdict)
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

// tally counts the pods that are ready now, those of them that are lost, and the lost ones that are replaced.
type tally struct{ ready, lost, replaced int }

func (t tally) atWorst() int  { return t.ready - t.lost }
func (t tally) inTheEnd() int { return t.ready - t.lost + t.replaced }

func (t tally) verdict() Verdict {
	switch {
	case t.atWorst() > 0 && t.replaced == t.lost:
		return Survives
	case t.atWorst() > 0:
		return Degraded
	case t.replaced > 0:
		return Interrupted
	}
	return Down
}

// judgeWorkload returns nil if the workload loses no pod.
func (o *outage) judgeWorkload(each *workload) *Workload {
	entry := &Workload{Ref: each.Ref, Replicas: len(each.ready), Unready: len(each.unready)}
	if entry.Lost, entry.Replaced = o.results[0].count(each.ready); entry.Lost == 0 {
		return nil
	}
	entry.Verdict, entry.Serves = tally{entry.Replicas, entry.Lost, entry.Replaced}.verdict(), o.servedBy(each)
	var refusals, remarks findings
	for _, pod := range each.ready {
		f, stops := o.results[0].fates[pod]
		if refusals = append(refusals, f.refusal...); f.preemptedBy != nil {
			entry.Preempted++
			remarks = append(remarks, found(Preempted, "it is preempted to make room for "+f.preemptedBy.String())...)
		}
		if why, restarts := o.results[0].restarted[o.unitOf(pod)]; restarts && why == nil {
			remarks = append(remarks, found(Restart, "the loss of one pod restarts all that its "+o.unitOf(pod).Kind+" runs with it")...)
		}
		if next := o.replacements[pod]; stops && f.refusal == nil && next != nil && next.holdOut > 0 {
			remarks = append(remarks, found(HoldOut, fmt.Sprintf("its replacements first wait %s for the lost zone, by fallback-after", next.holdOut))...)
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
	o.judgeNeeds(each, entry)
	return entry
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
