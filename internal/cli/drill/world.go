package drill

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// world is the cluster as it is, before any zone is lost.
type world struct {
	*reader.Cluster
	Request
	setup  *setup.Setup
	now    time.Time
	labels zones.Labels
	// draining is the zone that Drain simulates. It is "" in Run, which simulates outages.
	draining string

	// nodes are sorted by name, and zoneless are those of them without a zone.
	nodes, zoneless []*v1.Node
	nodeZones       map[string]string
	claims          map[cache.ObjectName]*resourcev1.ResourceClaim
	gangs           map[podgroups.Name]*gang

	// bound are the pods that have a node, and waiting the pods that have none. Terminating pods are left out, except in a drain.
	bound, waiting []*v1.Pod
	// knowsReadiness is false if no pod has a Ready condition, as in a dump that was written by hand.
	knowsReadiness bool
	// workloads is sorted by namespace and name.
	workloads []*workload
	// controllerOf has no entry for DaemonSet pods and static pods.
	controllerOf map[*v1.Pod]*controller

	// dependencies is empty in a drain, which leaves a webhook or the scheduler some pods at all times.
	dependencies []*dependency

	// schedulerRuns is set if this scheduler has a leader. Only rollouts need that.
	schedulerRuns bool
	// autoscaled are the targets of HorizontalPodAutoscalers. Only patches need them.
	autoscaled sets.Set[Ref]

	// rolledOut is set if a rollout has made this world, and unplaced is what that has left without a node.
	rolledOut bool
	unplaced  []Remark
	// notes are the assumptions that the forecasts have had to make so far.
	notes sets.Set[string]
	// incomplete is set if a note is about something that could not be read or simulated.
	incomplete bool
}

func (w *world) read() error {
	if gap := cmp.Or(w.Gap(reader.Nodes.Resource()), w.Gap(reader.Pods.Resource())); gap != nil {
		return errors.New(gap.Reason + ", and a drill needs all nodes and all pods; docs/drill.md lists what it reads")
	}
	w.nodes, w.nodeZones, w.notes = reader.Nodes.In(w.Cluster), map[string]string{}, sets.New[string]()
	w.claims, w.controllerOf = map[cache.ObjectName]*resourcev1.ResourceClaim{}, map[*v1.Pod]*controller{}
	for _, node := range w.nodes {
		if w.nodeZones[node.Name] = w.labels.Of(node); w.labels.Of(node) == "" {
			w.zoneless = append(w.zoneless, node)
		}
	}
	for _, claim := range reader.ResourceClaims.In(w.Cluster) {
		w.claims[cache.MetaObjectToName(claim)] = claim
	}
	for _, pod := range reader.Pods.In(w.Cluster) {
		w.add(pod)
	}
	w.findWorkloads()
	w.findGangs()
	if len(w.setup.Scheduler.Extenders) > 0 {
		w.cannotJudge("The config's extenders are not asked.")
	}
	return nil
}

func (w *world) add(pod *v1.Pod) {
	if _, err := w.State.Namespaces.Get(pod.Namespace); err != nil {
		reader.Namespaces.Put(w.Cluster, w.State.Namespace(pod.Namespace)) // The plugins refuse a pod without one.
		w.noteMissing(reader.Namespaces.Resource(), "their labels and settings are not taken into account")
	}
	w.knowsReadiness = w.knowsReadiness || podutil.GetPodReadyCondition(pod.Status) != nil
	switch {
	case w.drains(pod) && !reader.Replaced(pod):
		w.bound = append(w.bound, pod)
	case pod.DeletionTimestamp != nil || cluster.Released(pod):
	case pod.Spec.NodeName == "":
		w.waiting = append(w.waiting, pod)
	case w.State.Node(pod.Spec.NodeName) == nil:
		w.notes.Insert("Some pods are on nodes that are gone, or were not read. They are left out.")
	default:
		w.bound = append(w.bound, pod)
	}
}

// noteMissing notes that needed objects of a resource were not found or not read, and what is assumed instead.
func (w *world) noteMissing(resource, consequence string) {
	reason := "some " + resource + " were not found"
	if gap := w.Gap(resource); gap != nil {
		reason, w.incomplete = gap.Reason, true
	}
	w.notes.Insert(strings.ToUpper(reason[:1]) + reason[1:] + ", so " + consequence + ".")
}

func (w *world) cannotJudge(note string) {
	w.incomplete = true
	w.notes.Insert(note)
}

// drains reports whether a drain has a pod replaced: its node is in the drained zone, or no longer exists.
func (w *world) drains(pod *v1.Pod) bool {
	return w.draining != "" && pod.Spec.NodeName != "" && (w.zoneOf(pod) == w.draining || w.State.Node(pod.Spec.NodeName) == nil)
}

