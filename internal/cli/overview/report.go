// Package overview sets each workload's pods by zone beside its shares, and says who is away from home.
package overview

import (
	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
)

// Report is the result of kubectl zone workloads.
type Report struct {
	Config    string      `json:"configSource"`
	Workloads []*Workload `json:"workloads"`
	Notes     []string    `json:"notes,omitempty"`

	namespace string
}

// Workload is a top-level one, such as a Deployment, or a pod without a controller.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Counts
	// Revisions are the controllers that it runs its pods through. Shares hold for each by itself, and Counts adds them up.
	Revisions []Revision `json:"revisions,omitempty"`
	// Away has the next to move first, within a revision.
	Away []Away `json:"away"`
}

// Revision is the pods of one ReplicaSet or Job.
type Revision struct {
	Name string `json:"name"`
	Counts
}

// Counts leave out terminating and finished pods.
type Counts struct {
	// Pods includes the Pending ones, which have no node.
	Pods    int   `json:"pods"`
	Pending int   `json:"pending"`
	Zones   []Row `json:"zones"`
	// Values are those of a split.
	Values []Row `json:"values,omitempty"`
}

// Row is one zone, or one value of a split.
type Row struct {
	// Name is "" for the nodes that have no zone, or none of the listed values.
	Name string `json:"name"`
	// Label is the split-by of a value, and State is a zone's.
	Label string        `json:"label,omitempty"`
	State cluster.State `json:"state,omitempty"`
	Pods  int           `json:"pods"`
	// Share is how many pods belong here now: by the shares, or else by their home zones. It is nil if nothing says.
	Share *int `json:"share,omitempty"`
	Away  int  `json:"away"`
	// Terminating is counted only in a zone that is out of service, and is no part of Pods.
	Terminating int `json:"terminating,omitempty"`
}

// Away is a pod outside its home zone, or beyond its share.
type Away struct {
	Pod  string `json:"pod"`
	Zone string `json:"zone"`
	// Home is "" for a pod that is beyond its share.
	Home        string `json:"home,omitempty"`
	ReturnAfter string `json:"returnAfter,omitempty"`
	// Stays says why it is not moved home. If it is "", that still takes room there and a workload that is ready.
	Stays string `json:"stays,omitempty"`
}
