package drill

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
	"weak"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
)

// outage is the cluster once a zone is lost and its pods are gone, before any replacement is placed.
type outage struct {
	*world
	zone string
	// nodesAfter are all nodes, as the outage leaves them. lostNodes counts those in the zone.
	nodesAfter []*v1.Node
	lostNodes  int
	// remaining are the bound pods that keep their nodes, and gone are the bound pods that do not.
	remaining []*v1.Pod
	gone      sets.Set[types.UID]
	// lost are the workloads' pods that stop running. A pod that tolerates the outage's taints is both lost and remaining.
	lost []*v1.Pod
	// pending need a node when a trial starts: the lost pods' replacements, and the pods that were already waiting.
	pending []*pendingPod
	// replacements is keyed by the replaced pod. A preempted pod's replacement is made when it is first needed.
	replacements map[*v1.Pod]*pendingPod
	// siblings has one replacement for each ReplicaSet. Further replacements are cheap copies of it.
	siblings map[*controller]*pendingPod
	// restarts has the units whose pods all stop, each with why it does not start again, or nil.
	restarts map[unit]findings
	// byChance has the answers of probeDomains. They are costly, so all orders share them.
	byChance map[unit]bool
	// tallies caches what the reported order leaves of the pods of each need.
	tallies map[*need]tally
	// madeUp are the replacements' claims, and the records of their groups, by keyOf.
	madeUp map[string]runtime.Object
	// diagnosed caches the answers of diagnose, as many pods share one search.Refusal. The keys are weak because a Refusal is large.
	diagnosed map[weak.Pointer[search.Refusal]]findings

	simulator *simulate.Simulator
	// results has one entry for each order that was tried. The first is the one that is reported.
	results []*result
	// tried and toTry count placements in all trials, for Request.Progress.
	tried, toTry int
}

func newOutage(w *world, zone string) *outage {
	o := &outage{
		world: w, zone: zone, gone: sets.New[types.UID](), byChance: map[unit]bool{}, replacements: map[*v1.Pod]*pendingPod{}, siblings: map[*controller]*pendingPod{},
		madeUp: map[string]runtime.Object{}, diagnosed: map[weak.Pointer[search.Refusal]]findings{}, restarts: map[unit]findings{}, tallies: map[*need]tally{},
	}
	for _, node := range w.nodes {
		if w.labels.Of(node) == zone {
			node, o.lostNodes = o.takeOut(*node), o.lostNodes+1
		}
		o.nodesAfter = append(o.nodesAfter, node)
	}
	o.stopPods()
	for _, pod := range w.waiting {
		// A pod that waits for a gate or for its gang would not take room as soon as there is some.
		if w.controllerOf[pod] != nil && w.knowsScheduler(pod) && len(pod.Spec.SchedulingGates) == 0 && w.gangOf(pod).trivial() {
			o.pending = append(o.pending, o.stillWaiting(pod))
		}
	}
	o.putStartedGangsFirst()
	return o
}

// evictingTaints are those of the node controller, and of the operator who marks a lost node as shut down.
var evictingTaints = []v1.Taint{
	{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute},
	{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute},
}

// takeOut returns a node of the zone as it would be: cordoned in a drain, and unreachable in an outage.
func (o *outage) takeOut(node v1.Node) *v1.Node {
	if o.draining != "" {
		node.Spec.Unschedulable = true
		node.Spec.Taints = slices.Concat(node.Spec.Taints, []v1.Taint{{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}})
		return &node
	}
	node.Spec.Taints = slices.Concat(node.Spec.Taints, []v1.Taint{{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule}}, evictingTaints)
	node.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeReady, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown", LastTransitionTime: metav1.NewTime(o.now.Add(-time.Hour))},
	}
	return &node
}

// toleratesLoss reports whether a pod's tolerations keep it on a lost node for ever. A drain ignores tolerations.
func (o *outage) toleratesLoss(pod *v1.Pod) bool {
	all, used := v1helper.GetMatchingTolerations(klog.Logger{}, evictingTaints, pod.Spec.Tolerations)
	return !o.drains(pod) && all && !slices.ContainsFunc(used, func(t v1.Toleration) bool { return t.TolerationSeconds != nil })
}

