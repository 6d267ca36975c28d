package drill

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	schedulingdefaults "k8s.io/kubernetes/pkg/apis/scheduling/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// noZone stands for the lost zone in a rollout. No label can have this value.
	noZone = "\x00"
	// maxApplied is the most pods that Kubernetes supports in one cluster.
	maxApplied = 150_000
)

// apply returns the world with the request's manifests laid over it, and rolled out.
func (w *world) apply(ctx context.Context) (*world, error) {
	c := w.Copy(ctx)
	objects, otherKinds := w.Apply.LayOver(c)
	if len(otherKinds) > 0 {
		w.cannotJudge("Only Deployments and StatefulSets are rolled out. Any pods that these kinds would make or change are not judged: " + message.QuoteAll(otherKinds) + ".")
	}
	var specs []*spec
	pods := 0
	for _, object := range objects {
		s := copyOf(object)
		if was := w.specOf(s.Ref); was != nil {
			s.inherit(was)
		}
		if err := s.validate(); err != nil {
			return nil, fmt.Errorf("--apply: %.600s: %w", s.Ref, err)
		} else if pods += s.size(); pods > maxApplied {
			return nil, fmt.Errorf("--apply: with %.600s, the manifests pass the limit of %d pods", s.Ref, maxApplied)
		}
		specs = append(specs, s)
	}
	return w.rollOut(ctx, c, specs)
}

// rollout changes a copy of the world's cluster.
type rollout struct {
	*world
	next *reader.Cluster
	// created are the new pods.
	created    map[types.UID]newPod
	priorities []*schedulingv1.PriorityClass
	classes    []*storagev1.StorageClass
	// schedulers has the names of those that have bound a pod or lifted its gate, and applied the specs that are rolled out.
	schedulers sets.Set[string]
	applied    []*spec
}

type newPod struct {
	// volumes has those too that are hidden from the plugins, since they do not exist yet.
	volumes []v1.Volume
	gated   bool
	// mayHaveClaims is set if its workload is not new, and the cluster's claims were not read.
	mayHaveClaims bool
	// obstacle is set if no scheduler would take it.
	obstacle findings
}

// rollOut gives workloads new specs in c, which is a copy of the world's cluster, and places their new pods. It returns the world at the end.
func (w *world) rollOut(ctx context.Context, c *reader.Cluster, specs []*spec) (*world, error) {
	r := &rollout{world: w, next: c, created: map[types.UID]newPod{}, classes: reader.StorageClasses.In(c), schedulers: sets.New[string](), applied: specs,
		priorities: append(reader.PriorityClasses.In(c), schedulingdefaults.SystemPriorityClasses()...)}
	for _, pod := range w.bound {
		if r.schedulers.Insert(schedulerOf(pod)); metav1.HasAnnotation(pod.ObjectMeta, settings.Home) {
			r.schedulers.Insert(w.setup.ProfileFor(schedulerOf(pod)).Name)
		}
	}
	for _, s := range specs {
		if len(s.template.Spec.ResourceClaims) > 0 {
			w.cannotJudge("A workload with device claims is not rolled out: " + message.Quote(s.String()) + ".")
			continue
		}
		switch object := s.object.(type) {
		case *appsv1.Deployment:
			r.deployment(s, object)
		case *appsv1.StatefulSet:
			r.statefulSet(s, object)
		}
	}
	during, err := w.reread(c)
	if err != nil || len(r.created) == 0 {
		return during, err
	}
	o := newOutage(during, noZone)
	o.pending = nil
	for _, pod := range during.waiting {
		if made, isNew := r.created[pod.UID]; isNew {
			p := &pendingPod{controller: during.controllerOf[pod], waits: pod, gated: made.gated, obstacle: made.obstacle}
			p.Pod = pod
			o.describe(p)
			o.pending = append(o.pending, p)
		}
	}
	for i, each := range during.workloads {
		each.rank = i
	}
	var unplaced []Remark
	if err := o.simulate(ctx, func(ctx context.Context) error {
		return o.inTrial(ctx, func(t *trial) {
			t.run(ctx)
			r.store(t)
			unplaced = r.leftWaiting(t)
		})
	}); err != nil {
		return nil, fmt.Errorf("cannot simulate the rollout: %w", err)
	}
	maps.Copy(during.notes, w.notes)
	after, err := during.reread(c)
	if err == nil {
		after.unplaced = unplaced
	}
	return after, err
}

// reread reads a changed cluster into a new world, which keeps w's notes.
func (w *world) reread(c *reader.Cluster) (*world, error) {
	next := &world{Cluster: c, Request: w.Request, setup: w.setup, now: w.now, labels: w.labels, schedulerRuns: w.schedulerRuns, rolledOut: true}
	err := next.read()
	if err == nil {
		maps.Copy(next.notes, w.notes)
	}
	return next, err
}

