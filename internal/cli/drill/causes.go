package drill

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"weak"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const maxDetailBytes = 600

// refusal says why a pod gets no replacement, or no node.
type refusal struct {
	findings []*Finding
	// short are the resources that the nodes have too little of.
	short sets.Set[v1.ResourceName]
}

func (r *refusal) has(causes ...Cause) bool {
	return slices.ContainsFunc(r.findings, func(f *Finding) bool { return slices.Contains(causes, f.Cause) })
}

// dependsOnOthers reports whether placing another pod could end the refusal.
func (r *refusal) dependsOnOthers() bool { return r.has(Spread, PodAffinity, Ordered, Gang) }

func failure(err error) *refusal {
	return &refusal{findings: []*Finding{finding(Unknown, "the scheduler would fail on its replacement: "+err.Error())}}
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

// explain turns a scheduler's refusal into findings. For each remaining zone, it reports the nodes that came closest to fitting.
func (o *outage) explain(a *pendingPod, refused *search.Refusal) *refusal {
	if a.stranded != nil {
		return &refusal{findings: []*Finding{a.stranded}}
	}
	if len(o.otherNodes) == 0 {
		return &refusal{findings: []*Finding{finding(Room, "the cluster has no node outside this zone")}}
	}
	key := weak.Make(refused)
	if o.refusalCache[key] == nil {
		o.refusalCache[key] = o.diagnose(a.Pod, refused)
	}
	return o.refusalCache[key]
}

func (o *outage) diagnose(pod *v1.Pod, refused *search.Refusal) *refusal {
	diagnosis := refused.Diagnosis
	reasons := map[Cause]sets.Set[string]{}
	for _, status := range o.closest(diagnosis.NodeToStatus.ForEachExplicitNode) {
		_, cause := stage(status.Plugin())
		reasons[cause] = reasons[cause].Union(sets.New(status.Reasons()...))
	}
	if len(reasons) == 0 { // No node was tried.
		status := diagnosis.NodeToStatus.AbsentNodesStatus()
		_, cause := stage(cmp.Or(status.Plugin(), names.NodeName))
		if cause == Pin && refused.Outright {
			cause = Unknown // The pod's settings are invalid, or make it wait for a closed zone.
		}
		reasons[cause] = sets.New(status.Message())
	}
	if len(reasons) > 1 { // Being kept out of one zone is not the cause if the pod may use another.
		delete(reasons, Pin)
	}
	r := &refusal{short: sets.New[v1.ResourceName]()}
	for _, cause := range slices.Sorted(maps.Keys(reasons)) {
		r.findings = append(r.findings, finding(cause, o.headline(cause, pod)+" ("+strings.Join(sets.List(reasons[cause]), "; ")+")"))
	}
	for reason := range reasons[Room] {
		if name, isShort := strings.CutPrefix(reason, "Insufficient "); isShort {
			r.short.Insert(v1.ResourceName(name))
		} else if reason == "Too many pods" {
			r.short.Insert(v1.ResourcePods)
		}
	}
	return r
}

// closest returns, for each remaining zone, the distinct statuses of the nodes that reached the highest stage.
func (o *outage) closest(each func(func(node string, status *fwk.Status))) (statuses []*fwk.Status) {
	type furthest struct {
		stage    int
		byReason map[string]*fwk.Status
		// latest is the last status seen. Many nodes share one status, which need not be ranked again.
		latest *fwk.Status
	}
	byZone := map[string]*furthest{}
	each(func(node string, status *fwk.Status) {
		zone := o.nodeZones[node]
		if zone == o.zone || byZone[zone] != nil && byZone[zone].latest == status {
			return
		}
		reached, _ := stage(status.Plugin())
		if byZone[zone] == nil || reached > byZone[zone].stage {
			byZone[zone] = &furthest{stage: reached, byReason: map[string]*fwk.Status{}}
		}
		if byZone[zone].latest = status; reached == byZone[zone].stage {
			byZone[zone].byReason[status.Message()] = status
		}
	})
	for _, zone := range byZone {
		statuses = slices.AppendSeq(statuses, maps.Values(zone.byReason))
	}
	return statuses
}

func (o *outage) headline(cause Cause, pod *v1.Pod) string {
	switch cause {
	case Room:
		return "the other zones lack room"
	case Volume:
		return "its volumes fit no node that is left"
	case PodAffinity:
		return "required pod affinity or anti-affinity leaves it no node"
	case Pin:
		return "it is pinned: it may use no node outside zone " + message.Quote(o.zone)
	case Spread:
		switch {
		case !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, countsLostNodes):
			return "its hard topology spread allows no node that is left"
		case o.draining != "":
			return "its hard topology spread keeps counting the drained nodes"
		}
		return "its hard topology spread keeps counting the lost zone"
	}
	return "the scheduler refuses it"
}

func countsLostNodes(c v1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == v1.DoNotSchedule && (c.NodeTaintsPolicy == nil || *c.NodeTaintsPolicy == v1.NodeInclusionPolicyIgnore)
}

func finding(cause Cause, detail string) *Finding {
	return &Finding{Cause: cause, Detail: message.Clip(detail, maxDetailBytes), Remedy: cause.remedy()}
}

func (c Cause) remedy() string {
	switch c {
	case Spread:
		return "Set nodeTaintsPolicy: Honor with no minDomains, or whenUnsatisfiable: ScheduleAnyway. On zone-scheduler, replace it with spread: even and return-after."
	case Volume:
		return "Use storage that is replicated across zones, or keep enough replicas elsewhere, each with a volume of its own."
	case Pin:
		return "Let its selectors, affinity and tolerations admit nodes of another zone. For a home from zone-scheduler's settings, use spread: even with return-after, or give fallback-after a duration."
	case Room:
		return "Add nodes to the other zones, or give what matters most a higher priority."
	case PodAffinity:
		return "Make the term preferred, or add nodes or zones until it can be met without this one."
	case NoController:
		return "Run it from a Deployment, a StatefulSet or a Job."
	case Toleration:
		return "Tolerate only the taints that it needs, each by its key."
	case Ordered:
		return "Mend what keeps the earlier pod from being ready, or set podManagementPolicy: Parallel."
	case JobFails:
		return "Give the Job a podFailurePolicy rule that ignores the condition DisruptionTarget."
	case Gang:
		return "Keep room for the whole gang outside any one zone, in one domain of its pack-by if it has one, or lower its minimum."
	case Preempted:
		return "Add nodes to the other zones, or raise its priority."
	case OneZone:
		return "Run two or more replicas, spread over zones: on zone-scheduler, with spread: even and return-after."
	case Budget:
		return "Run more replicas, or spread them over more zones. A broken budget also blocks every drain."
	case Majority:
		return "Spread it over three zones or more, so that none holds half of its pods."
	case HoldOut:
		return "Shorten its fallback-after, or drop it and use spread: even with return-after."
	case Unknown:
		return "Supply what is missing, or ask kubectl zone explain about one of its pods."
	}
	return ""
}
