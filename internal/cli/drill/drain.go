package drill

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// DrainRequest names the zone whose nodes are cordoned and drained. If the zone is closed too, the snapshot must have that Lease.
type DrainRequest struct {
	Zone            string
	Labels          zones.Labels
	RecordNamespace string
}

// Drained is the forecast for a drain.
type Drained struct {
	// Waits has the pods that would wait. For a pod that has a node, it is the replacement that waits.
	Waits map[*v1.Pod]Wait
	// Incomplete is set if more pods may wait, because something could not be read or simulated. Notes say what.
	Incomplete bool
	Notes      []string
}

// Wait is why a pod finds no node outside the zone.
type Wait struct {
	Reason string
	// Unsure is set if the wait depends on the order of the evictions, or on something that was not read.
	Unsure bool
}

// Drain finds the pods of every scheduler that would wait if a zone were drained.
func Drain(ctx context.Context, snapshot *cluster.Snapshot, config *setup.Setup, request DrainRequest, now time.Time) (*Drained, error) {
	w := &world{snapshot: snapshot, setup: config, recordNamespace: request.RecordNamespace, now: now, labels: request.Labels, draining: request.Zone}
	if err := w.read(); err != nil {
		return nil, err
	}
	o, waits := newOutage(w, request.Zone), map[*v1.Pod]Wait{}
	err := o.simulate(ctx, func(ctx context.Context, simulator *simulate.Simulator) error {
		results, err := o.play(ctx, simulator, nil)
		if err != nil {
			return err
		}
		// Go backwards, so that the first order's waits overwrite the others'. Only the first order's are reported as sure.
		for i, r := range slices.Backward(results) {
			o.noteWaits(waits, r, i > 0)
		}
		// The trials skip some waiting pods, such as those of an unknown scheduler. Their volumes may still tie them to the zone.
		for _, pod := range o.waiting {
			if o.controllerOf[pod] != nil && o.strands(pod) {
				waits[pod] = Wait{Reason: o.strandedReason()}
			}
		}
		return o.noteColocated(ctx, simulator, waits)
	})
	w.noteExtenders()
	forbidden := slices.DeleteFunc(slices.Clone(snapshot.Gaps), func(gap cluster.Gap) bool { return gap.Cause != cluster.Forbidden })
	return &Drained{Waits: waits, Incomplete: w.incomplete || len(forbidden) > 0, Notes: append(sets.List(w.caveats), unread(forbidden)...)}, err
}

// drains reports whether the drain has a pod replaced: its node is in the drained zone, or no longer exists.
func (w *world) drains(pod *v1.Pod) bool {
	return w.draining != "" && pod.Spec.NodeName != "" && (w.zoneOf(pod) == w.draining || w.nodeNamed[pod.Spec.NodeName] == nil)
}

func cordoned(node *v1.Node) *v1.Node {
	closed := *node
	closed.Spec.Unschedulable = true
	closed.Spec.Taints = slices.Concat(node.Spec.Taints, []v1.Taint{{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}})
	return &closed
}

func (o *outage) noteWaits(waits map[*v1.Pod]Wait, r *result, byChance bool) {
	for pod, f := range r.fates {
		// With these causes the pod gets no replacement, or gets one in the drained zone, so nothing waits.
		if f.refusal == nil || f.refusal.has(NoController, JobFails, Toleration) {
			continue
		}
		wait := Wait{o.reason(o.replacementOf(pod), f.refusal), byChance || f.refusal.has(Unknown)}
		if f.preemptedBy != nil {
			wait.Reason = "a replacement preempts it, and " + wait.Reason
		}
		waits[pod] = wait
	}
	for _, p := range r.unschedulable {
		// A pod that was already waiting counts only if it is tied to the zone, and not if it merely lacks room.
		if p.waits != nil && p.refusal.has(Spread, Pin) && o.selectsZone(p.Pod) {
			waits[p.waits] = Wait{o.reason(p.pendingPod, p.refusal), byChance}
		}
	}
}

// strandedReason names no claim, so that the report can list many pods under one reason.
func (o *outage) strandedReason() string {
	return "its volume can be reached only from zone " + message.Quote(o.zone)
}

