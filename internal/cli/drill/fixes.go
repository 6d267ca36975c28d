package drill

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/addons"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/away"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// fix is a change that may mend some causes.
type fix struct {
	causes []Cause
	// apply changes the spec and says how, or returns "" if there is nothing to change.
	apply func(*spec) string
}

// fixesFor returns the changes to try on a workload, the least first.
func (w *world) fixesFor(s *spec) []fix {
	crowded := []Cause{OneZone, Quorum}
	softening := []fix{{[]Cause{Spread}, honorTaints}, {[]Cause{Spread}, scheduleAnyway}, {[]Cause{PodAffinity}, w.preferOtherZones}}
	soft, hard := func(s *spec) string { return w.addSpread(s, v1.ScheduleAnyway) }, func(s *spec) string { return w.addSpread(s, v1.DoNotSchedule) }
	spreads := []func(*spec) string{soft, hard, w.adopt}
	// Where the policy is set already, or the pods are ours, adopting takes one line.
	if w.spreadsByPolicy(s) || w.setup.Serves(s.template.Spec.SchedulerName) {
		spreads = []func(*spec) string{w.adopt, soft, hard}
	}
	secondReplica := "runs a second replica: check that its program allows that"
	if w.Gap(reader.PodAutoscalers.Resource()) != nil {
		secondReplica += ", and that no HPA sets the number"
	}
	all := slices.Clone(softening)
	for _, spread := range spreads {
		all = append(all, fix{crowded, func(s *spec) string {
			if s.size() > 1 {
				return spread(s)
			} else if w.whyOneReplica(s) != "" {
				return ""
			}
			*s.replicas = new(int32(2))
			if change := spread(s); change != "" {
				return change + ", and " + secondReplica
			}
			return secondReplica
		}})
	}
	// A workload's own hard spread may block only once it has more replicas.
	return append(all, softening...)
}

// byRevision returns a constraint's matchLabelKeys for a rollout that counts only its new pods, and so ends as the drill's does.
func (s *spec) byRevision(keys []string) []string {
	if s.Kind != "Deployment" || slices.Contains(keys, appsv1.DefaultDeploymentUniqueLabelKey) {
		return keys
	}
	return append(keys, appsv1.DefaultDeploymentUniqueLabelKey)
}

func honorTaints(s *spec) (change string) {
	for i, c := range s.template.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == v1.DoNotSchedule && (countsLostNodes(c) || c.MinDomains != nil) {
			c.NodeTaintsPolicy, c.MinDomains, c.MatchLabelKeys = new(v1.NodeInclusionPolicyHonor), nil, s.byRevision(c.MatchLabelKeys)
			s.template.Spec.TopologySpreadConstraints[i], change = c, "has its hard spread leave out lost nodes"
		}
	}
	return change
}

func scheduleAnyway(s *spec) (change string) {
	var soft []v1.TopologySpreadConstraint
	for _, c := range s.template.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == v1.DoNotSchedule {
			c.WhenUnsatisfiable, c.MinDomains, c.MatchLabelKeys, change = v1.ScheduleAnyway, nil, s.byRevision(c.MatchLabelKeys), "makes its hard spread a preference"
		}
		// The API server refuses two soft constraints for one key.
		if !slices.ContainsFunc(soft, func(other v1.TopologySpreadConstraint) bool { return other.TopologyKey == c.TopologyKey }) {
			soft = append(soft, c)
		}
	}
	s.template.Spec.TopologySpreadConstraints = soft
	return change
}

// preferOtherZones leaves anti-affinity to hosts alone: that is mended by more nodes.
func (w *world) preferOtherZones(s *spec) (change string) {
	anti := ptr.Deref(s.template.Spec.Affinity, v1.Affinity{}).PodAntiAffinity
	if anti == nil {
		return ""
	}
	anti.RequiredDuringSchedulingIgnoredDuringExecution = slices.DeleteFunc(anti.RequiredDuringSchedulingIgnoredDuringExecution, func(term v1.PodAffinityTerm) bool {
		if slices.Contains(w.labels, term.TopologyKey) {
			anti.PreferredDuringSchedulingIgnoredDuringExecution = append(anti.PreferredDuringSchedulingIgnoredDuringExecution, v1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
			change = "makes its anti-affinity to zones a preference"
		}
		return slices.Contains(w.labels, term.TopologyKey)
	})
	// The old pods still repel the new ones. So the rollout must stop one first, and only a hard spread keeps all new ones from taking its zone.
	if change != "" && w.addSpread(s, v1.DoNotSchedule) != "" {
		change += " beside a hard spread"
	}
	if deployment, isDeployment := s.object.(*appsv1.Deployment); isDeployment && change != "" && deployment.Spec.Strategy.RollingUpdate != nil {
		update := deployment.Spec.Strategy.RollingUpdate
		if spare, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, s.size(), false); spare == 0 {
			update.MaxUnavailable, change = new(intstr.FromInt32(1)), change+", and lets a rollout stop one pod first"
		}
	}
	return change
}

