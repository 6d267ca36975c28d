package drill

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// Report is the forecast for each zone.
type Report struct {
	Zones []*Zone `json:"zones"`
	// Checked is how many running workloads the report is about, whether or not they lose a pod.
	Checked int `json:"workloadsChecked"`
	// Assumptions hold for every drill, and Notes for this one.
	Assumptions []string `json:"assumptions"`
	Notes       []string `json:"notes,omitempty"`
	// Missing are the kinds that were not read, whether or not the forecast needed them.
	Missing []reader.Gap `json:"missing,omitempty"`
	Config  string       `json:"config"`
}

// Survives reports whether every workload survives the loss of any one zone.
func (r *Report) Survives() bool {
	return !slices.ContainsFunc(r.Zones, func(zone *Zone) bool { return zone.Verdict != Survives })
}

// Zone is the forecast for the loss of one zone.
type Zone struct {
	Zone string `json:"zone"`
	// Verdict is the worst verdict among Workloads.
	Verdict Verdict `json:"verdict"`
	Nodes   int     `json:"nodes"`
	// Workloads are those that lose a pod, the worst first.
	Workloads []*Workload `json:"workloads"`
	// Lacks adds up the requests of the replacements that find no room, including workloads that are not reported.
	Lacks          v1.ResourceList `json:"lacks,omitempty"`
	OrdersTried    int             `json:"ordersTried"`
	DependsOnOrder bool            `json:"dependsOnOrder"`
	// AtRisk are the workloads that lose no pod in the reported order, and are preempted in another.
	AtRisk []Ref `json:"atRisk,omitempty"`
}

// Ref names a workload.
type Ref = cluster.Ref

// Workload is the forecast for one workload.
type Workload struct {
	Ref
	// Replicas counts the pods that are ready now, and Unready the others. Lost includes Preempted.
	Replicas       int        `json:"replicas"`
	Unready        int        `json:"unready,omitempty"`
	Lost           int        `json:"lost"`
	Replaced       int        `json:"replaced"`
	Preempted      int        `json:"preempted,omitempty"`
	Verdict        Verdict    `json:"verdict"`
	Reason         string     `json:"reason"`
	DependsOnOrder bool       `json:"dependsOnOrder,omitempty"`
	Findings       []*Finding `json:"findings,omitempty"`
}

// Verdict sums up a workload's outcome.
type Verdict string

// The verdicts, from best to worst.
const (
	Survives    Verdict = "Survives"
	Degraded    Verdict = "Degraded"
	Interrupted Verdict = "Interrupted"
	Down        Verdict = "Down"
)

func (v Verdict) severity() int {
	return slices.Index([]Verdict{Survives, Degraded, Interrupted, Down}, v)
}

// Finding is one thing that goes wrong for a workload.
type Finding struct {
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
	// reasons are the filters' own, which Detail quotes.
	reasons sets.Set[string]
}

// Cause is the kind of a finding.
type Cause string

// The causes for which a pod is not replaced.
const (
	Spread       Cause = "spread"
	Volume       Cause = "volume"
	Pin          Cause = "pin"
	Room         Cause = "room"
	PodAffinity  Cause = "podAffinity"
	NoController Cause = "noController"
	Toleration   Cause = "toleration"
	Ordered      Cause = "ordered"
	JobFails     Cause = "jobFails"
	Gang         Cause = "gang"
	Unknown      Cause = "unknown"
)

// The causes of other harm to a workload.
const (
	OneZone   Cause = "oneZone"
	Preempted Cause = "preempted"
	Budget    Cause = "budget"
	Majority  Cause = "majority"
	HoldOut   Cause = "holdOut"
)
