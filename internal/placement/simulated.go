package placement

import (
	"time"

	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// peeked caches the last answer of peekGroup.
type peeked struct {
	group  zones.Group
	at     cycle.Changes
	answer groups.Answer
}

// peekGroup walks all pods, so it caches its answer for the rest of a gang. Adding members does not move a group that has some.
func (p *plugin) peekGroup(state fwk.CycleState, group zones.Group, now time.Time) groups.Answer {
	at, _ := cycle.Revision.Read(state)
	last := p.peeked
	settled := last.answer.FallbackZone != "" || last.answer.Occupied && !p.shared.Outages.Service(p.policy.Labels).Unavailable(last.answer.Zone)
	if at.Base == nil || last.group != group || last.at.Base != at.Base || last.at.Added != at.Added && !settled {
		p.peeked = peeked{group, at, p.shared.groups.Peek(group, p.policy.Labels, upstream.Nodes(p.handle), now)}
	}
	return p.peeked.answer
}

// peekedShares caches the workloads that a simulation has copied since it last removed a pod.
type peekedShares struct {
	base *byte
	kept workloads.Peeks
}

// peekShare returns a simulated pod's share. It walks all pods, but for a gang only at the first member.
func (p *plugin) peekShare(state fwk.CycleState, request workloads.Request) workloads.Answer {
	at, _ := cycle.Revision.Read(state)
	if _, member := podgroups.Of(request.Pod); !member || at.Base == nil {
		return p.shared.Workloads.Peek(nil, request, upstream.Nodes(p.handle))
	}
	if p.peekedShares.base != at.Base {
		p.peekedShares = peekedShares{at.Base, workloads.Peeks{}}
	}
	return p.shared.Workloads.Peek(p.peekedShares.kept, request, upstream.Nodes(p.handle))
}
