package scope

import (
	"time"
)

// Packing is a gang's pack-by. The zero value packs nothing.
type Packing struct {
	// Keys are node labels, the narrowest first.
	Keys []string
	// Anywhere is set if a gang that fits in no single domain of any key may be placed across domains.
	Anywhere bool
}

// Together is what a pod's settings mean for placing its gang as a whole.
type Together struct {
	Packing
	// Group is the pod's group, or "". Zone is the group's zone, or "" if the first member to be placed chooses it.
	Group, Zone string
	// Scatters is set if the pod may leave its group's zone.
	Scatters bool
	// Changes is when the pod's hold-out ends and its route widens, or zero.
	Changes time.Time
	// Ordinal is the pod's replica number, if Numbered is set.
	Ordinal  uint64
	Numbered bool
}
