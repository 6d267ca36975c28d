package drill

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/successor"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// create adds a waiting pod, as its controller and admission would make it.
func (r *rollout) create(ref Ref, template *v1.PodTemplateSpec, meta metav1.ObjectMeta) {
	pod := &v1.Pod{ObjectMeta: meta, Spec: *template.Spec.DeepCopy()}
	pod.Namespace, pod.UID, pod.CreationTimestamp = ref.Namespace, uuid.NewUUID(), metav1.NewTime(longAgo)
	pod.Labels, pod.Annotations = labels.Merge(template.Labels, meta.Labels), maps.Clone(template.Annotations)
	if each := r.workload(ref); each != nil {
		if old, was := each.anyPod(), r.controllerOf[each.anyPod()].Template; was != nil {
			admitLike(&pod.Spec, &was.Spec, &successor.Of(old, was, r.State.SurelyGates(old, was), longAgo).Spec)
		}
	}
	for _, class := range r.priorities {
		if class.Name == pod.Spec.PriorityClassName || class.GlobalDefault && pod.Spec.PriorityClassName == "" {
			pod.Spec.Priority, pod.Spec.PreemptionPolicy = &class.Value, class.PreemptionPolicy
		}
	}
	corev1defaults.SetDefaults_Pod(pod)
	successor.MergeLabelKeys(pod)
	gated := r.admit(pod, r.next.State.Namespace(pod.Namespace))
	mayHaveClaims := r.Gap(reader.VolumeClaims.Resource()) != nil && (r.workload(ref) != nil || r.specOf(ref) != nil)
	r.created[pod.UID] = newPod{slices.Clone(pod.Spec.Volumes), gated, mayHaveClaims, r.missingScheduler(pod, gated)}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return isEphemeral(v) || v.PersistentVolumeClaim != nil && !r.pluginsKnow(pod, v.PersistentVolumeClaim.ClaimName)
	})
	if pod.Spec.NodeName != "" {
		r.start(pod)
	}
	reader.Pods.Put(r.next, pod)
}

// missingScheduler returns a finding if a new pod names a scheduler, or has a gate, of which the cluster shows no sign.
func (r *rollout) missingScheduler(pod *v1.Pod, gated bool) findings {
	name := schedulerOf(pod)
	// A scheduler that has yet to bind a pod is known only by a workload that is named after it, as volcano-scheduler is.
	isIt := func(workload string, pod *v1.PodSpec) bool {
		return strings.Contains(workload, name) && strings.Contains(workload, "scheduler") && pod.SchedulerName != name
	}
	installed := func() bool {
		return slices.ContainsFunc(r.workloads, func(each *workload) bool { return isIt(each.Name, &each.anyPod().Spec) }) ||
			slices.ContainsFunc(r.applied, func(s *spec) bool { return isIt(s.Name, &s.template.Spec) })
	}
	if !r.knowsScheduler(pod) && !r.schedulers.Has(name) && !installed() {
		return found(Scheduler, "no scheduler named "+message.Quote(name)+" was seen to run")
	} else if !gated && !r.setup.Serves(name) || r.schedulerRuns {
		return nil
	}
	installs := slices.ContainsFunc(r.applied, func(s *spec) bool { return s.template.Labels[setup.ConfigMapLabel] == config.Name && s.size() > 0 })
	supposed := !r.setup.Guessed && r.setup.InstalledIn == "" // --config asks what would happen with the scheduler.
	leaseHidden := r.Gap(reader.Leases.Resource()) != nil || !r.setup.Scheduler.LeaderElection.LeaderElect ||
		r.setup.Guessed && r.schedulers.Has(r.setup.ProfileFor(name).Name)
	if !installs && !supposed && !leaseHidden {
		return found(Scheduler, "they need "+config.Name+", which has no leader; --config forecasts as if it had")
	}
	r.cannotJudge("Some new pods need " + config.Name + ", which was not seen to run. They are placed as if it did.")
	return nil
}

// admitLike changes a new pod's spec as admission has changed an older pod's, from was to became.
func admitLike(spec, was, became *v1.PodSpec) {
	if was.PriorityClassName == spec.PriorityClassName {
		spec.Priority, spec.PreemptionPolicy = became.Priority, became.PreemptionPolicy
	}
	if was.SchedulerName == spec.SchedulerName {
		spec.SchedulerName = became.SchedulerName
	}
	if equality.Semantic.DeepEqual(was.RuntimeClassName, spec.RuntimeClassName) {
		spec.Overhead = became.Overhead
	}
	if affinity := cluster.NodeAffinity(became); affinity.Size() > 0 && equality.Semantic.DeepEqual(cluster.NodeAffinity(was), cluster.NodeAffinity(spec)) {
		spec.Affinity = cmp.Or(spec.Affinity, &v1.Affinity{})
		spec.Affinity.NodeAffinity = &affinity
	}
	maps.DeleteFunc(became.NodeSelector, func(key, _ string) bool { return labels.Set(was.NodeSelector).Has(key) })
	spec.NodeSelector = labels.Merge(became.NodeSelector, spec.NodeSelector)
	spec.Tolerations = append(spec.Tolerations, slices.DeleteFunc(became.Tolerations, func(t v1.Toleration) bool {
		return slices.ContainsFunc(was.Tolerations, func(own v1.Toleration) bool { return own.MatchToleration(&t) })
	})...)
	spec.InitContainers = containersLike(spec.InitContainers, was.InitContainers, became.InitContainers)
	spec.Containers = containersLike(spec.Containers, was.Containers, became.Containers)
}

