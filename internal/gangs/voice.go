package gangs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// quiet is how long no member must have come before those of an incomplete gang are told so. A gang that is still being created costs no write.
const quiet = time.Second

// retelling spaces the changes of a gang's reason, each of which is a write for every member.
var retelling = upstream.Backoff{Initial: time.Second, Max: time.Minute}

// voice is what a gang tells its members in one phase.
type voice struct {
	// reason is what they hear. coming takes its place at tellAt.
	reason, coming *podgroups.Refusal
	tellAt, toldAt time.Time
	retold         int
	// most is the greatest number of members that it has had.
	most int
}

// say gives the gang a reason, at once unless it has just had another.
func (m *machine) say(g *gang, reason *podgroups.Refusal) {
	now := m.clock.Now()
	if g.reason != nil && g.reason.Error() == reason.Error() {
		g.coming, g.tellAt = nil, time.Time{}
		return
	}
	if now.Sub(g.toldAt) > 2*retelling.Max {
		g.retold = 0
	}
	if g.coming, g.tellAt = reason, g.toldAt.Add(retelling.After(g.retold)); g.retold == 0 || !now.Before(g.tellAt) {
		m.tell(g)
	}
}

func (m *machine) sayOnceQuiet(g *gang, reason *podgroups.Refusal) {
	switch {
	case g.reason != nil:
		m.say(g, reason)
	case g.coming == nil || len(g.members) > g.most:
		g.coming, g.tellAt, g.most = reason, m.clock.Now().Add(quiet), len(g.members)
	default:
		g.coming = reason
	}
}

func (m *machine) tell(g *gang) {
	hadOne := g.reason != nil
	g.reason, g.coming, g.tellAt, g.toldAt = g.coming, nil, time.Time{}, m.clock.Now()
	g.retold++
	m.logger.V(2).Info("The gang waits", "podGroup", g.name, "phase", g.phase, "cause", g.reason)
	for _, mem := range g.waitingMembers() {
		if hadOne && mem.told != "" {
			m.lineUp(mem)
		} else {
			mem.inLine, m.effects.wake = false, append(m.effects.wake, mem.pod)
		}
	}
	m.callHearers()
}

// Turn is what a member may do in its cycle. The zero value is to find a node as a plain pod does.
type Turn struct {
	// Node is its seat. With a Refusal it is nominated there, while the victims end.
	Node    string
	Refusal *podgroups.Refusal
	// Siblings are the members that had no node when it was planned. The plan has ignored their holds and nominations.
	Siblings sets.Set[types.UID]
}

func (t Turn) text() string { return t.Refusal.Error() + "\n" + t.Node }

func (g *gang) turnOf(mem *member) Turn {
	switch {
	case g.phase == running:
		return Turn{}
	case g.phase == seating && g.plan.Seats[g.next].Pod.UID == mem.pod.UID:
		return Turn{Node: g.plan.Seats[g.next].Node, Siblings: g.siblings}
	case g.phase == evicting && g.reason != nil:
		return Turn{Refusal: g.reason, Node: g.held[mem.pod.UID].Node}
	}
	return Turn{Refusal: cmp.Or(g.reason, g.coming, g.name.Refusal("is being placed"))}
}

// turn starts a pod's cycle.
func (m *machine) turn(uid types.UID) Turn {
	m.heard(uid)
	g, mem := m.find(uid)
	if g == nil {
		return Turn{}
	}
	turn := g.turnOf(mem)
	if mem.told = ""; turn.Refusal != nil {
		mem.told = turn.text()
	}
	return turn
}

// mayQueue reports whether a cycle would do a pod any good. Without one it costs nothing.
func (m *machine) mayQueue(pod *v1.Pod) bool {
	g, mem := m.find(pod.UID)
	if g == nil {
		return true
	}
	turn := g.turnOf(mem)
	if turn.Refusal == nil {
		return true
	}
	hasNews := mem.told == "" || mem.told != turn.text() && !mem.inLine
	// If the patch of its reason was lost, the queue's next flush makes up for it.
	return g.reason != nil && (hasNews || !slices.ContainsFunc(pod.Status.Conditions, isUnschedulable))
}

// mendReason has a member hear its reason again if an older one turns up in its status. kube-scheduler
// skips a write that its cache makes look needless, and that cache may not have had the older one yet.
func (m *machine) mendReason(mem *member, before *v1.Pod) {
	if mem.told == "" || mem.told == mem.mended {
		return
	}
	reason := mem.told[:strings.LastIndex(mem.told, "\n")]
	if shown := reasonOf(mem.pod); shown != reasonOf(before) && !strings.Contains(shown, reason) {
		mem.told, mem.mended = "", mem.told
		m.effects.wake = append(m.effects.wake, mem.pod)
	}
}

func reasonOf(pod *v1.Pod) string {
	if i := slices.IndexFunc(pod.Status.Conditions, isUnschedulable); i >= 0 {
		return pod.Status.Conditions[i].Message
	}
	return ""
}

func isUnschedulable(condition v1.PodCondition) bool {
	return condition.Type == v1.PodScheduled && condition.Reason == v1.PodReasonUnschedulable
}
