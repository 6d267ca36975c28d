// Package explain implements kubectl zone explain: it simulates the scheduler for a pod, and says where the pod fits or why it waits.
// A subject is a pod to explain, from the cluster or from a file. An object is hidden if the user may not read it, or a dump lacks it.
package explain

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Verdict is the one-word result for a pod.
type Verdict string

// The verdicts.
const (
	Bound Verdict = "Bound"
	// Fits means that a node passes every check that was run.
	Fits           Verdict = "Fits"
	NoNodeFits     Verdict = "NoNodeFits"
	Invalid        Verdict = "InvalidSettings"
	Gated          Verdict = "Gated"
	OtherScheduler Verdict = "OtherScheduler"
	// NoScheduler means that the pod would fit, and that the scheduler is not running.
	NoScheduler Verdict = "NoScheduler"
	// Unexplained means that the scheduler refuses a pod which passes the checks run here.
	Unexplained Verdict = "Unexplained"
	// Unknown means that the user may not list nodes, or that the dump has none.
	Unknown Verdict = "Unknown"
)

// Good reports whether the pod is bound, or nothing was found that keeps it waiting.
func (v Verdict) Good() bool { return v == Bound || v == Fits }

// Report is the result of the command.
type Report struct {
	Config string         `json:"configSource"`
	Pods   []*Explanation `json:"pods"`
}

// Explanation is the result for one pod.
type Explanation struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	From      string  `json:"from,omitempty"`
	Profile   string  `json:"profile"`
	Verdict   Verdict `json:"verdict"`
	Summary   string  `json:"summary"`
	// SchedulerSays is the message of the pod's PodScheduled condition.
	SchedulerSays string    `json:"schedulerSays,omitempty"`
	Settings      []Setting `json:"settings,omitempty"`
	OutOfService  []Outage  `json:"outOfService,omitempty"`
	Home          *Home     `json:"home,omitempty"`
	Shares        *Shares   `json:"shares,omitempty"`
	Gang          *Gang     `json:"gang,omitempty"`
	Zones         []*Zone   `json:"zones,omitempty"`
	// Candidates are the nodes among which the scores would choose. For a gang's member it is only the node in the gang's plan.
	Candidates []string `json:"candidateNodes,omitempty"`
	// Preemption is set if no node fits, unless the other pods or the pod's priority are hidden.
	Preemption *Preemption `json:"preemption,omitempty"`
	Values     []Value     `json:"values,omitempty"`
	// GateWrites is the pod's node affinity after the gate has written the settings into it.
	GateWrites *v1.NodeAffinity `json:"gateWrites,omitempty"`
	Advice     []string         `json:"advice,omitempty"`
	NotChecked []string         `json:"notChecked,omitempty"`
}

// Preemption says whether evicting pods of lower priority would make room.
type Preemption struct {
	Helps bool   `json:"helps"`
	Node  string `json:"node,omitempty"`
	// Victims are written as namespace/name.
	Victims []string `json:"victims,omitempty"`
	WhyNot  string   `json:"whyNot,omitempty"`
}

// Setting is a setting that the pod has or inherits. An empty value switches it off.
type Setting struct {
	Name  settings.Name `json:"name"`
	Value string        `json:"value"`
	Level string        `json:"level"`
	// Ignored says why the setting does nothing for this pod.
	Ignored string `json:"ignored,omitempty"`
}

// Outage is a zone that is out of service.
type Outage struct {
	Zone  string           `json:"zone"`
	State reader.ZoneState `json:"state"`
	// Until is set for a closing that ends by itself.
	Until time.Time `json:"until,omitzero"`
}

// Home is the zone that the pod belongs in. Zone is "" if its group has none yet.
type Home struct {
	Zone  string `json:"zone"`
	From  string `json:"from"`
	Group string `json:"group,omitempty"`
	// Ordinal is set if zone-by-ordinal chose the zone.
	Ordinal *uint64 `json:"ordinal,omitempty"`
	// FallsBack is set if Zone is out of service and stays the group's home, while new members go to FallbackZone.
	// FallbackZone is "" until the first new member has chosen it.
	FallsBack    bool   `json:"takesRefuge,omitempty"`
	FallbackZone string `json:"refuge,omitempty"`
	// GroupLeaves is the group's former zone, if that is out of service and the whole group moves.
	GroupLeaves string `json:"groupLeaves,omitempty"`
	HoldOut
}