func (w *world) addSpread(s *spec, action v1.UnsatisfiableConstraintAction) string {
	pod := &s.template.Spec
	overZones := func(c v1.TopologySpreadConstraint) bool { return slices.Contains(w.labels, c.TopologyKey) }
	if s.selector == nil || w.setup.Serves(pod.SchedulerName) && w.spreadsByPolicy(s) || slices.ContainsFunc(pod.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return overZones(c) && (c.WhenUnsatisfiable == v1.DoNotSchedule || c.WhenUnsatisfiable == action && c.MaxSkew == 1)
	}) {
		return ""
	}
	spread := v1.TopologySpreadConstraint{
		MaxSkew: 1, TopologyKey: w.labels.FirstInUse(w.nodes...), WhenUnsatisfiable: action, LabelSelector: s.selector, MatchLabelKeys: s.byRevision(nil), NodeTaintsPolicy: new(v1.NodeInclusionPolicyHonor),
	}
	pod.TopologySpreadConstraints = append(slices.DeleteFunc(pod.TopologySpreadConstraints, overZones), spread)
	return map[v1.UnsatisfiableConstraintAction]string{v1.ScheduleAnyway: "adds a soft spread over zones", v1.DoNotSchedule: "adds a hard spread over zones"}[action]
}

// storePorts are those of programs that keep their own data, so that two plain copies would disagree:
// ZooKeeper, etcd, MySQL, NATS, PostgreSQL, RabbitMQ, Redis, Cassandra, Kafka, Elasticsearch, memcached and MongoDB.
var storePorts = []int32{2181, 2379, 3306, 4222, 5432, 5672, 6379, 9042, 9092, 9200, 11211, 27017}

// whyOneReplica says why no patch gives a workload a second replica, or returns "".
func (w *world) whyOneReplica(s *spec) string {
	pod := &s.template.Spec
	deployment, isDeployment := s.object.(*appsv1.Deployment)
	isStore := func(c v1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p v1.ContainerPort) bool { return slices.Contains(storePorts, p.ContainerPort) })
	}
	switch {
	case w.autoscaled.Has(s.Ref):
		return "a HorizontalPodAutoscaler sets that number: raise its minReplicas"
	case !isDeployment || deployment.Spec.Strategy.Type == "" || !cluster.Surges(deployment): // One that was made up from its ReplicaSet has no strategy.
		return "not even a rollout is known to run it twice"
	case slices.ContainsFunc(pod.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim != nil || v.HostPath != nil }):
		return "a second would share its volume"
	case w.servedBy(w.workload(s.Ref)) != "": // DNS servers and webhooks are made to run several times.
		return ""
	case slices.ContainsFunc(pod.Containers, isStore):
		return "its port is that of a data store"
	case slices.ContainsFunc(pod.Volumes, func(v v1.Volume) bool { return away.OnDisk(&v) }):
		return "a second would not share what it keeps in its emptyDir"
	}
	return ""
}

// spreadsByPolicy reports whether the pods have the setting spread, their own or inherited.
func (w *world) spreadsByPolicy(s *spec) bool {
	pod := &v1.Pod{ObjectMeta: s.template.ObjectMeta, Spec: s.template.Spec}
	value, _ := setup.Lookup(w.setup.ProfileFor(pod.Spec.SchedulerName), settings.Spread, pod, w.State.Namespace(s.Namespace))
	return value.On()
}

// adopt does what kubectl zone adopt --set spread=even does in a sweep, if the scheduler runs.
func (w *world) adopt(s *spec) string {
	pod, profile := &s.template.Spec, w.setup.ProfileFor(s.template.Spec.SchedulerName)
	ours, spreads := w.setup.Serves(pod.SchedulerName), w.spreadsByPolicy(s)
	switch {
	case ours && spreads, profile.Zones == nil, !w.knowsScheduler(&v1.Pod{Spec: *pod}):
		return ""
	case ours:
	case !w.schedulerRuns:
		return ""
	case s.Namespace == metav1.NamespaceSystem || addons.NeededToStart(s.template, false) != "" || w.servedBy(w.workload(s.Ref)) != "":
		return ""
	}
	if pod.SchedulerName = profile.Name; !spreads {
		metav1.SetMetaDataAnnotation(&s.template.ObjectMeta, settings.Spread.Key(), "even")
	}
	if profile.Zones.Autoscaler != zones.AutoscalerAbsent {
		s.addGate()
	}
	return "has " + profile.Name + " spread it over zones"
}
