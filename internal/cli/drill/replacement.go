package drill

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/successor"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// pendingPod is a pod that a trial has to place: a replacement, or a pod that was waiting before the outage.
type pendingPod struct {
	simulate.Request
	controller *controller
	// Exactly one is set: replaces is the lost pod, and waits is the pod that was already waiting.
	replaces, waits *v1.Pod
	// obstacle is set if the pod is never created, never reaches a scheduler, or cannot be simulated. Request may then be empty.
	obstacle *Finding
	// stranded is set if the pod's volumes can be used only in the lost zone.
	stranded *Finding
	gated    bool
	// countsWaiting is set if the pod affects others before it has a node: it may wait for its share, or its volume may keep its group in a zone.
	countsWaiting bool
	// gang may be nil. packs is set if the pod has a pack-by, and completes if its gang is running and below its minimum.
	gang             *gang
	packs, completes bool
	// holdOut is how long the pod waits for the lost zone before it falls back.
	holdOut time.Duration
	// alike is set if the pod is interchangeable with its ReplicaSet's other pods, so that one refusal holds for all of them.
	alike bool
}

// longAgo is the creation time of every pendingPod. The forecast is of the final state, when every timed hold-out has ended.
func longAgo() time.Time { return time.Unix(0, 0) }

// replacementOf returns the pod that the controller would create in place of a lost pod.
func (o *outage) replacementOf(pod *v1.Pod) *pendingPod {
	a := o.replacements[pod]
	if a == nil {
		a = o.replace(pod)
		o.replacements[pod] = a
	}
	return a
}

func (o *outage) replace(pod *v1.Pod) *pendingPod {
	c := o.controllerOf[pod]
	a := &pendingPod{controller: c, replaces: pod}
	if a.obstacle = o.unreplaced(pod); a.obstacle != nil {
		return a
	}
	if sibling := o.siblings[c]; sibling != nil {
		*a = *sibling
		a.replaces, a.Pod = pod, new(*sibling.Pod)
		a.Pod.Name, a.Pod.UID = pod.Name+"-next", uuid.NewUUID()
		return a
	}
	template := o.templateOf(pod)
	_, resolved := pod.Annotations[settings.Home]
	gated := resolved || gate.Gated(&v1.Pod{Spec: template.Spec}) || o.namespaces[pod.Namespace].Labels[manifest.GateLabel] == "true"
	for _, other := range template.Spec.SchedulingGates {
		if other.Name != settings.ResolveGate {
			o.caveats.Insert("The scheduling gate " + message.Quote(other.Name) + " is taken to be lifted from each replacement.")
		}
	}
	next := successor.Of(pod, template, gated, longAgo())
	if c.kind == replicaSetKind() {
		next.Name = pod.Name + "-next"
	}
	if next.Spec.NodeName != "" {
		a.obstacle = finding(Pin, "its template names node "+message.Quote(next.Spec.NodeName))
		return a
	}
	ownClaims := o.renewClaims(next, pod)
	a.Pod, a.gated = next, gated
	o.describe(a)
	if a.obstacle = o.unreadClaims(next); c.kind == replicaSetKind() && !ownClaims && a.obstacle == nil {
		o.siblings[c] = a
	}
	a.alike = a.alike && !ownClaims
	return a
}

// unreplaced returns a finding if nothing would create a replacement for the pod.
func (o *outage) unreplaced(pod *v1.Pod) *Finding {
	switch c := o.controllerOf[pod]; {
	case c.kind.Empty() && o.drains(pod):
		return nil // Assume that whoever created a drained bare pod creates it again.
	case c.kind.Empty():
		return finding(NoController, "it is a bare pod, with no controller to make another")
	case c.deleted:
		return finding(NoController, "its "+c.kind.Kind+" is being deleted")
	case o.zoneOf(pod) == o.zone && o.toleratesLoss(pod):
		return finding(Toleration, "its pods tolerate the unreachable and out-of-service taints for ever, so they are never evicted from the lost nodes")
	default:
		return c.givesUp(pod)
	}
}

