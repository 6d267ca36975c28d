package reader

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// ErrRefused starts the error of a command that could do what was asked, but will not, for the state of the zones.
var ErrRefused = errors.New("refusing")

// ZoneState is whether a zone is in service.
type ZoneState string

// The states. A zone that is both closed and down is Closed.
const (
	InService ZoneState = "inService"
	Down      ZoneState = "down"
	Closed    ZoneState = "closed"
)

// StateOf returns the state of a zone.
func StateOf(zone string, service zones.Service) ZoneState {
	switch {
	case service.Closed(zone):
		return Closed
	case service.Down(zone):
		return Down
	}
	return InService
}

// CheckZoneName refuses a name that no node could have as its zone.
func CheckZoneName(zone string) error {
	if zone == "" || len(validation.IsValidLabelValue(zone)) > 0 {
		return fmt.Errorf("%s is not a zone's name, which is the value of a node label", message.Quote(zone))
	}
	return nil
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