// Shares shows the shares of the pod's workload, and which of them is the pod's home.
type Shares struct {
	// Workload is the pod's controller, as Kind/name.
	Workload string `json:"workload"`
	SplitBy  string `json:"splitBy,omitempty"`
	// Zones and Values include this pod: where its node is, or at its home if it has no node.
	Zones  []shares.Status `json:"zones,omitempty"`
	Values []shares.Status `json:"values,omitempty"`
	// For a bound pod, Home is where it would go if it were placed now.
	Home   shares.Domain `json:"home"`
	Why    zones.Why     `json:"why"`
	Reason string        `json:"reason"`
	// DeletionCost is the value of the pod's deletion cost annotation.
	DeletionCost string `json:"deletionCost,omitempty"`
	// Gate says how the gate writes the home: "required", "requiredUntilReplaced" or "preferred".
	Gate string `json:"gate,omitempty"`
	HoldOut
}

// HoldOut says whether the pod waits for its home, and for how long, before it falls back.
type HoldOut struct {
	// Fallback is "never", "waiting" or "open".
	Fallback    string    `json:"fallback"`
	FallbackAt  time.Time `json:"fallbackAt,omitzero"`
	SecondsLeft int64     `json:"secondsLeft,omitempty"`
	// OnOutage is set if the hold-out also ends while the home zone is down.
	OnOutage bool `json:"onOutage,omitempty"`
	// EndedBy is set if the hold-out has ended before its deadline.
	EndedBy zones.Ending `json:"endedBy,omitempty"`
}

const never, waiting, open = "never", "waiting", "open"

// Gang describes the pod's PodGroup. Reason says why the pod gets no node, if it gets none.
type Gang struct {
	Name string `json:"name"`
	// APIGroup tells Kubernetes' own PodGroup from that of scheduler-plugins.
	APIGroup string `json:"apiGroup"`
	// MinMember and the counts of members are 0 if the PodGroup is missing or cannot be used.
	MinMember int `json:"minMember"`
	Waiting   int `json:"waiting"`
	Bound     int `json:"bound"`
	Succeeded int `json:"succeeded"`
	// OneByOne is set if the gang already has its minimum, so that further members are placed like any pod.
	OneByOne bool      `json:"oneByOne,omitempty"`
	Plan     *GangPlan `json:"plan,omitempty"`
	Gap      *GangGap  `json:"gap,omitempty"`
	Reason   string    `json:"reason,omitempty"`
}

// GangPlan assigns nodes to the members that would be bound together.
type GangPlan struct {
	// Domain is the topology domain of the plan, as a node label and its value. It is "" for the whole cluster.
	Domain string `json:"domain,omitempty"`
	// Size is the number of members in the plan. Members is filled in only the first time that a report shows the plan.
	Size    int      `json:"size"`
	Members []Member `json:"members,omitempty"`
	// Follows is set if the scheduler makes this plan only after the members of an earlier plan are bound.
	Follows bool `json:"follows,omitempty"`
	// Victims are the pods to preempt, as namespace/name. They must be gone before the members are bound.
	Victims []string `json:"victims,omitempty"`
}

// Member is one pod of a plan, and its node.
type Member struct {
	Pod  string `json:"pod"`
	Node string `json:"node"`
}

// GangGap says how many members have room, and how many need it, in the domain where the gang comes closest to fitting.
type GangGap struct {
	Domain string `json:"domain,omitempty"`
	Room   int    `json:"room"`
	Needed int    `json:"needed"`
}

// Zone says how many of a zone's nodes fit, and why the others do not. Name is "" for the nodes without a zone.
type Zone struct {
	Name    string    `json:"name"`
	Nodes   int       `json:"nodes"`
	Removed []Removal `json:"removed,omitempty"`
	Fit     int       `json:"fit"`
}

// Removal counts the nodes that were refused for one reason. A node counts only for the first filter that refuses it.
type Removal struct {
	Plugin string `json:"plugin"`
	Reason string `json:"reason"`
	Nodes  int    `json:"nodes"`
}

// Value is an annotation or label that the pod would get from its node.
type Value struct {
	Key string      `json:"key"`
	As  fields.Form `json:"as"`
	// Values are the distinct values among the nodes that the pod may get. "" stands for a node without one.
	Values   []string `json:"values"`
	Required bool     `json:"required"`
}
