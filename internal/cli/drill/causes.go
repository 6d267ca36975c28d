package drill

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"weak"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const maxDetailBytes = 600

// findings say why a pod gets no replacement or no node, or what else harms its workload.
type findings []*Finding

func found(cause Cause, detail string) findings {
	return findings{{Cause: cause, Detail: message.Clip(detail, maxDetailBytes), Remedy: remedies[cause]}}
}

func failure(err error) findings {
	return found(Unknown, "the scheduler would fail on its replacement: "+err.Error())
}

func (all findings) has(causes ...Cause) bool {
	return slices.ContainsFunc(all, func(f *Finding) bool { return slices.Contains(causes, f.Cause) })
}

var remedies = map[Cause]string{
	Spread:       "Set nodeTaintsPolicy: Honor with no minDomains, or whenUnsatisfiable: ScheduleAnyway. On zone-scheduler, replace it with spread: even and return-after on its Namespace.",
	Volume:       "Use storage that is replicated across zones, or keep enough replicas elsewhere, each with a volume of its own.",
	Pin:          "Let its selectors, affinity and tolerations admit nodes of another zone. For a home from zone-scheduler's settings, use spread: even with return-after, or give fallback-after a duration.",
	Room:         "Add nodes to the other zones, or give what matters most a higher priority.",
	PodAffinity:  "Make the term preferred, or add nodes or zones until it can be met without this one.",
	NoController: "Run it from a Deployment, a StatefulSet or a Job.",
	Toleration:   "Tolerate only the taints that it needs, each by its key.",
	Ordered:      "Mend what keeps the earlier pod from being ready, or set podManagementPolicy: Parallel.",
	JobFails:     "Give the Job a podFailurePolicy rule that ignores the condition DisruptionTarget.",
	Gang:         "Keep room for the whole gang outside any one zone, in one domain of its pack-by if it has one, or lower its minimum.",
	Preempted:    "Add nodes to the other zones, or raise its priority.",
	OneZone:      "Run two or more replicas, spread over zones: on zone-scheduler, with spread: even and return-after on its Namespace.",
	Budget:       "Run more replicas, or spread them over more zones. A broken budget also blocks every drain.",
	Quorum:       "Spread it over three zones or more, so that its quorum outlasts any one.",
	Webhook:      "Run the webhook in two zones or more, and have it leave out its own namespace.",
	Scheduler:    "Run two replicas of zone-scheduler, with room for them in more than one zone.",
	Restart:      "Keep each group in one zone, and run groups in several.",
	HoldOut:      "Shorten its fallback-after, or drop it and use spread: even with return-after.",
	Unknown:      "Supply what is missing, or ask kubectl zone explain about one of its pods.",
}

// stage ranks a filter by how close a node that it refuses came to fitting, and returns the cause to report.
// Stage 0 is for cordons and taints, and stage 1 for what the pod selects. Later stages are about room, volumes and other pods.
func stage(plugin string) (int, Cause) {
	switch plugin {
	case names.NodeUnschedulable, names.TaintToleration:
		return 0, Pin
	case names.NodeName, names.NodeAffinity, settings.NodeSelectorPlugin, settings.ZonePlacementPlugin, settings.ZoneAnnotatePlugin:
		return 1, Pin
	case names.NodePorts, names.NodeResourcesFit:
		return 2, Room
	case names.NodeVolumeLimits, names.DynamicResources:
		return 3, Room
	case names.VolumeRestrictions, names.VolumeBinding, names.VolumeZone:
		return 3, Volume
	case names.PodTopologySpread:
		return 4, Spread
	case names.InterPodAffinity:
		return 5, PodAffinity
	}
	return 1, Unknown
}