func (r *rollout) deployment(s *spec, deployment *appsv1.Deployment) {
	reader.Deployments.Put(r.next, deployment)
	pods, set := r.workload(s.Ref).pods(), &appsv1.ReplicaSet{}
	c := r.newestController(s.Ref)
	keeps := c != nil && c.Template != nil && (deployment.Spec.Paused || placesAlike(c.Template, s.template))
	if keeps {
		set = c.Object.(*appsv1.ReplicaSet).DeepCopy()
	} else {
		hash := "next"
		for reader.ReplicaSets.Stored(r.next, s.Namespace, s.Name+"-"+hash) != nil {
			hash += "2"
		}
		set.ObjectMeta = metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name + "-" + hash, UID: uuid.NewUUID(), OwnerReferences: controlledBy(deployment, "Deployment")}
		set.Spec.Template, set.Spec.Selector = *s.template.DeepCopy(), metav1.AddLabelToSelector(cmp.Or(s.selector.DeepCopy(), &metav1.LabelSelector{}), appsv1.DefaultDeploymentUniqueLabelKey, hash)
		metav1.SetMetaDataLabel(&set.Spec.Template.ObjectMeta, appsv1.DefaultDeploymentUniqueLabelKey, hash)
	}
	set.Spec.Replicas = new(int32(s.size()))
	reader.ReplicaSets.Put(r.next, set)
	// As a ReplicaSet does, keep the ready pods, then those that cost the most, then the oldest.
	unready := map[bool]int{false: 1}
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(unready[r.isReady(a)], unready[r.isReady(b)]), cmp.Compare(shares.CostOf(b).Value, shares.CostOf(a).Value), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	for i, pod := range pods {
		if !keeps || i >= s.size() {
			reader.Pods.Remove(r.next, pod)
		}
	}
	if !keeps {
		pods = nil
	}
	for i := len(pods); i < s.size(); i++ {
		r.create(s.Ref, &set.Spec.Template, metav1.ObjectMeta{Name: fmt.Sprint(set.Name, "-new-", i), OwnerReferences: controlledBy(set, "ReplicaSet")})
	}
}

func (r *rollout) statefulSet(s *spec, set *appsv1.StatefulSet) {
	was, first := reader.StatefulSets.Stored(r.Cluster, s.Namespace, s.Name), firstOrdinal(set)
	changed := was == nil || !placesAlike(&was.Spec.Template, s.template)
	if set = set.DeepCopy(); was != nil {
		set.Status = was.Status
	}
	if changed {
		set.Status.UpdateRevision, set.Status.CurrentReplicas = set.Status.UpdateRevision+"next", 0
	}
	reader.StatefulSets.Put(r.next, set)
	kept, makes := map[int]bool{}, s.size()
	for _, pod := range r.workload(s.Ref).pods() {
		n := ordinalOf(pod) - first
		updated := changed && set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType && n >= int(partitionOf(set))
		if kept[n] = n >= 0 && n < s.size() && !updated; !kept[n] {
			reader.Pods.Remove(r.next, pod)
		} else if !changed && r.controllerOf[pod].ordered() && !r.isReady(pod) {
			makes = min(makes, n) // It waits for this pod.
		}
	}
	for n := range makes {
		if kept[n] {
			continue
		}
		ordinal, template := strconv.Itoa(first+n), s.template.DeepCopy()
		name := s.Name + "-" + ordinal
		for _, claim := range set.Spec.VolumeClaimTemplates {
			r.addClaim(s.Namespace, claim.Name+"-"+name, claim.Spec)
			template.Spec.Volumes = append(slices.DeleteFunc(template.Spec.Volumes, func(v v1.Volume) bool { return v.Name == claim.Name }),
				v1.Volume{Name: claim.Name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + name}}})
		}
		r.create(s.Ref, template, metav1.ObjectMeta{Name: name, OwnerReferences: controlledBy(set, "StatefulSet"), Labels: map[string]string{
			appsv1.PodIndexLabel: ordinal, appsv1.StatefulSetPodNameLabel: name, appsv1.ControllerRevisionHashLabelKey: set.Status.UpdateRevision,
		}})
	}
}

func controlledBy(owner metav1.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}
}

// leftWaiting names the workloads that have more pods without a node than before.
func (r *rollout) leftWaiting(t *trial) (unplaced []Remark) {
	waiting := map[Ref][]findings{}
	for _, a := range t.unschedulable {
		if a.waits != nil {
			waiting[a.controller.partOf.Ref] = append(waiting[a.controller.partOf.Ref], a.refusal)
		}
	}
	for _, p := range t.pending {
		if p.obstacle != nil {
			waiting[p.controller.partOf.Ref] = append(waiting[p.controller.partOf.Ref], p.obstacle)
		}
	}
	for _, pod := range t.bound {
		if f := t.fates[pod]; f.refusal != nil {
			ref := t.controllerOf[pod].partOf.Ref
			waiting[ref] = append(waiting[ref], found(Preempted, "a new pod preempts it, and "+f.refusal[0].Detail))
		}
	}
	for _, ref := range slices.SortedFunc(maps.Keys(waiting), Ref.Compare) {
		before := slices.DeleteFunc(r.workload(ref).pods(), func(pod *v1.Pod) bool {
			return pod.Spec.NodeName != "" || reader.Pods.Stored(r.next, pod.Namespace, pod.Name) == pod
		})
		if len(waiting[ref]) > len(before) {
			unplaced = append(unplaced, Remark{ref, output.Count(len(waiting[ref]), "pod") + ": " + waiting[ref][0][0].Detail})
		}
	}
	return unplaced
}
