package explain

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

var remedies = map[string]string{
	settings.NodeSelectorPlugin: "Label a node to match the selector above, or change the selector.",
	settings.ZoneAnnotatePlugin: "Give a node the value that it lacks, or list the key in " + settings.Optional.Key() + " if the pod can start without it.",
	names.NodeUnschedulable:     "Uncordon a node.",
	names.TaintToleration:       "Tolerate the taint above, or remove it from a node.",
	names.NodeAffinity:          "Change the node affinity, or label a node to match it.",
	names.NodePorts:             "Use another hostPort, or add a node.",
	names.NodeResourcesFit:      "Lower the pod's requests, or make room in a zone that it may use: see kubectl zone zones.",
	names.PodTopologySpread:     "Make room in the domain that has the fewest such pods, or loosen the spread constraint: a higher maxSkew, or whenUnsatisfiable: ScheduleAnyway.",
	names.InterPodAffinity:      "Loosen the affinity or anti-affinity between pods above, or add a node that satisfies it.",
	names.VolumeBinding:         "Check that each of the pod's claims has a volume, or can get one, where the pod may run: see kubectl describe pvc.",
	names.VolumeZone:            "Let the pod use the zone that its volume is labelled with, or replace the volume.",
	names.VolumeRestrictions:    "End the pod that uses the same volume, or give this one a volume of its own.",
	names.NodeVolumeLimits:      "Mount fewer volumes, or add a node that can attach more.",
	names.DynamicResources:      "Free or add a device that the pod asks for, or change its claim: see kubectl get resourceclaims,resourceslices.",
	names.NodeDeclaredFeatures:  "Add a node whose kubelet has the features that the pod uses.",
}

func (e *explainer) advisef(format string, args ...any) {
	if advice := fmt.Sprintf(format, args...); !e.advised.Has(advice) {
		e.advised.Insert(advice)
		e.out.Advice = append(e.out.Advice, advice)
	}
}

func (e *explainer) advise() {
	if !e.ours() && !gate.Gated(e.Pod) {
		e.advisef("Set schedulerName: %s in the pod's spec. Until then no setting applies and no value is written.", e.profile.Name)
	} else if !e.ours() {
		e.advisef("The gate writes the settings into node affinity, and %s places the pod. For values, set schedulerName: %s.", message.Quote(e.Pod.Spec.SchedulerName), e.profile.Name)
	}
	for _, refusal := range e.refusals {
		e.advisef("Correct %s", refusal)
	}
	for _, name := range settings.Unknown(e.Namespace.Annotations) {
		e.advisef("The Namespace's %s is ignored: %s", name.Key(), settings.UnknownCause(name))
	}
	for _, read := range fields.Reads(&e.Pod.Spec) {
		if e.profile.Fields != nil && e.profile.Fields.Offer(read.Key) == nil && manifest.Metadata(e.Pod, read.Form)[read.Key] == "" {
			e.advisef("The key %s, which %s reads, is not offered, so it stays empty. The scheduler's operator can add it to allowNodeLabels or fields.", message.Quote(read.Key), read.Reader)
		}
	}
	if e.leader.certain {
		e.advisef("Start the scheduler, or see why its pods fail: %s. If it keeps its Lease elsewhere, pass --scheduler-namespace or --config.", e.leader.absent)
	}
	switch {
	case e.out.Verdict == Gated:
		e.advisef("Whatever added the gate %s must lift it.", message.QuoteAll(otherGates(e.Pod)))
	case e.out.Verdict == Unexplained:
		e.advisef("Go by the scheduler's reason above. It has yet to retry, or its config is not this one, or the cause is one that was not checked.")
	case e.out.Verdict == Fits && e.From == "":
		e.advisef("No scheduler has acted on this pod yet. If that lasts, check that %s is running and ready.", e.profile.Name)
	}
	if e.closed != nil {
		e.adviseOnClosing(e.closed)
	} else if len(e.refusals) == 0 && e.NodesErr == nil {
		if note := e.plan.AbsentZonesNote(e.labels.Existing(e.Nodes)); note != "" {
			e.advisef("Correct the zone's name, or add nodes there: %s.", note)
		}
		if e.plansGang() {
			e.adviseOnGang()
		}
		if len(e.out.Candidates) == 0 && !e.fitsAlone {
			e.adviseOnNodes()
		}
	}
}