func (o *outage) reason(a *pendingPod, r *refusal) string {
	if a.stranded != nil && a.obstacle == nil {
		return o.strandedReason()
	}
	// Prefer the gang's finding, which says more than the refusal of one member.
	return r.findings[max(slices.IndexFunc(r.findings, func(f *Finding) bool { return f.Cause == Gang }), 0)].Detail
}

// selectsZone reports whether a pod's selector and node affinity admit a node of the zone.
func (o *outage) selectsZone(pod *v1.Pod) bool {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return slices.ContainsFunc(o.nodes, func(node *v1.Node) bool {
		if o.nodeZones[node.Name] != o.zone {
			return false
		}
		matches, _ := required.Match(node) // A term that does not parse matches nothing.
		return matches
	})
}

// noteColocated finds the pods that can leave the zone together but not one at a time, because pod affinity or a gang
// ties each replacement to the pods that are still there. With a disruption budget, a drain stalls on such pods.
func (o *outage) noteColocated(ctx context.Context, simulator *simulate.Simulator, waits map[*v1.Pod]Wait) error {
	colocated := slices.DeleteFunc(slices.Clone(o.pendingPods), func(a *pendingPod) bool {
		_, known := waits[a.replaces]
		return known || a.replaces == nil || a.obstacle != nil || !o.drains(a.replaces) || o.zoneOf(a.replaces) != o.zone || !o.keptInOneDomain(a) && !needsNeighbours(a.Pod)
	})
	if len(colocated) == 0 {
		return nil
	}
	return simulator.Run(ctx, func(sim *simulate.Simulation) error {
		t := newTrial(o, simulate.NewBulk(sim), order{}, func() {})
		for _, pod := range slices.Concat(o.remaining, o.lost) {
			if o.nodeNamed[pod.Spec.NodeName] == nil || pod.DeletionTimestamp != nil {
				continue
			}
			if err := t.bulk.Add(pod); err != nil {
				return err
			}
			t.noteRunning(pod)
		}
		// The pods of one controller and gang get the same answer, so only the first is tried.
		type kind struct {
			*controller
			*gang
		}
		answers := map[kind]*refusal{}
		for _, a := range colocated {
			refused, known := answers[kind{a.controller, a.gang}]
			if !known && a.replaces.DeletionTimestamp == nil {
				var err error
				if refused, err = t.tryAlone(ctx, a); err != nil {
					return err
				}
				answers[kind{a.controller, a.gang}] = refused
			}
			if refused != nil && refused.has(Gang, PodAffinity) {
				waits[a.replaces] = Wait{Reason: "until the pods that it has to be near have left too, " + o.reason(a, refused)}
			}
		}
		return nil
	})
}

// keptInOneDomain reports whether this scheduler plans the pod's gang as a whole, for its pack-by, topology key or minResources.
func (o *outage) keptInOneDomain(a *pendingPod) bool {
	return a.gang != nil && a.gang.unusable == nil && o.plansGangs(a.Pod) && (a.packs || a.gang.confines())
}

func needsNeighbours(pod *v1.Pod) bool {
	return len(cmp.Or(cmp.Or(pod.Spec.Affinity, &v1.Affinity{}).PodAffinity, &v1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// tryAlone simulates replacing one pod while all others stay, and then undoes that.
func (t *trial) tryAlone(ctx context.Context, a *pendingPod) (refused *refusal, _ error) {
	if err := t.bulk.Remove(ctx, a.replaces); err != nil {
		return nil, err
	}
	delete(t.running[a.gang], a.replaces.UID)
	var tries []attempt
	if t.keptInOneDomain(a) {
		assigned, why, err := t.plan(ctx, []*pendingPod{a})
		if err != nil {
			return nil, err
		}
		if tries = assigned; why != nil {
			refused = &refusal{findings: []*Finding{why}}
		}
	} else {
		tries = t.tryEach(ctx, []*pendingPod{a})
		refused = tries[0].refusal
	}
	if err := t.takeBack(ctx, tries); err != nil {
		return nil, err
	}
	t.noteRunning(a.replaces)
	return refused, t.bulk.Add(a.replaces)
}