// stopPods works out what becomes of each bound pod. A Job that fails over its pods in the zone stops its other pods too.
func (o *outage) stopPods() {
	inZone := map[*controller][]*v1.Pod{}
	for _, pod := range o.bound {
		if o.zoneOf(pod) == o.zone && o.runs(pod) && !o.drains(pod) {
			inZone[o.controllerOf[pod]] = append(inZone[o.controllerOf[pod]], pod)
		}
	}
	for _, pod := range o.bound {
		if o.zoneOf(pod) == o.zone && o.runs(pod) && !o.toleratesLoss(pod) {
			o.noteRestart(o.restarts, pod, inZone[o.controllerOf[pod]])
		}
	}
	for _, pod := range o.bound {
		c := o.controllerOf[pod]
		jobFails, restarts := o.restarts[o.unitOf(pod)]
		if !restarts {
			jobFails = c.failsAfter(inZone[c])
		}
		stops := o.zoneOf(pod) == o.zone || o.drains(pod) || restarts
		if jobFails != nil || stops && (o.zoneOf(pod) != o.zone || !o.toleratesLoss(pod)) {
			o.gone.Insert(pod.UID)
		} else {
			o.remaining = append(o.remaining, pod)
		}
		switch {
		case c == nil || !o.runs(pod):
		case jobFails != nil:
			o.lost, o.replacements[pod] = append(o.lost, pod), &pendingPod{controller: c, replaces: pod, obstacle: jobFails}
		case stops:
			o.lost, o.pending = append(o.lost, pod), append(o.pending, o.replacementOf(pod))
		case len(pod.Spec.ResourceClaims) > 0:
			o.replacementOf(pod) // The pod may be preempted, and its replacement's claims must exist before the simulator starts.
		}
	}
}

// simulate runs steps with an in-memory scheduler that sees the cluster as the outage leaves it.
// The pods of all other schedulers are simulated with kube-scheduler's default profile.
func (o *outage) simulate(ctx context.Context, steps func(context.Context) error) (err error) {
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer stop()
	profiles := *o.setup.Scheduler
	if !o.setup.Serves(v1.DefaultSchedulerName) {
		stock, err := latest.Default()
		if err != nil {
			return fmt.Errorf("making the default profile: %w", err)
		}
		profiles.Profiles = slices.Concat(profiles.Profiles, stock.Profiles)
	}
	o.simulator, err = offline.New(ctx, o.objects(), &profiles, o.RecordNamespace, clock.RealClock{})
	if err != nil {
		return err
	}
	return steps(ctx)
}

// keyOf identifies an object of any kind.
func keyOf(object reader.Object) string {
	return fmt.Sprintf("%T %s", object, cache.MetaObjectToName(object))
}

// objects returns what the plugins read. Each trial adds the bound pods itself, which saves two copies of every pod.
func (o *outage) objects() (objects []runtime.Object) {
	for _, object := range o.Objects() {
		switch typed := object.(type) {
		case *v1.Pod, *v1.Node:
			continue
		case *resourcev1.ResourceClaim:
			object = o.released(typed)
		case *coordinationv1.Lease:
			delete(o.madeUp, keyOf(typed)) // A group's real record is better than a guess.
		case *v1.PersistentVolumeClaim:
			if o.madeUp[keyOf(typed)] != nil {
				continue
			}
		}
		objects = append(objects, object)
	}
	for _, node := range o.nodesAfter {
		if len(o.nodes) > search.SampledAbove { // Images only affect a score, and take much of the memory.
			node = new(*node)
			node.Status.Images = nil
		}
		objects = append(objects, node)
	}
	for _, pod := range o.remaining {
		// The workload cache looks up a StatefulSet's lower ordinals by name. A stand-in on a node that does not exist takes no room.
		if c := o.controllerOf[pod]; c != nil && c.statefulSet != nil {
			objects = append(objects, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, Spec: v1.PodSpec{NodeName: "-"}})
		}
	}
	for _, p := range o.pending {
		if p.obstacle == nil && p.countsWaiting {
			objects = append(objects, p.Pod)
		}
	}
	return slices.AppendSeq(objects, maps.Values(o.madeUp))
}