// templateOf returns the replacement's template. If that is unknown, it uses the pod, without what the scheduler and the gate wrote.
func (o *outage) templateOf(pod *v1.Pod) *v1.PodTemplateSpec {
	c := o.controllerOf[pod]
	switch {
	case c.template != nil && !c.keepsOldRevision(pod):
		return c.template
	case c.template != nil, c.kind.Empty():
	case c.resource == "":
		o.caveats.Insert(fmt.Sprintf("Each %s is taken to replace a lost pod with one like it.", message.Quote(c.kind.String())))
	default:
		o.noteMissing(c.resource, "a replacement is taken to be like the lost pod")
	}
	template := &v1.PodTemplateSpec{Spec: pod.Spec, ObjectMeta: metav1.ObjectMeta{Annotations: maps.Clone(pod.Annotations)}}
	template.Spec.NodeName = ""
	maps.DeleteFunc(template.Annotations, func(key, _ string) bool {
		return !strings.HasPrefix(key, settings.Prefix) || !settings.Changed(nil, map[string]string{key: ""})
	})
	if _, resolved := pod.Annotations[settings.Home]; resolved && pod.Spec.Affinity != nil {
		o.caveats.Insert("Where the gate has resolved a pod whose template is unknown, all of its node affinity is taken to be the gate's.")
		template.Spec.Affinity = &v1.Affinity{PodAffinity: pod.Spec.Affinity.PodAffinity, PodAntiAffinity: pod.Spec.Affinity.PodAntiAffinity}
	}
	return template
}

// competes reports whether a waiting pod would take room as soon as there is some. A pod that waits for a gate or its gang would not.
func (w *world) competes(pod *v1.Pod) bool {
	return w.controllerOf[pod] != nil && w.knowsScheduler(pod) && len(pod.Spec.SchedulingGates) == 0 && w.gangOf(pod).trivial()
}

func (o *outage) stillWaiting(pod *v1.Pod) *pendingPod {
	a := &pendingPod{controller: o.controllerOf[pod], waits: pod}
	a.Pod = new(*pod)
	a.Pod.CreationTimestamp, a.Pod.Status.NominatedNodeName = metav1.NewTime(longAgo()), ""
	o.describe(a)
	a.alike = a.alike && len(pod.Spec.ResourceClaims) == 0 && !slices.ContainsFunc(pod.Spec.Volumes, isEphemeral)
	return a
}

// describe fills in a's profile and gang, and what else its placement depends on.
func (o *outage) describe(a *pendingPod) {
	pod, name := a.Pod, schedulerOf(a.Pod)
	if a.Profile = name; !o.knowsScheduler(pod) {
		a.Profile = v1.DefaultSchedulerName
		o.cannotJudge("Scheduler " + message.Quote(name) + " is taken to work like kube-scheduler's default profile.")
	} else if o.setup.Guessed && o.setup.Serves(name) {
		o.caveats.Insert("The config of " + name + " was not found, so its defaults are used. Pass --config if they differ.")
	}
	a.gang, a.Opaque, a.NodeLabels = o.gangOf(pod), o.spreadsHard(a.Profile), slices.Clone(o.labels)
	if o.strands(pod) {
		a.Hopeless, a.stranded = true, finding(Volume, o.strandedReason()+" (claim "+message.QuoteAll(storage.ClaimNames(pod))+")")
	}
	if a.gated || o.setup.Serves(name) {
		o.readSettings(a)
	}
	a.alike = a.controller.kind == replicaSetKind() && !a.HasShare
}

// readSettings fills in what follows from the pod's settings. Invalid settings are skipped here: the plugins report them.
func (o *outage) readSettings(a *pendingPod) {
	profile, namespace := o.setup.ProfileFor(schedulerOf(a.Pod)), o.namespaces[a.Pod.Namespace]
	if profile.Selection != nil {
		if rule, err := profile.Selection.Rule(a.Pod, namespace); err == nil {
			for _, requirement := range rule.FromSetting {
				a.NodeLabels = append(a.NodeLabels, requirement.Key())
			}
		}
	}
	if profile.Zones == nil {
		return
	}
	rules, err := profile.Zones.Rules(a.Pod, namespace)
	if err != nil {
		return
	}
	a.NodeLabels = append(a.NodeLabels, profile.Zones.Labels...)
	a.packs = len(rules.Packing.Keys) > 0 && o.plansGangs(a.Pod)
	if a.HasShare = rules.Sharing != nil; a.HasShare {
		a.NodeLabels = append(a.NodeLabels, rules.Sharing.SplitBy)
	}
	if rules.Group != nil {
		if a.GroupKey = rules.Group.Key; a.replaces != nil {
			o.noteGroup(*rules.Group, profile.Zones, a.replaces)
		}
	}
	a.countsWaiting = rules.Group != nil || a.HasShare && (rules.FallbackAfter == zones.Never || a.controller.statefulSet != nil)
	// A pod with a share has no hold-out here, because the other zones take over a lost zone's share at once.
	if !rules.OnOutage && !a.HasShare && rules.FallbackAfter != zones.Never {
		groupZone := ""
		if a.replaces != nil {
			groupZone = o.zoneOf(a.replaces)
		}
		if home, _ := rules.Belongs(groupZone, o.now); home == o.zone {
			a.holdOut = rules.FallbackAfter
		}
	}
}
