// Package overview implements kubectl zone workloads: it compares each workload's pods with its shares, and lists the pods that are away.
package overview

import (
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// Report is the result of kubectl zone workloads.
type Report struct {
	Config    string      `json:"configSource"`
	Workloads []*Workload `json:"workloads"`
	Notes     []string    `json:"notes,omitempty"`

	namespace string
}

// Workload is a top-level controller, such as a Deployment, or a pod without a controller.
type Workload struct {
	cluster.Ref
	Counts
	// Revisions are the workload's ReplicaSets or Jobs. Each has shares of its own, and Counts is their sum.
	Revisions []Revision `json:"revisions,omitempty"`
	// Away is ordered, within each revision, so that the next pod to be moved comes first.
	Away []Away `json:"away"`
}

// Revision is the pods of one ReplicaSet or Job.
type Revision struct {
	Name string `json:"name"`
	Counts
}

// Counts leave out terminating and finished pods.
type Counts struct {
	// Pods includes Pending, the pods without a node.
	Pods    int   `json:"pods"`
	Pending int   `json:"pending"`
	Zones   []Row `json:"zones"`
	// Values has a row for each value of the split-by label.
	Values []Row `json:"values,omitempty"`
}

// Row is one zone, or one value of a split.
type Row struct {
	// Name is "" for the nodes that have no zone, or none of the listed values.
	Name string `json:"name"`
	// Label is set for a value of a split, and is the split-by label. State is set for a zone.
	Label string           `json:"label,omitempty"`
	State reader.ZoneState `json:"state,omitempty"`
	Pods  int              `json:"pods"`
	// Share is how many pods belong here now: by the shares, of those that have a node, or else by their home zones.
	// It is nil if the workload has neither.
	Share *int `json:"share,omitempty"`
	Away  int  `json:"away"`
	// Terminating is counted only in a zone that is out of service, and is not included in Pods.
	Terminating int `json:"terminating,omitempty"`
}

// Away is a pod outside its home zone, or beyond its share.
type Away struct {
	Pod  string `json:"pod"`
	Zone string `json:"zone"`
	// Home is "" for a pod that is beyond its share.
	Home        string `json:"home,omitempty"`
	ReturnAfter string `json:"returnAfter,omitempty"`
	// Stays says why the pod is not moved home. Even if it is "", a move needs room at home and a workload that is ready.
	Stays string `json:"stays,omitempty"`
}
