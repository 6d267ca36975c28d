package drill

import (
	"slices"
	"time"
	"weak"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// outage is the cluster once a zone is lost and its pods are gone, before any replacement is placed.
type outage struct {
	*world
	zone string
	// nodesAfter are all nodes, as the outage leaves them. otherNodes are the nodes outside the zone.
	nodesAfter, otherNodes []*v1.Node
	// remaining are the bound pods that keep their nodes, and gone are the bound pods that do not.
	remaining []*v1.Pod
	gone      sets.Set[types.UID]
	// lost are the workloads' pods that stop running. A pod that tolerates the outage's taints is both lost and remaining.
	lost []*v1.Pod
	// pendingPods need a node when a trial starts: the lost pods' replacements, and the pods that were already waiting.
	pendingPods []*pendingPod
	// replacements is keyed by the replaced pod. A preempted pod's replacement is made when it is first needed.
	replacements map[*v1.Pod]*pendingPod
	// siblings has one replacement for each ReplicaSet. Further replacements are cheap copies of it.
	siblings map[*controller]*pendingPod
	// strandedCache has the answers of strands, by storage.Volumes.Key.
	strandedCache map[string]bool
	// refusalCache has the answers of explain, as many pods share one search.Refusal. The keys are weak because a Refusal is large.
	refusalCache map[weak.Pointer[search.Refusal]]*refusal

	// These are made up for the simulation: the replacements' claims, and the records of their groups.
	volumeClaims map[cache.ObjectName]*v1.PersistentVolumeClaim
	deviceClaims []*resourcev1.ResourceClaim
	records      map[string]*groups.Record
}

func newOutage(w *world, zone string) *outage {
	o := &outage{
		world: w, zone: zone, gone: sets.New[types.UID](), replacements: map[*v1.Pod]*pendingPod{}, siblings: map[*controller]*pendingPod{},
		volumeClaims: map[cache.ObjectName]*v1.PersistentVolumeClaim{}, records: map[string]*groups.Record{},
		strandedCache: map[string]bool{}, refusalCache: map[weak.Pointer[search.Refusal]]*refusal{},
	}
	for _, node := range w.nodes {
		switch {
		case w.labels.Of(node) != zone:
			o.otherNodes = append(o.otherNodes, node)
		case w.draining != "":
			node = cordoned(node)
		default:
			node = unreachable(node, w.now)
		}
		o.nodesAfter = append(o.nodesAfter, node)
	}
	inZone := map[*controller]int{}
	for _, pod := range w.bound {
		if c := w.controllerOf[pod]; c != nil && w.zoneOf(pod) == zone && w.runs(pod) && !w.drains(pod) {
			inZone[c]++
		}
	}
	for _, pod := range w.bound {
		c := w.controllerOf[pod]
		var failure *Finding
		if c != nil {
			failure = c.failsAfter(inZone[c])
		}
		stops := w.zoneOf(pod) == zone || w.drains(pod) || failure != nil
		if !stops || failure == nil && w.toleratesLoss(pod) {
			o.remaining = append(o.remaining, pod)
		} else {
			o.gone.Insert(pod.UID)
		}
		switch {
		case c == nil || !w.runs(pod):
		case stops && failure != nil:
			o.lost, o.replacements[pod] = append(o.lost, pod), &pendingPod{controller: c, replaces: pod, obstacle: failure}
		case stops:
			o.lost, o.pendingPods = append(o.lost, pod), append(o.pendingPods, o.replacementOf(pod))
		case len(pod.Spec.ResourceClaims) > 0:
			o.replacementOf(pod) // The pod may be preempted, and its replacement's claims must exist before the simulator starts.
		}
	}
	for _, pod := range w.waiting {
		if w.competes(pod) {
			o.pendingPods = append(o.pendingPods, o.stillWaiting(pod))
		}
	}
	o.putStartedGangsFirst()
	return o
}

func lossTaints() []v1.Taint {
	return []v1.Taint{
		{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule},
		{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute},
		{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute},
	}
}

// unreachable returns a copy of node as the node controller marks it in an outage, with an operator's out-of-service taint too.
func unreachable(node *v1.Node, now time.Time) *v1.Node {
	lost := *node
	lost.Spec.Taints = slices.Concat(node.Spec.Taints, lossTaints())
	lost.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeReady, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown", LastTransitionTime: metav1.NewTime(now.Add(-time.Hour))},
	}
	return &lost
}

// toleratesLoss reports whether a pod's tolerations keep it on a lost node for ever. A drain ignores tolerations.
func (w *world) toleratesLoss(pod *v1.Pod) bool {
	if w.drains(pod) {
		return false
	}
	evicting := slices.DeleteFunc(lossTaints(), func(taint v1.Taint) bool { return taint.Effect != v1.TaintEffectNoExecute })
	all, used := v1helper.GetMatchingTolerations(klog.Logger{}, evicting, pod.Spec.Tolerations)
	return all && !slices.ContainsFunc(used, func(t v1.Toleration) bool { return t.TolerationSeconds != nil })
}

// noteGroup makes up a record that puts the group in member's zone. It is used only if the real record was not read.
func (o *outage) noteGroup(group zones.Group, policy *zones.Policy, member *v1.Pod) {
	if node := o.nodeNamed[member.Spec.NodeName]; node != nil && policy.Labels.Of(node) != "" {
		record := &groups.Record{Group: group, ZoneLabels: policy.Labels, Zone: policy.Labels.Of(node), TTL: policy.GroupTTL, UID: uuid.NewUUID(), ResourceVersion: "1"}
		o.records[record.ID().LeaseName()] = record
	}
}

// objects returns what the plugins read. Each trial adds the bound pods itself, which saves two copies of every pod.
func (o *outage) objects() (objects []runtime.Object) {
	for _, object := range o.snapshot.Objects() {
		switch typed := object.(type) {
		case *v1.Pod, *v1.Node, *v1.Namespace, *batchv1.Job:
			continue
		case *appsv1.ReplicaSet:
			set := *typed
			set.Spec.Template, object = v1.PodTemplateSpec{}, &set
		case *resourcev1.ResourceClaim:
			object = o.released(typed)
		case *v1.PersistentVolumeClaim:
			if o.volumeClaims[cache.MetaObjectToName(typed)] != nil {
				continue
			}
		}
		objects = append(objects, object)
	}
	for _, node := range o.nodesAfter {
		if len(o.nodes) > simulate.SampledAbove { // Images only affect a score, and would be counted again for each pod.
			node = new(*node)
			node.Status.Images = nil
		}
		objects = append(objects, node)
	}
	for _, namespace := range o.namespaces {
		objects = append(objects, namespace)
	}
	for _, claim := range o.volumeClaims {
		objects = append(objects, claim)
	}
	for _, claim := range o.deviceClaims {
		objects = append(objects, claim)
	}
	leases := byName(cluster.Leases.In(o.snapshot.Copy))
	for name, record := range o.records {
		if leases[cache.NewObjectName(o.recordNamespace, name)] == nil {
			objects = append(objects, record.Lease(o.recordNamespace))
		}
	}
	for _, pod := range o.remaining {
		// The workload cache looks up a StatefulSet's lower ordinals by name. A stand-in on a node that does not exist takes no room.
		if c := o.controllerOf[pod]; c != nil && c.statefulSet != nil {
			objects = append(objects, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, Spec: v1.PodSpec{NodeName: "-"}})
		}
	}
	for _, a := range o.pendingPods {
		if a.obstacle == nil && a.countsWaiting {
			objects = append(objects, a.Pod)
		}
	}
	return objects
}
