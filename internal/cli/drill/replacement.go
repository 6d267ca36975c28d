package drill

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/successor"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// pendingPod is a pod that a trial has to place: a replacement, or a pod that was waiting before the outage.
type pendingPod struct {
	simulate.Request
	controller *controller
	// Exactly one is set: replaces is the lost pod, and waits is the pod that was already waiting.
	replaces, waits *v1.Pod
	// leader is set for all of a group with exclusive-topology. It is the pod from before the outage.
	leader *v1.Pod
	// obstacle is set if the pod is never created, never reaches a scheduler, or cannot be simulated. Request may then be empty.
	obstacle findings
	// stranded is set if the pod's volumes can be used only in the lost zone.
	stranded        findings
	gated, hasShare bool
	// countsWaiting is set if the pod affects others before it has a node: it may wait for its share, or its volume may keep its group in a zone.
	countsWaiting bool
	// gang may be nil. planned is set if this scheduler plans it, packs if the pod has a pack-by, and completes if the gang runs below its minimum.
	gang                      *gang
	planned, packs, completes bool
	// holdOut is how long the pod waits for the lost zone before it falls back.
	holdOut time.Duration
	// ownClaims is set if the pod has devices or ephemeral volumes, and so differs from its controller's other pods.
	ownClaims bool
}

// longAgo is the creation time of every pendingPod. The forecast is of the final state, when every timed hold-out has ended.
var longAgo = time.Unix(0, 0)

// isLike reports whether two pods of a ReplicaSet are interchangeable, so that one refusal holds for both.
func (p *pendingPod) isLike(other *pendingPod) bool {
	return p.controller == other.controller && cluster.OfReplicaSet(p.Pod) && (p.replaces == nil) == (other.replaces == nil) &&
		!p.hasShare && !other.hasShare && !p.ownClaims && !other.ownClaims
}

// confined reports whether only a plan can place the pod, for its pack-by, or its gang's topology key or minResources.
func (p *pendingPod) confined() bool {
	return p.planned && p.gang.unusable == nil && (p.packs || p.gang.confines())
}

// replacementOf returns the pod that the controller would create in place of a lost pod.
func (o *outage) replacementOf(pod *v1.Pod) *pendingPod {
	if o.replacements[pod] == nil {
		o.replacements[pod] = o.replace(pod)
	}
	return o.replacements[pod]
}

func (o *outage) replace(pod *v1.Pod) *pendingPod {
	c := o.controllerOf[pod]
	p := &pendingPod{controller: c, replaces: pod}
	if p.obstacle = o.unreplaced(pod); p.obstacle != nil {
		return p
	}
	if sibling := o.siblings[c]; sibling != nil {
		*p = *sibling
		p.replaces, p.Pod = pod, new(*sibling.Pod)
		p.Pod.Name, p.Pod.UID = pod.Name+"-next", uuid.NewUUID()
		return p
	}
	template := o.templateOf(pod)
	for _, other := range template.Spec.SchedulingGates {
		if other.Name != settings.ResolveGate {
			o.notes.Insert("The scheduling gate " + message.Quote(other.Name) + " is taken to be lifted from each replacement.")
		}
	}
	p.gated = o.State.SurelyGates(pod, template)
	next := successor.Of(pod, template, p.gated, longAgo)
	p.gated = o.admit(next, o.State.Namespace(pod.Namespace)) || p.gated
	if cluster.OfReplicaSet(pod) {
		next.Name = pod.Name + "-next"
	}
	if next.Spec.NodeName != "" {
		p.obstacle = found(Pin, "its template names node "+message.Quote(next.Spec.NodeName))
		return p
	}
	o.renewClaims(next, pod)
	p.Pod = next
	o.follow(p)
	o.describe(p)
	if p.obstacle = o.unreadClaims(next); cluster.OfReplicaSet(pod) && !p.ownClaims && p.obstacle == nil {
		o.siblings[c] = p
	}
	return p
}

// admit gives a new pod the scheduler that the chart's admission policy would, and reports whether it is gated. It leaves the pod without gates.
func (w *world) admit(pod *v1.Pod, namespace *v1.Namespace) (gated bool) {
	if w.setup.Admit(pod, namespace) {
		w.notes.Insert("The admission policy that a Namespace's labels ask for is taken to be installed.")
	}
	gated, pod.Spec.SchedulingGates = cluster.Gated(pod), nil
	return gated
}

// unreplaced returns a finding if nothing would create a replacement for the pod.
func (o *outage) unreplaced(pod *v1.Pod) findings {
	switch c := o.controllerOf[pod]; {
	case c.GroupKind.Empty() && o.drains(pod):
		return nil // Assume that whoever created a drained bare pod creates it again.
	case c.GroupKind.Empty():
		return found(NoController, "it is a bare pod, with no controller to make another")
	case c.Deleted:
		return found(NoController, "its "+c.Kind+" is being deleted")
	case o.zoneOf(pod) == o.zone && o.toleratesLoss(pod):
		return found(Toleration, "its pods tolerate the unreachable and out-of-service taints for ever, so they are never evicted from the lost nodes")
	case c.Resource == "" && pod.Spec.RestartPolicy == v1.RestartPolicyNever && !o.drains(pod):
		return found(Unknown, "it runs once, and only its "+message.Quote(c.GroupKind.String())+" knows whether to make another; it is counted as not replaced")
	}
	alone := map[unit]findings{} // A pod that is preempted may restart its unit too.
	o.noteRestart(alone, pod, []*v1.Pod{pod})
	if _, restarts := o.restarts[o.unitOf(pod)]; restarts || len(alone) > 0 {
		return nil // A new Job takes the place of one that gives up.
	}
	return o.controllerOf[pod].givesUp(pod)
}