// runs reports whether a pod has a node that is reachable now. In a drain, every pod that is to be replaced counts as running.
func (w *world) runs(pod *v1.Pod) bool {
	return w.drains(pod) || pod.Spec.NodeName != "" && !outages.Unreachable(w.State.Node(pod.Spec.NodeName))
}

// isReady reports whether a pod is ready. An unready pod's replacement is assumed to stay unready, unless its node is the cause.
func (w *world) isReady(pod *v1.Pod) bool {
	return w.drains(pod) || w.runs(pod) && (podutil.IsPodReady(pod) || !w.knowsReadiness)
}

func (w *world) zoneOf(pod *v1.Pod) string { return w.nodeZones[pod.Spec.NodeName] }

func schedulerOf(pod *v1.Pod) string { return cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) }

// knowsScheduler reports whether the pod's scheduler is this one or the default scheduler.
func (w *world) knowsScheduler(pod *v1.Pod) bool {
	return schedulerOf(pod) == v1.DefaultSchedulerName || w.setup.Serves(schedulerOf(pod))
}

// workload is the top-level object that a user would name: a Deployment and not its ReplicaSets, a CronJob and not its Jobs.
type workload struct {
	Ref
	// rank is its position in the order that is being tried.
	rank int
	// unready includes the pods without a node.
	ready, unready []*v1.Pod
	needs          []*need
}

// controller is the direct owner of some of a workload's pods, such as one ReplicaSet. It creates their replacements.
type controller struct {
	*cluster.Workload
	partOf *workload
	// running are its pods on reachable nodes, ready or not.
	running []*v1.Pod
	// statefulSet and job are nil unless it is one, and was read.
	statefulSet *appsv1.StatefulSet
	job         *batchv1.Job
}

func (w *world) findWorkloads() {
	workloads, controllers := map[Ref]*workload{}, map[Ref]*controller{}
	for _, pod := range slices.DeleteFunc(slices.Concat(w.bound, w.waiting), cluster.Static) {
		owner := w.State.WorkloadOf(pod)
		c := controllers[owner.Ref]
		if c == nil {
			top := owner.Top
			if owner.Kind == "Job" && top.Kind != "CronJob" { // An operator's resource often owns several Jobs, and each of them must survive.
				top = owner.Ref
			}
			if name := pod.Labels[leaderWorkerSet+"name"]; name != "" { // Each of its groups has a StatefulSet.
				top.Kind, top.Name = "LeaderWorkerSet", name
			}
			c = &controller{Workload: owner, partOf: cmp.Or(workloads[top], &workload{Ref: top})}
			c.statefulSet, _ = owner.Object.(*appsv1.StatefulSet)
			c.job, _ = owner.Object.(*batchv1.Job)
			controllers[owner.Ref], workloads[top] = c, c.partOf
		}
		if w.controllerOf[pod] = c; w.runs(pod) {
			c.running = append(c.running, pod)
		}
		if w.isReady(pod) {
			c.partOf.ready = append(c.partOf.ready, pod)
		} else {
			c.partOf.unready = append(c.partOf.unready, pod)
		}
	}
	w.workloads = slices.SortedFunc(maps.Values(workloads), func(a, b *workload) int { return a.Compare(b.Ref) })
}

// ordered reports whether the controller is a StatefulSet that creates a pod only when all lower ordinals are ready.
func (c *controller) ordered() bool {
	return c != nil && c.statefulSet != nil && cmp.Or(c.statefulSet.Spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement) == appsv1.OrderedReadyPodManagement
}

// keepsOldRevision reports whether a StatefulSet's partition keeps a pod at a revision other than its template's.
func (c *controller) keepsOldRevision(pod *v1.Pod) bool {
	set := c.statefulSet
	if set == nil || set.Status.CurrentRevision == set.Status.UpdateRevision {
		return false
	}
	held := set.Status.CurrentReplicas // Without a partition, the controller goes by how far its rollout has come.
	if strategy := set.Spec.UpdateStrategy; strategy.RollingUpdate != nil || strategy.Type != appsv1.RollingUpdateStatefulSetStrategyType {
		held = partitionOf(set)
	}
	return ordinalOf(pod) < firstOrdinal(set)+int(held)
}

func partitionOf(set *appsv1.StatefulSet) int32 {
	return ptr.Deref(ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
}

func firstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// ordinalOf is the number that ends a pod's name, or 0.
func ordinalOf(pod *v1.Pod) int {
	ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndex(pod.Name, "-")+1:])
	return ordinal
}
