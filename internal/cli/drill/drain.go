package drill

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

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

type drain struct {
	*outage
	waits map[*v1.Pod]Wait
}

// Drain finds the pods of every scheduler that would wait if a zone were cordoned and drained. If it is closed too, c must have that Lease.
func Drain(ctx context.Context, c *reader.Cluster, config *setup.Setup, zone string, labels zones.Labels, now time.Time) (*Drained, error) {
	w := &world{Cluster: c, setup: config, now: now, labels: labels, draining: zone}
	if err := w.read(); err != nil {
		return nil, err
	}
	d := drain{newOutage(w, zone), map[*v1.Pod]Wait{}}
	err := d.simulate(ctx, d.findWaits)
	forbidden := slices.DeleteFunc(slices.Clone(c.Gaps), func(gap reader.Gap) bool { return gap.Cause != reader.Forbidden })
	return &Drained{Waits: d.waits, Incomplete: w.incomplete || len(forbidden) > 0, Notes: append(sets.List(w.notes), unread(forbidden)...)}, err
}

func (d drain) findWaits(ctx context.Context) error {
	if err := d.tryOrders(ctx); err != nil {
		return err
	}
	// Go backwards, so that the first order's waits overwrite the others'. Only the first order's are reported as sure.
	for i, r := range slices.Backward(d.results) {
		d.noteWaits(r, i > 0)
	}
	// The trials skip some waiting pods, such as those of an unknown scheduler. Their volumes may still tie them to the zone.
	for _, pod := range d.waiting {
		if d.controllerOf[pod] != nil && d.strands(pod) {
			d.waits[pod] = Wait{Reason: d.strandedReason()}
		}
	}
	return d.findColocated(ctx)
}

func (d drain) noteWaits(r *result, byChance bool) {
	for pod, f := range r.fates {
		// With these causes the pod gets no replacement, or gets one in the drained zone, so nothing waits.
		if f.refusal == nil || f.refusal.has(NoController, JobFails, Toleration) {
			continue
		}
		wait := Wait{d.reason(d.replacementOf(pod), f.refusal), byChance || f.refusal.has(Unknown)}
		if f.preemptedBy != nil {
			wait.Reason = "a replacement preempts it, and " + wait.Reason
		}
		d.waits[pod] = wait
	}
	for _, a := range r.unschedulable {
		// A pod that was already waiting counts only if it is tied to the zone, and not if it merely lacks room.
		if a.waits != nil && a.refusal.has(Spread, Pin) && d.selectsZone(a.Pod) {
			d.waits[a.waits] = Wait{d.reason(a.pendingPod, a.refusal), byChance}
		}
	}
}

func (d drain) reason(p *pendingPod, refusal findings) string {
	if p.stranded != nil && p.obstacle == nil {
		return d.strandedReason()
	}
	return refusal[0].Detail
}

// selectsZone reports whether a pod's selector and node affinity admit a node of the zone.
func (d drain) selectsZone(pod *v1.Pod) bool {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	return slices.ContainsFunc(d.nodes, func(node *v1.Node) bool {
		matches, _ := required.Match(node) // A term that does not parse matches nothing.
		return matches && d.nodeZones[node.Name] == d.zone
	})
}

// findColocated finds the pods that can leave the zone together but not one at a time, because pod affinity or a gang
// ties each replacement to the pods that are still there. With a disruption budget, a drain stalls on such pods.
func (d drain) findColocated(ctx context.Context) error {
	colocated := slices.DeleteFunc(slices.Clone(d.pending), func(p *pendingPod) bool {
		_, known := d.waits[p.replaces]
		return known || p.replaces == nil || p.obstacle != nil || d.zoneOf(p.replaces) != d.zone || !p.confined() && len(fwk.GetPodAffinityTerms(p.Pod.Spec.Affinity)) == 0
	})
	if len(colocated) == 0 {
		return nil
	}
	return d.inTrial(ctx, func(t *trial) {
		for _, pod := range d.lost {
			if d.State.Node(pod.Spec.NodeName) != nil && pod.DeletionTimestamp == nil {
				t.add(pod)
				t.noteRunning(pod)
			}
		}
		// The pods of one controller and gang get the same answer, so only the first is tried.
		type kind struct {
			*controller
			*gang
		}
		answers := map[kind]findings{}
		for _, p := range colocated {
			key := kind{p.controller, p.gang}
			if _, known := answers[key]; !known && p.replaces.DeletionTimestamp == nil {
				answers[key] = t.tryAlone(ctx, p)
			}
			if answers[key].has(Gang, PodAffinity) {
				d.waits[p.replaces] = Wait{Reason: "until the pods that it has to be near have left too, " + d.reason(p, answers[key])}
			}
		}
	})
}

// tryAlone simulates replacing one pod while all others stay, and then undoes that.
func (t *trial) tryAlone(ctx context.Context, p *pendingPod) (refusal findings) {
	t.err = cmp.Or(t.err, t.bulk.Remove(ctx, p.replaces))
	t.noteStopped(p.replaces)
	var attempts []attempt
	if p.confined() {
		attempts, refusal = t.plan(ctx, []*pendingPod{p})
	} else {
		attempts = []attempt{t.try(ctx, p)}
		refusal = attempts[0].refusal
	}
	t.undo(ctx, attempts...)
	t.add(p.replaces)
	t.noteRunning(p.replaces)
	return refusal
}
