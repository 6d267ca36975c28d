package rebalance

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// status is a workload's standing, with what the loop derives from it.
type status struct {
	*placement.Status
	// movable has the indexes of the members that are away and may be evicted.
	movable []int
	// atHome counts the pods that are not away, by place.
	atHome map[string]int
	// groups has the index of one member of each group that has a pod with return-after.
	groups map[zones.Group]int
	// hasPending is set if pods without a node were left out.
	hasPending bool
	// ready is set if every pod is. returnAfter is the shortest of the pods' settings, or 0 if none has one.
	ready       bool
	returnAfter time.Duration
}

// byWorkload names the pod informer's index of pods by workload.
const byWorkload = "zone-scheduler.io/workload"

func indexKey(key cluster.Key) string { return key.String() + "/" + string(key.UID) }

func (c *Controller) podsOf(key cluster.Key) []*v1.Pod {
	pods, _ := c.pods.GetTypedIndexer().ByTypedIndex(byWorkload, indexKey(key)) // It fails only for an unknown index.
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !counts(pod) })
}

// status is computed from the caches alone. It omits a pod whose node is not cached, so the workload then seems to lack a replica.
// It omits Pending pods too: nothing is evicted while there is one, and one that comes and goes must not affect the clocks or a back-off.
func (c *Controller) status(ctx context.Context, key cluster.Key) *status {
	pods := c.podsOf(key)
	bound := slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName == "" })
	s := &status{Status: c.Placement.Status(ctx, c.Config, bound), hasPending: len(bound) < len(pods), atHome: map[string]int{}, groups: map[zones.Group]int{}, ready: true}
	s.movable = slices.DeleteFunc(slices.Clone(s.Away), func(i int) bool { return s.Pods[i].Fixed })
	away, returning := sets.New(s.Away...), []time.Duration{}
	for i, m := range s.Members {
		if s.ready = s.ready && isReady(m.Pod); !away.Has(i) {
			s.atHome[place{m.Home, s.Pods[i].Domain}.String()]++
		}
		if m.Returns() {
			if returning = append(returning, m.Rules.ReturnAfter); m.Rules.Group != nil {
				s.groups[*m.Rules.Group] = i
			}
		}
	}
	if len(returning) > 0 {
		s.returnAfter = slices.Min(returning)
	}
	return s
}

// place is where a pod is or belongs. zone is "" where only the domain matters.
type place struct {
	zone   string
	domain shares.Domain
}

// String returns the place's key in a stored record, so its format must not change.
func (p place) String() string { return p.zone + "/" + p.domain.Zone + "/" + p.domain.Value }

// groupMoved reports whether a group's home has changed. No pod event signals that, so each pass asks.
func (s *status) groupMoved() bool {
	for _, i := range s.groups {
		if m := s.Members[i]; s.HomeOf(m.Pod).Home != m.Home {
			return true
		}
	}
	return false
}

// candidates returns the movable pods that are away, or share a domain with a surplus pod. Which pod of a domain
// counts as away changes with deletion costs, and that must not restart the wait for return-after.
func (s *status) candidates() sets.Set[types.UID] {
	domains, candidates := sets.New[shares.Domain](), sets.New[types.UID]()
	for _, i := range s.Away {
		if !s.Pods[i].OutsideHome() {
			domains.Insert(s.Pods[i].Domain)
		}
	}
	for i, pod := range s.Pods {
		if !pod.Fixed && (pod.OutsideHome() || domains.Has(pod.Domain)) {
			candidates.Insert(s.Members[i].Pod.UID)
		}
	}
	return candidates
}

// observation describes the workload to its state machine. victim may be nil.
func (s *status) observation(replicas int, victim *eviction) observation {
	return observation{
		allBound: len(s.Members) == replicas, ready: s.ready, replicas: replicas, away: len(s.Away), atHome: s.atHome, movable: len(s.movable) > 0, returnAfter: s.returnAfter,
		victimStays: victim != nil && slices.ContainsFunc(s.Members, func(m placement.Member) bool { return m.Pod.UID == victim.UID }),
	}
}

// startMetrics creates every series at zero, so that queries have one to read before the first eviction.
func startMetrics() {
	for _, result := range []string{resultEvicted, resultBlocked, resultError, resultReported} {
		metrics.Evictions.WithLabelValues(result).Add(0)
	}
	for _, result := range []outcome{arrived, landedElsewhere, notReady, awayAgain} {
		metrics.EvictionOutcomes.WithLabelValues(string(result)).Add(0)
	}
	metrics.PodsAway.WithLabelValues("true").Set(0)
	metrics.PodsAway.WithLabelValues("false").Set(0)
}

// awayPods counts pods with return-after, and those without.
type awayPods struct{ returning, staying int }

// countAway updates the gauge. Like kubectl zone workloads, and unlike s, it counts Pending pods in the shares.
func (c *Controller) countAway(ctx context.Context, key cluster.Key, s *status) {
	all := s.Status
	if s.hasPending {
		all = c.Placement.Status(ctx, c.Config, c.podsOf(key))
	}
	staying := len(slices.DeleteFunc(slices.Clone(all.Away), func(i int) bool { return all.Members[i].Returns() }))
	is, was := awayPods{len(all.Away) - staying, staying}, c.away[key]
	metrics.PodsAway.WithLabelValues("true").Add(float64(is.returning - was.returning))
	metrics.PodsAway.WithLabelValues("false").Add(float64(is.staying - was.staying))
	if delete(c.away, key); len(all.Away) > 0 {
		c.away[key] = is
	}
}
