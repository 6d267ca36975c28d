package realistic

import (
	"maps"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// Kind is a kind of workload, by the rules that its chart gives the pods.
type Kind struct {
	Name, Title string
	// percent is its part of the workloads.
	percent     int
	zonesInTurn bool
}

// The kinds.
var (
	Job         = &Kind{Name: "job", Title: "a Job's, no rule", percent: 8}
	Default     = &Kind{Name: "default", Title: "a Deployment's, no rule", percent: 20}
	ZoneSpread  = &Kind{Name: "zone-spread", Title: "hard zone and soft host spread", percent: 12, zonesInTurn: true}
	HostSpread  = &Kind{Name: "host-spread", Title: "hard host spread", percent: 5}
	SoftApart   = &Kind{Name: "soft-apart", Title: "preferred host anti-affinity", percent: 14}
	HardApart   = &Kind{Name: "hard-apart", Title: "required host anti-affinity", percent: 6}
	PodAffinity = &Kind{Name: "affinity", Title: "affinity to another workload", percent: 5}
	NodePool    = &Kind{Name: "pool", Title: "a node pool, and node affinity", percent: 14}
	Volume      = &Kind{Name: "volume", Title: "a StatefulSet's, with a zonal volume", percent: 5, zonesInTurn: true}
	Fields      = &Kind{Name: "fields", Title: "sidecars, and a node value as a label", percent: 5}
	Even        = &Kind{Name: "even", Title: "even over zones", percent: 6, zonesInTurn: true}

	// Gated stands for Even, whose new pods then have the gate.
	Gated = &Kind{Name: "gated", Title: "the same, with the gate"}
	// Mix stands for all of Kinds, in the proportions of the cluster.
	Mix   = &Kind{Name: "mix", Title: "the mix of all"}
	Kinds = []*Kind{Job, Default, ZoneSpread, HostSpread, SoftApart, HardApart, PodAffinity, NodePool, Volume, Fields, Even}
)

// addRules gives pod what sets the workload's kind apart.
func (c *Cluster) addRules(w *workload, pod *v1.Pod) {
	spec, own := &pod.Spec, w.selector()
	switch w.kind {
	case Job:
		spec.RestartPolicy = v1.RestartPolicyNever
		if c.random.OneIn(2) {
			spec.Containers[0].Image = c.random.Text(largeImages...)
		}
	case ZoneSpread:
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{spread(sample.Zone, v1.DoNotSchedule, own), spread(v1.LabelHostname, v1.ScheduleAnyway, own)}
	case HostSpread:
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{spread(v1.LabelHostname, v1.DoNotSchedule, own)}
	case SoftApart:
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: preferred(v1.LabelHostname, own)}}
	case HardApart:
		spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required(v1.LabelHostname, own)}}
	case PodAffinity:
		affinity := &v1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: preferred(v1.LabelHostname, w.cache.selector())}
		if w.joinsCache = c.random.OneIn(2); w.joinsCache {
			affinity = &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required(sample.Zone, w.cache.selector())}
		}
		spec.Affinity = &v1.Affinity{PodAffinity: affinity}
	case NodePool:
		c.choosePool(w, pod)
	case Fields:
		sample.All(sample.Reads(sample.Zone), sample.Reads(sample.Region), sample.ReadsLabel(v1.LabelInstanceTypeStable))(pod)
	case Even:
		sample.Set(settings.Spread, "even")(pod)
	}
}

// choosePool goes by a random node, so that a pool gets pods in proportion to its size.
func (c *Cluster) choosePool(w *workload, pod *v1.Pod) {
	n := c.nodes[c.random.IntN(len(c.nodes))]
	for tries := 0; n.pool.taint != v1.TaintEffectNoSchedule && tries < 8; tries++ {
		n = c.nodes[c.random.IntN(len(c.nodes))]
	}
	w.pool = n.pool.name
	if n.pool.taint != "" {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, v1.Toleration{Key: poolLabel, Operator: v1.TolerationOpEqual, Value: w.pool, Effect: n.pool.taint})
	}
	if c.random.OneIn(2) {
		sample.NodeSelector(poolLabel+"="+w.pool, v1.LabelOSStable+"=linux")(pod)
	} else {
		sample.RequireTerm(v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: poolLabel, Operator: v1.NodeSelectorOpIn, Values: []string{w.pool}}}})(pod)
	}
	if c.random.OneIn(2) {
		sample.PreferNodes(50, v1.LabelInstanceTypeStable, n.Labels[v1.LabelInstanceTypeStable])(pod)
	}
}

func spread(key string, action v1.UnsatisfiableConstraintAction, selector *metav1.LabelSelector) v1.TopologySpreadConstraint {
	return v1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: action, LabelSelector: selector}
}

func required(key string, selector *metav1.LabelSelector) []v1.PodAffinityTerm {
	return []v1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selector}}
}

func preferred(key string, selector *metav1.LabelSelector) []v1.WeightedPodAffinityTerm {
	return []v1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: required(key, selector)[0]}}
}

// ForStock hands a pod to kube-scheduler, with a hard zone spread in place of spread: even.
func ForStock(pod *v1.Pod) {
	pod.Spec.SchedulerName, pod.Spec.SchedulingGates = v1.DefaultSchedulerName, nil
	if pod.Annotations[settings.Spread.Key()] != "" {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{spread(sample.Zone, v1.DoNotSchedule, selector(pod.Labels))}
	}
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, settings.Prefix) })
}