func (e *explainer) adviseOnNodes() {
	if len(e.Nodes) == 0 {
		e.advisef("Add a node: the cluster has none.")
	}
	keptOut := false
	for _, zone := range e.out.Zones {
		// In a zone out of service, other refusals, such as for taints, come from the outage and need no advice of their own.
		if e.situation.Service.Out(zone.Name) {
			if e.rules.Allows(zone.Name) {
				e.adviseOnOutage(zone.Name)
			}
			continue
		}
		for _, removal := range zone.Removed {
			if remedy := remedies[removal.Plugin]; remedy != "" && e.plan.Open.Admits(zone.Name) && removal.Reason != e.missingClaimReason() {
				e.advisef("%s", remedy)
			}
			keptOut = keptOut || removal.Plugin == settings.ZonePlacementPlugin
		}
	}
	e.adviseOnVolumes()
	for _, pod := range e.inTheWay {
		e.advisef("Wait for pod %s/%s: room on node %s is kept for it, and its priority is no lower.", pod.Namespace, pod.Name, pod.Status.NominatedNodeName)
	}
	if !keptOut {
		return
	}
	switch home, share := e.out.Home, e.out.Shares; {
	case e.plan.FallbackZone != "" && home.Fallback == never:
		e.advisef("Make room in zone %s, where the group has taken refuge, or set %s on the pod to a duration.", message.Quote(e.plan.FallbackZone), settings.FallbackAfter.Key())
	case share != nil && share.Fallback == waiting:
		e.advisef("Wait %s for the fallback, or shorten %s.", share.timeLeft(), settings.FallbackAfter.Key())
	case share != nil && share.Fallback == never:
		e.advisef("To let the pod use another share, set %s on it to a duration.", settings.FallbackAfter.Key())
	case home != nil && home.Fallback == waiting:
		e.advisef("Wait %s for the fallback, or shorten %s.", home.timeLeft(), settings.FallbackAfter.Key())
	case home != nil && home.Fallback == never && home.Zone != "":
		e.advisef("To let the pod leave zone %s, set %s on it to a duration.", message.Quote(home.Zone), settings.FallbackAfter.Key())
	case e.limitedByMembers():
		e.advisef("Make room in zone %s, or change the member named above, which keeps the group out of the other zones.", message.QuoteAll(e.plan.Open.Values()))
	case len(e.plan.Open.Values()) > 0:
		e.advisef("To open more zones, add them to %s.", settings.Zones.Key())
	default:
		e.advisef("Give nodes a zone, with the label %s.", e.labels[0])
	}
	if e.plan.HomeFrom.Name == settings.GroupBy && !e.situation.Group.Held && e.plan.Home == e.situation.Group.Zone {
		e.advisef("No member runs in zone %s. To let the group choose again: kubectl zone groups reset -n %s %s", message.Quote(e.plan.Home), e.Pod.Namespace, e.rules.Group)
	}
}

// limitedByMembers reports whether the pod would choose its group's zone, and other members keep it out of a zone that it allows.
func (e *explainer) limitedByMembers() bool {
	return e.plan.Gathers() && slices.ContainsFunc(e.out.Zones, func(zone *Zone) bool {
		return zone.Name != "" && e.rules.Allows(zone.Name) && !e.situation.Service.Out(zone.Name) && !e.plan.Open.Admits(zone.Name)
	})
}

func (e *explainer) adviseOnVolumes() {
	for _, claim := range e.MissingClaims {
		e.advisef("Create the claim %q.", claim)
	}
	if len(e.Volumes) == 0 {
		return
	}
	storage := e.copy.Storage()
	for _, claim := range slices.Sorted(maps.Keys(e.Volumes)) {
		user := &v1.Pod{ObjectMeta: e.Pod.ObjectMeta}
		user.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}}
		volume := storage.Of(user)
		if reaching := volume.Zones(e.labels, e.Nodes); volume.Limited() && len(reaching) > 0 && !slices.ContainsFunc(reaching, e.plan.Open.Admits) {
			e.advisef("The volume of claim %q is in zone %s, and the pod may only use %s: change its settings, or replace the volume.", claim, message.QuoteAll(reaching), message.QuoteAll(e.plan.Open.Values()))
		}
	}
}