// containersLike adds the sidecars, and gives the containers whose resources are unchanged the requests that they got.
func containersLike(containers, was, became []v1.Container) []v1.Container {
	for _, got := range became {
		named := func(c v1.Container) bool { return c.Name == got.Name }
		switch before, at := slices.IndexFunc(was, named), slices.IndexFunc(containers, named); {
		case before < 0 && at < 0:
			containers = append(containers, got)
		case before >= 0 && at >= 0 && equality.Semantic.DeepEqual(was[before].Resources, containers[at].Resources):
			containers[at].Resources = got.Resources
		}
	}
	return containers
}

// addClaim adds a StatefulSet's claim, unless it exists.
func (r *rollout) addClaim(namespace, name string, spec v1.PersistentVolumeClaimSpec) {
	if reader.VolumeClaims.Stored(r.next, namespace, name) == nil && r.Gap(reader.VolumeClaims.Resource()) == nil {
		reader.VolumeClaims.Put(r.next, &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID()}, Spec: spec})
	}
}

// pluginsKnow reports whether the plugins can tell where a claim lets a pod go: it has a volume, or its class waits for a pod's node.
func (r *rollout) pluginsKnow(pod *v1.Pod, name string) bool {
	if r.volumeOf(pod.Namespace, name) != nil {
		return true
	}
	claim := reader.VolumeClaims.Stored(r.next, pod.Namespace, name).DeepCopy()
	for _, class := range r.classes {
		if claim == nil || claim.Spec.VolumeName != "" || ptr.Deref(class.VolumeBindingMode, "") != storagev1.VolumeBindingWaitForFirstConsumer {
			continue
		}
		if given := claim.Spec.StorageClassName; ptr.Deref(given, "") == class.Name || given == nil && storageutil.IsDefaultAnnotation(class.ObjectMeta) {
			claim.Spec.StorageClassName, claim.ResourceVersion = &class.Name, cmp.Or(claim.ResourceVersion, "1")
			reader.VolumeClaims.Put(r.next, claim)
			return true
		}
	}
	r.cannotJudge("Some claims have no volume that was read, nor a class that waits for a node. Their new pods are placed without regard to them.")
	return false
}

// volumeOf returns nil for a claim that is missing or unbound, or whose volume was not read.
func (r *rollout) volumeOf(namespace, name string) *v1.PersistentVolume {
	if claim := reader.VolumeClaims.Stored(r.next, namespace, name); claim != nil {
		return reader.Volumes.Stored(r.next, "", claim.Spec.VolumeName)
	}
	return nil
}

// store writes the end of the trial into the cluster.
func (r *rollout) store(t *trial) {
	for pod, f := range t.fates {
		if f.preemptedBy != nil || f.refusal != nil { // Any other restarts where it is.
			reader.Pods.Remove(r.next, pod)
		}
	}
	for _, node := range t.sim.Nodes() {
		for _, info := range node.GetPods() {
			if t.placedPods[info.GetPod()] != nil {
				pod := new(*info.GetPod())
				r.start(pod)
				reader.Pods.Put(r.next, pod)
			}
		}
	}
}

// start makes a pod that has a node ready, and gives it the volumes that it lacks.
func (r *rollout) start(pod *v1.Pod) {
	if r.knowsReadiness {
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
	}
	if made, isNew := r.created[pod.UID]; isNew {
		pod.Spec.Volumes = made.volumes
	}
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil && r.volumeOf(pod.Namespace, source.ClaimName) == nil {
			r.provision(pod, source.ClaimName)
		}
	}
}

// provision binds a claim to a new volume in the pod's zone. It leaves alone one that may have a volume which was not read.
func (r *rollout) provision(pod *v1.Pod, name string) {
	claim := cmp.Or(reader.VolumeClaims.Stored(r.next, pod.Namespace, name).DeepCopy(), &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name}})
	node := r.next.State.Node(pod.Spec.NodeName)
	if claim.Spec.VolumeName != "" || node == nil || r.created[pod.UID].mayHaveClaims {
		return
	}
	volume := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "new-" + pod.Namespace + "." + name}}
	if zone := r.labels.Of(node); zone != "" && !cluster.AttachesToMany(claim) {
		inZone := v1.NodeSelectorRequirement{Key: r.labels.FirstInUse(node), Operator: v1.NodeSelectorOpIn, Values: []string{zone}}
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{inZone}}}}}
		r.notes.Insert("A new volume is taken to be made in its pod's zone, and to be reached only from there.")
	}
	claim.Spec.VolumeName, claim.Status.Phase = volume.Name, v1.ClaimBound
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnBindCompleted, "yes")
	reader.Volumes.Put(r.next, volume)
	reader.VolumeClaims.Put(r.next, claim)
}