// templateOf returns the replacement's template. If that is unknown, it uses the pod, without what the scheduler and the gate wrote.
func (o *outage) templateOf(pod *v1.Pod) *v1.PodTemplateSpec {
	c := o.controllerOf[pod]
	switch {
	case c.Template != nil && !c.keepsOldRevision(pod):
		return c.Template
	case c.Template != nil, c.GroupKind.Empty():
	case c.Resource == "":
		o.notes.Insert(fmt.Sprintf("Each %s is taken to replace a lost pod with one like it.", message.Quote(c.GroupKind.String())))
	default:
		o.noteMissing(c.Resource, "a replacement is taken to be like the lost pod")
	}
	template := &v1.PodTemplateSpec{Spec: pod.Spec, ObjectMeta: metav1.ObjectMeta{Annotations: maps.Clone(pod.Annotations)}}
	template.Spec.NodeName = ""
	maps.DeleteFunc(template.Annotations, func(key, _ string) bool {
		return !strings.HasPrefix(key, settings.Prefix) || !settings.Changed(nil, map[string]string{key: ""})
	})
	if _, resolved := pod.Annotations[settings.Home]; resolved && pod.Spec.Affinity != nil {
		o.notes.Insert("Where the gate has resolved a pod whose template is unknown, all of its node affinity is taken to be the gate's.")
		template.Spec.Affinity = &v1.Affinity{PodAffinity: pod.Spec.Affinity.PodAffinity, PodAntiAffinity: pod.Spec.Affinity.PodAntiAffinity}
	}
	return template
}

func (o *outage) stillWaiting(pod *v1.Pod) *pendingPod {
	p := &pendingPod{controller: o.controllerOf[pod], waits: pod}
	p.Pod = new(*pod)
	p.Pod.CreationTimestamp, p.Pod.Status.NominatedNodeName = metav1.NewTime(longAgo), ""
	o.describe(p)
	return p
}

// describe fills in p's profile and gang, and what else its placement depends on.
func (o *outage) describe(p *pendingPod) {
	pod, name := p.Pod, schedulerOf(p.Pod)
	if p.Profile = name; !o.knowsScheduler(pod) {
		p.Profile = v1.DefaultSchedulerName
		o.cannotJudge("Scheduler " + message.Quote(name) + " is taken to work like kube-scheduler's default profile.")
	} else if o.setup.Guessed && o.setup.Serves(name) {
		o.notes.Insert("The config of " + name + " was not found, so its defaults are used. Pass --config if they differ.")
	}
	p.gang = o.gangOf(pod)
	p.planned = p.gang != nil && o.setup.PlansGangs(name)
	p.ownClaims = len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Volumes, isEphemeral)
	if o.strands(pod) {
		p.stranded = found(Volume, o.strandedReason()+" (claim "+message.QuoteAll(storage.ClaimNames(pod))+")")
	}
	if p.gated || o.setup.Serves(name) {
		o.readSettings(p)
	}
}

// readSettings fills in what follows from the pod's settings. Invalid settings are skipped here: the plugins report them.
func (o *outage) readSettings(p *pendingPod) {
	profile, namespace := o.setup.ProfileFor(schedulerOf(p.Pod)), o.State.Namespace(p.Pod.Namespace)
	if profile.Zones == nil {
		return
	}
	rules, err := profile.Zones.Rules(p.Pod, namespace)
	if err != nil {
		return
	}
	p.packs, p.hasShare = len(rules.Packing.Keys) > 0 && p.planned, rules.Sharing != nil
	var groupZone string
	if rules.Group != nil && p.replaces != nil {
		groupZone = o.guessRecord(*rules.Group, profile.Zones, p.replaces)
	}
	p.countsWaiting = rules.Group != nil || p.hasShare && (rules.FallbackAfter == zones.Never || p.controller.statefulSet != nil)
	// A spread gives no home here, because the other zones take over a lost zone's share at once.
	atCreation := zones.Situation{Now: longAgo, Group: zones.GroupPlace{Zone: groupZone}, States: zones.NewStates(o.labels, nil, []string{o.zone}, nil)}
	if plan, err := rules.Plan(atCreation); err == nil && plan.Home == o.zone && !plan.HoldOutEnds.IsZero() {
		p.holdOut = rules.FallbackAfter
	}
}

