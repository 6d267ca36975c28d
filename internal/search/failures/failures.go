// Package failures remembers which nodes have refused a shape of pod, so that a backlog of pods that fit nowhere is not tried
// again on nodes that have not changed. Pods have the same shape if the local filters treat them alike.
//
// Local filters read nothing but the node and its pods. Only their refusals are kept, and they are run without nominated pods.
// Such a refusal stays true until the node changes, whatever happens to volumes, devices, nominations or other nodes.
package failures

import (
	"context"
	"maps"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

const (
	// maxVerdicts bounds nodes times shapes, and so the memory to about 16 MiB.
	maxVerdicts = 500_000
	// A shape that has not failed for this long is forgotten. The queue retries every pod within five minutes.
	lifetime = 6 * time.Minute
)

// Memory holds the failures of one profile. Only the scheduling goroutine may use it. A nil Memory remembers nothing.
type Memory struct {
	profile upstream.Profile
	shaper  upstream.FilterShaper
	clock   clock.PassiveClock
	shapes  map[string]*record
}

// New returns an empty Memory.
func New(profile upstream.Profile, clock clock.PassiveClock) *Memory {
	return &Memory{profile: profile, shaper: upstream.NewFilterShaper(profile), clock: clock, shapes: map[string]*record{}}
}

// Empty returns a Memory for the same profile that shares nothing with this one.
func (m *Memory) Empty() *Memory {
	if m == nil {
		return nil
	}
	return New(m.profile, m.clock)
}

// Recall returns the up-to-date failures of the pod's shape, or nil if that shape has not failed lately. PreFilter must have run.
func (m *Memory) Recall(ctx context.Context, state fwk.CycleState, pod *v1.Pod, open scope.Scope) *Known {
	if m == nil || len(m.shapes) == 0 {
		return nil
	}
	now := m.clock.Now()
	maps.DeleteFunc(m.shapes, func(_ string, r *record) bool { return now.Sub(r.lastFailed) > lifetime })
	r := m.shapes[m.shapeOf(ctx, state, pod, open)]
	if r == nil {
		return nil
	}
	return m.update(ctx, r, state, pod, open)
}

// Learn records that the pod found no node. recalled is what Recall returned for it. The result is nil for a pod that has no shape.
func (m *Memory) Learn(ctx context.Context, state fwk.CycleState, pod *v1.Pod, open scope.Scope, recalled *Known) *Known {
	if m == nil {
		return nil
	}
	if recalled != nil {
		recalled.record.lastFailed = m.clock.Now()
		return recalled
	}
	shape := m.shapeOf(ctx, state, pod, open)
	if shape == "" {
		return nil
	}
	// Drop shapes at random. The queue retries pods in turn, so the least recently used shape is the next one needed.
	for other := range m.shapes {
		if (len(m.shapes)+1)*max(len(upstream.Nodes(m.profile)), 1000) <= maxVerdicts {
			break
		}
		delete(m.shapes, other)
	}
	r := &record{local: sets.New(upstream.LocalFilters()...).Insert(settings.Plugins()...), statuses: map[string]*fwk.Status{}, lastFailed: m.clock.Now()}
	if _, fragile := cycle.OwnShape(state); fragile {
		r.local.Delete(settings.ZoneAnnotatePlugin)
	}
	m.shapes[shape] = r
	return m.update(ctx, r, state, pod, open)
}

func (m *Memory) shapeOf(ctx context.Context, state fwk.CycleState, pod *v1.Pod, open scope.Scope) string {
	inTree := m.shaper.Shape(ctx, pod)
	if inTree == "" {
		return ""
	}
	own, fragile := cycle.OwnShape(state)
	return inTree + "\n" + own + "\n" + strconv.FormatBool(fragile) + "\n" + open.Key()
}

func (m *Memory) update(ctx context.Context, r *record, state fwk.CycleState, pod *v1.Pod, open scope.Scope) *Known {
	nodes := upstream.Nodes(m.profile)
	changed := r.align(nodes)
	statuses := make([]*fwk.Status, len(changed))
	m.profile.Parallelizer().Until(ctx, len(changed), func(i int) {
		statuses[i] = m.profile.RunFilterPlugins(ctx, state, pod, nodes[changed[i]])
	}, "RememberFailures")
	for i, at := range changed {
		r.verdicts[at] = verdict{generation: nodes[at].GetGeneration(), refusal: r.keep(statuses[i])}
	}
	// ZonePlacement's remembered reason may name another pod's group or deadline, so this pod's own reason is used instead.
	outside := cycle.RefuseNode(open.Reason)
	if outside != nil {
		outside.SetPlugin(settings.ZonePlacementPlugin)
	}
	return &Known{profile: m.profile, record: r, nodes: nodes, outside: outside}
}
