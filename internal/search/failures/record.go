package failures

import (
	"context"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// record holds each node's verdict on one shape.
type record struct {
	lastFailed time.Time
	// local are the filters whose refusals are kept.
	local sets.Set[string]
	// verdicts are in the order of the snapshot's nodes.
	verdicts []verdict
	// statuses lets nodes that refuse in the same words share one Status.
	statuses map[string]*fwk.Status
}

// verdict is the filters' result for one shape on one node. It is valid while the node has that generation.
type verdict struct {
	generation int64
	// refusal is nil unless a local filter refuses.
	refusal *fwk.Status
	// inVain is the refusal that remains with every lower-priority pod evicted, or nil. tried is set once that has been checked.
	inVain *fwk.Status
	tried  bool
}

// keep returns the shared copy of a refusal that may be cached, or nil for any other status.
func (r *record) keep(status *fwk.Status) *fwk.Status {
	if !status.IsRejected() || status.Plugin() != "" && !r.local.Has(status.Plugin()) {
		return nil
	}
	key := status.Plugin() + strconv.Itoa(int(status.Code())) + status.Message()
	if r.statuses[key] == nil {
		r.statuses[key] = status
	}
	return r.statuses[key]
}

// align puts the verdicts in the order of nodes, and returns the positions of the nodes that have no valid verdict.
func (r *record) align(nodes []fwk.NodeInfo) (changed []int) {
	if len(nodes) != len(r.verdicts) {
		// Adding or deleting a node shifts the others. A generation identifies its node, since no two share one.
		earlier := make(map[int64]verdict, len(r.verdicts))
		for _, v := range r.verdicts {
			earlier[v.generation] = v
		}
		r.verdicts = make([]verdict, len(nodes))
		for i, node := range nodes {
			r.verdicts[i] = earlier[node.GetGeneration()]
		}
	}
	for i, node := range nodes {
		if r.verdicts[i].generation != node.GetGeneration() {
			changed = append(changed, i)
		}
	}
	return changed
}

// Known is the failures of one shape, for use by one pod in one cycle. A nil Known has none.
type Known struct {
	profile upstream.Profile
	record  *record
	nodes   []fwk.NodeInfo
	outside *fwk.Status
}

// Refusal returns why the snapshot's node at that position cannot take the pod, or nil if it has to be tried.
func (k *Known) Refusal(position int) *fwk.Status {
	if k == nil {
		return nil
	}
	refusal := k.record.verdicts[position].refusal
	if refusal != nil && refusal.Plugin() == settings.ZonePlacementPlugin {
		return k.outside
	}
	return refusal
}

// Untried returns the nodes with no remembered refusal, or nil if that is more than half of them.
func (k *Known) Untried() sets.Set[string] {
	if k == nil {
		return nil
	}
	untried := sets.New[string]()
	for i, node := range k.nodes {
		if k.record.verdicts[i].refusal == nil && untried.Insert(node.Node().Name).Len() > len(k.nodes)/2 {
			return nil
		}
	}
	return untried
}

// PreemptionUseless reports whether preemption is known to be useless on every node. If so, it returns the status of each node that preemption would try.
func (k *Known) PreemptionUseless(ctx context.Context, state fwk.CycleState, pod *v1.Pod, refused fwk.NodeToStatusReader) (map[string]*fwk.Status, bool) {
	if k == nil {
		return nil, false
	}
	outcomes := make(map[string]*fwk.Status, len(k.nodes))
	for i, node := range k.nodes {
		if refused.Get(node.Node().Name).Code() != fwk.Unschedulable {
			continue
		}
		v := &k.record.verdicts[i]
		if !v.tried {
			v.inVain, v.tried = k.record.keep(upstream.WithoutLowerPods(ctx, k.profile, state, pod, node)), true
		}
		if v.inVain == nil {
			return nil, false
		}
		outcomes[node.Node().Name] = v.inVain
	}
	return outcomes, true
}