// guessRecord makes up a record that puts the group in member's zone, in case the real one was not read. It returns that zone.
func (o *outage) guessRecord(group zones.Group, policy *zones.Policy, member *v1.Pod) (zone string) {
	if node := o.State.Node(member.Spec.NodeName); node != nil && policy.Labels.Of(node) != "" {
		record := &groups.Record{Group: group, ZoneLabels: policy.Labels, Zone: policy.Labels.Of(node), TTL: policy.GroupTTL, UID: uuid.NewUUID(), ResourceVersion: "1"}
		lease := record.Lease(o.RecordNamespace)
		o.madeUp[keyOf(lease)] = lease
	}
	return o.zoneOf(member)
}

func isEphemeral(volume v1.Volume) bool { return volume.Ephemeral != nil }

// strands reports whether a pod's volumes can be used only in the lost zone.
func (o *outage) strands(pod *v1.Pod) bool {
	pod = reader.WithLastingVolumes(pod)
	return o.State.Confines(pod, o.labels, o.zone) && !slices.ContainsFunc(o.zoneless, o.State.Storage.Of(pod).Reach)
}

// strandedReason names no claim, so that the report of a drain can list many pods under one reason.
func (o *outage) strandedReason() string {
	return "its volume can be reached only from zone " + message.Quote(o.zone)
}

// renewClaims gives the replacement next its own device claims and ephemeral volume claims, modelled on old's.
func (o *outage) renewClaims(next, old *v1.Pod) {
	owned := func(name string) metav1.ObjectMeta {
		owner := metav1.NewControllerRef(next, v1.SchemeGroupVersion.WithKind("Pod"))
		return metav1.ObjectMeta{Namespace: next.Namespace, Name: name, UID: uuid.NewUUID(), ResourceVersion: "1", OwnerReferences: []metav1.OwnerReference{*owner}}
	}
	for _, status := range old.Status.ResourceClaimStatuses {
		if was := o.claims[cache.NewObjectName(old.Namespace, ptr.Deref(status.ResourceClaimName, ""))]; was != nil {
			claim := &resourcev1.ResourceClaim{ObjectMeta: owned(was.Name + "-next"), Spec: was.Spec}
			o.madeUp[keyOf(claim)], status.ResourceClaimName = claim, &claim.Name
		}
		next.Status.ResourceClaimStatuses = append(next.Status.ResourceClaimStatuses, status)
	}
	next.Spec.Volumes = slices.DeleteFunc(next.Spec.Volumes, func(volume v1.Volume) bool {
		if !isEphemeral(volume) {
			return false
		}
		was, err := o.State.Storage.Claims.PersistentVolumeClaims(old.Namespace).Get(ephemeral.VolumeClaimName(old, &volume))
		if err != nil || !o.gone.Has(old.UID) || !o.State.Storage.FollowsPod(was) {
			o.notes.Insert("Some ephemeral volumes are taken to be made wherever their pod lands.")
			return true
		}
		claim := &v1.PersistentVolumeClaim{ObjectMeta: owned(ephemeral.VolumeClaimName(next, &volume)), Spec: was.Spec, Status: v1.PersistentVolumeClaimStatus{Phase: v1.ClaimPending}}
		claim.Spec.VolumeName, o.madeUp[keyOf(claim)] = "", claim
		return false
	})
}

// released returns a device claim without the reservations of pods that are gone. If none is left, its devices are freed too.
func (o *outage) released(claim *resourcev1.ResourceClaim) *resourcev1.ResourceClaim {
	isGone := func(user resourcev1.ResourceClaimConsumerReference) bool { return o.gone.Has(user.UID) }
	if !slices.ContainsFunc(claim.Status.ReservedFor, isGone) {
		return claim
	}
	claim = claim.DeepCopy()
	if claim.Status.ReservedFor = slices.DeleteFunc(claim.Status.ReservedFor, isGone); len(claim.Status.ReservedFor) == 0 {
		claim.Status = resourcev1.ResourceClaimStatus{}
	}
	return claim
}

// unreadClaims returns a finding if the pod's claims need a kind that was not read. The plugins would treat those objects as missing.
func (o *outage) unreadClaims(pod *v1.Pod) findings {
	var needed []string
	for _, name := range storage.ClaimNames(pod) {
		switch claim, err := o.State.Storage.Claims.PersistentVolumeClaims(pod.Namespace).Get(name); {
		case err != nil:
			needed = append(needed, reader.VolumeClaims.Resource())
		case claim.Spec.VolumeName == "":
			needed = append(needed, reader.StorageClasses.Resource())
		case reader.Volumes.Stored(o.Cluster, "", claim.Spec.VolumeName) == nil: // A rollout makes some, whatever was read.
			needed = append(needed, reader.Volumes.Resource())
		}
		if o.Gap(reader.CSINodes.Resource()) != nil {
			o.noteMissing(reader.CSINodes.Resource(), "a node's limit of volumes is not checked")
		}
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		needed = append(needed, reader.ResourceClaims.Resource(), reader.ResourceSlices.Resource(), reader.DeviceClasses.Resource())
	}
	for _, resource := range needed {
		if gap := o.Gap(resource); gap != nil {
			o.noteMissing(resource, "a pod that needs them is counted as not replaced")
			return found(Unknown, "it is unknown where its volumes or devices let it go, since "+gap.Reason+"; it is counted as not replaced")
		}
	}
	return nil
}