// diagnose turns a scheduler's refusal into findings.
func (o *outage) diagnose(pod *v1.Pod, refusal *search.Refusal) findings {
	if o.lostNodes == len(o.nodes) {
		return found(Room, "the cluster has no node outside this zone")
	}
	key := weak.Make(refusal)
	if o.diagnosed[key] == nil {
		reasons := o.closest(pod, refusal)
		for _, cause := range slices.Sorted(maps.Keys(reasons)) {
			f := found(cause, o.headline(cause, pod)+" ("+strings.Join(sets.List(reasons[cause]), "; ")+")")[0]
			f.reasons, o.diagnosed[key] = reasons[cause], append(o.diagnosed[key], f)
		}
	}
	return o.diagnosed[key]
}

// closest returns, by cause, the reasons of the nodes that came closest to fitting in each remaining zone.
func (o *outage) closest(pod *v1.Pod, refusal *search.Refusal) map[Cause]sets.Set[string] {
	statuses, furthest, reasons := refusal.Diagnosis.NodeToStatus, map[string]int{}, map[Cause]sets.Set[string]{}
	stageOf := func(node string, status *fwk.Status) (int, Cause) {
		if reached, cause := stage(status.Plugin()); reached > 0 || o.nodeZones[node] == o.zone || !suitsOnceUsable(pod, o.State.Node(node)) {
			return reached, cause
		}
		return stage(names.NodeResourcesFit)
	}
	statuses.ForEachExplicitNode(func(node string, status *fwk.Status) {
		reached, _ := stageOf(node, status)
		furthest[o.nodeZones[node]] = max(furthest[o.nodeZones[node]], reached)
	})
	statuses.ForEachExplicitNode(func(node string, status *fwk.Status) {
		if reached, cause := stageOf(node, status); o.nodeZones[node] != o.zone && reached == furthest[o.nodeZones[node]] {
			if reasons[cause] == nil {
				reasons[cause] = sets.New[string]()
			}
			reasons[cause].Insert(status.Reasons()...)
		}
	})
	if len(reasons) > 1 { // Being kept out of one zone is not the cause if the pod may use another.
		delete(reasons, Pin)
	} else if len(reasons) == 0 { // No node was tried.
		status := statuses.AbsentNodesStatus()
		_, cause := stage(cmp.Or(status.Plugin(), names.NodeName))
		if cause == Pin && refusal.Outright {
			cause = Unknown // The pod's settings are invalid, or make it wait for a closed zone.
		}
		reasons[cause] = sets.New(status.Message())
	}
	return reasons
}

// suitsOnceUsable reports whether only a node's own state keeps a pod off it, as in an upgrade. The pod then lacks room, and is not pinned.
func suitsOnceUsable(pod *v1.Pod, node *v1.Node) bool {
	if !node.Spec.Unschedulable && outages.IsReady(node) {
		return false
	}
	lasting := func(taint *v1.Taint) bool {
		return upstream.IsHardTaint(taint) && !strings.HasPrefix(taint.Key, "node.")
	}
	_, tainted := corev1helpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, lasting, true)
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // A term that does not parse selects nothing.
	return selected && !tainted
}

func (o *outage) headline(cause Cause, pod *v1.Pod) string {
	switch {
	case cause == Room && o.zone == noZone:
		return "the cluster lacks room"
	case cause == Room:
		return "the other zones lack room"
	case cause == Volume:
		return "its volumes fit no node that is left"
	case cause == PodAffinity:
		return "required pod affinity or anti-affinity leaves it no node"
	case cause == Pin && o.zone == noZone:
		return "it may use no node"
	case cause == Pin:
		return "it is pinned: it may use no node outside zone " + message.Quote(o.zone)
	case cause != Spread:
		return "the scheduler refuses it"
	case o.zone == noZone || !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, countsLostNodes):
		return "its hard topology spread allows no node that is left"
	case o.draining != "":
		return "its hard topology spread keeps counting the drained nodes"
	}
	return "its hard topology spread keeps counting the lost zone"
}

func countsLostNodes(c v1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == v1.DoNotSchedule && (c.NodeTaintsPolicy == nil || *c.NodeTaintsPolicy == v1.NodeInclusionPolicyIgnore)
}
