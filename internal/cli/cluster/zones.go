package cluster

import (
	"fmt"
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// State is whether a zone is in service.
type State string

// The states. A zone that is both closed and down is Closed.
const (
	InService State = "inService"
	Down      State = "down"
	Closed    State = "closed"
)

// StateOf returns the state of a zone.
func StateOf(zone string, service zones.Service) State {
	switch {
	case service.Closed(zone):
		return Closed
	case service.Down(zone):
		return Down
	}
	return InService
}

// CheckZone refuses a name that is not among those of the zones that have nodes.
func CheckZone(zone string, existing []string, labels zones.Labels) error {
	switch {
	case slices.Contains(existing, zone):
		return nil
	case len(existing) == 0:
		return fmt.Errorf("no node is in zone %s, and none has the label %s", message.Quote(zone), labels[0])
	}
	return fmt.Errorf("no node is in zone %s; the zones that have nodes are %s", message.Quote(zone), message.QuoteAll(existing))
}
