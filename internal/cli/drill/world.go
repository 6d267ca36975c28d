package drill

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
)

// world is the cluster as it is, before any zone is lost.
type world struct {
	snapshot        *cluster.Snapshot
	setup           *setup.Setup
	recordNamespace string
	now             time.Time
	// profiles has this scheduler's profiles, and kube-scheduler's default profile.
	profiles *schedulerconfig.KubeSchedulerConfiguration
	labels   zones.Labels
	// draining is the zone that Drain simulates. It is "" in Run, which simulates outages.
	draining string

	nodes      []*v1.Node
	nodeNamed  map[string]*v1.Node
	nodeZones  map[string]string
	namespaces map[string]*v1.Namespace
	storage    storage.Reader
	claims     map[cache.ObjectName]*resourcev1.ResourceClaim
	gangs      map[podgroups.Name]*gang

	// bound are the pods that have a node, and waiting the pods that have none. Terminating pods are left out, except in a drain.
	bound, waiting []*v1.Pod
	// knowsReadiness is false if no pod has a Ready condition, as in a dump that was written by hand.
	knowsReadiness bool
	// workloads is sorted by namespace and name.
	workloads []*workload
	// controllerOf has no entry for DaemonSet pods and static pods.
	controllerOf map[*v1.Pod]*controller
	budgetsOf    map[*workload][]*budget

	// caveats are the assumptions that the forecasts have had to make so far. They become the report's notes.
	caveats sets.Set[string]
	// incomplete is set if a caveat is about something that could not be read or simulated.
	incomplete bool
}

func (w *world) read() (err error) {
	for _, resource := range []string{cluster.Nodes.Resource(), cluster.Pods.Resource()} {
		if gap := w.snapshot.Gap(resource); gap != nil {
			return errors.New(gap.Reason + ", and a drill needs all nodes and all pods; docs/drill.md lists what it reads")
		}
	}
	if w.profiles, err = withDefaultProfile(w.setup); err != nil {
		return err
	}
	objects := w.snapshot.Copy
	w.nodes, w.nodeNamed, w.nodeZones, w.namespaces = cluster.Nodes.In(objects), map[string]*v1.Node{}, map[string]string{}, map[string]*v1.Namespace{}
	w.claims, w.storage, w.caveats = byName(cluster.ResourceClaims.In(objects)), objects.Storage(), sets.New[string]()
	for _, node := range w.nodes {
		w.nodeNamed[node.Name], w.nodeZones[node.Name] = node, w.labels.Of(node)
	}
	for _, namespace := range cluster.Namespaces.In(objects) {
		w.namespaces[namespace.Name] = namespace
	}
	w.sort(cluster.Pods.In(objects))
	w.findWorkloads()
	w.findGangs()
	return nil
}

func (w *world) sort(pods []*v1.Pod) {
	for _, pod := range pods {
		if w.namespaces[pod.Namespace] == nil {
			w.namespaces[pod.Namespace] = &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: pod.Namespace}}
			w.noteMissing(cluster.Namespaces.Resource(), "their labels and settings are not taken into account")
		}
		w.knowsReadiness = w.knowsReadiness || podutil.GetPodReadyCondition(pod.Status) != nil
		switch node := w.nodeNamed[pod.Spec.NodeName]; {
		case w.drains(pod) && !cluster.Replaced(pod):
			w.bound = append(w.bound, pod)
		case pod.DeletionTimestamp != nil:
		case pod.Spec.NodeName == "":
			w.waiting = append(w.waiting, pod)
		case node == nil:
			w.caveats.Insert("Some pods are on nodes that are gone, or were not read. They are left out.")
		default:
			w.bound = append(w.bound, pod)
		}
	}
}

// runs reports whether a bound pod's node is reachable now. In a drain, every pod that is to be replaced counts as running.
func (w *world) runs(pod *v1.Pod) bool {
	return w.drains(pod) || !outages.Unreachable(w.nodeNamed[pod.Spec.NodeName])
}

// isReady reports whether a bound pod is ready. An unready pod's replacement is assumed to stay unready, unless its node is the cause.
func (w *world) isReady(pod *v1.Pod) bool {
	return w.drains(pod) || w.runs(pod) && (podutil.IsPodReady(pod) || !w.knowsReadiness)
}

func (w *world) zoneOf(pod *v1.Pod) string { return w.nodeZones[pod.Spec.NodeName] }

// withDefaultProfile adds kube-scheduler's default profile, with which the pods of all other schedulers are simulated.
func withDefaultProfile(config *setup.Setup) (*schedulerconfig.KubeSchedulerConfiguration, error) {
	if config.Serves(v1.DefaultSchedulerName) {
		return config.Scheduler, nil
	}
	stock, err := latest.Default()
	if err != nil {
		return nil, fmt.Errorf("making the default profile: %w", err)
	}
	both := config.Scheduler.DeepCopy()
	both.Profiles = append(both.Profiles, stock.Profiles...)
	return both, nil
}

func zoneLabels(config *setup.Setup) zones.Labels {
	for _, profile := range config.Profiles {
		if profile.Zones != nil {
			return profile.Zones.Labels
		}
	}
	return setup.ZoneLabels(&config.Profiles[0])
}

func schedulerOf(pod *v1.Pod) string { return cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName) }

// knowsScheduler reports whether the pod's scheduler is this one or the default scheduler.
func (w *world) knowsScheduler(pod *v1.Pod) bool {
	return schedulerOf(pod) == v1.DefaultSchedulerName || w.setup.Serves(schedulerOf(pod))
}

// spreadsHard reports whether a profile has a default topology spread constraint that can refuse a node.
func (w *world) spreadsHard(profile string) bool {
	at := slices.IndexFunc(w.profiles.Profiles, func(p schedulerconfig.KubeSchedulerProfile) bool { return p.SchedulerName == profile })
	return slices.ContainsFunc(w.profiles.Profiles[at].PluginConfig, func(entry schedulerconfig.PluginConfig) bool {
		args, spreads := entry.Args.(*schedulerconfig.PodTopologySpreadArgs)
		return spreads && zones.HasHardSpread(&v1.Pod{Spec: v1.PodSpec{TopologySpreadConstraints: args.DefaultConstraints}})
	})
}

func byName[T cluster.Object](objects []T) map[cache.ObjectName]T {
	named := make(map[cache.ObjectName]T, len(objects))
	for _, object := range objects {
		named[cache.MetaObjectToName(object)] = object
	}
	return named
}
