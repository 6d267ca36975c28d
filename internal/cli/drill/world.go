package drill

import (
	"cmp"
	"errors"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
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
	case pod.DeletionTimestamp != nil:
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
