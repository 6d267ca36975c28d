package zones

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

type weightList struct {
	settings.Value
	shares.Weights
}

func parseWeights(value settings.Value) (list weightList, err error) {
	switch list.Value = value; value.Name {
	case settings.Spread:
		list.Weights, err = shares.ParseSpread(value)
	case settings.Split:
		list.Weights, err = shares.ParseSplit(value)
	default:
		list.Weights, err = shares.ParseFloors(value)
	}
	return list, err
}

func (p *Policy) parseSpread(sources settings.Sources, written *parsed) (err error) {
	if written.spread, err = p.weights.Get(sources, settings.Spread, parseWeights); err != nil || !written.spread.Divides() {
		return err
	}
	for _, other := range []settings.Value{written.preferred.Value, written.byOrdinal.Value, written.groupBy} {
		if other.Level == written.spread.Level && len(settings.SplitList(other.Text)) > 0 {
			return written.spread.Errorf("contradicts %s: both choose the home zone, so remove one", other.Origin())
		}
	}
	return nil
}

func (p *Policy) parseSplit(sources settings.Sources, written *parsed) (err error) {
	if written.splitBy, err = parseLabelKey(sources, settings.SplitBy); err != nil {
		return err
	}
	if written.split, err = p.weights.Get(sources, settings.Split, parseWeights); err != nil {
		return err
	}
	floors, err := p.weights.Get(sources, settings.SplitMin, parseWeights)
	switch split := &written.split; {
	case err != nil:
		return err
	// Switching off split or split-by also switches off a split or split-min that is inherited from a less specific level.
	case !split.Divides() && split.Level < floors.Level, written.splitBy.Text == "" && written.splitBy.Level < split.Level:
		split.Weights = shares.Weights{}
		return nil
	case split.Divides() && written.splitBy.Text == "":
		return split.Errorf("it needs %s, the node label that has these values", settings.SplitBy.Key())
	}
	var unlisted string
	if written.split.Weights, unlisted = written.split.WithFloors(floors.Weights); unlisted != "" {
		return floors.Errorf("%s has a floor, but %s does not list it: add it there, with weight 0 if it gets no more", message.Quote(unlisted), settings.Split.Key())
	}
	return nil
}

// Sharing is how a pod's workload is divided.
type Sharing struct {
	// Shares of an even spread have no zones until Including adds them.
	shares.Shares
	Labels Labels
	// SplitBy is the node label that has the values, or "".
	SplitBy string
	// Spread and Split are the settings behind each part of the shares.
	Spread, Split settings.Value
	// Allows reports whether the zones setting admits a zone.
	Allows func(zone string) bool

	fallback fallback
}

// applyShares sets r.Sharing, and drops the zone settings that a spread overrides.
func (r *Rules) applyShares(pod *v1.Pod) error {
	if metav1.GetControllerOfNoCopy(pod) == nil {
		for _, list := range []weightList{r.spread, r.split} {
			if list.Divides() && list.Level == settings.PodLevel {
				return list.Errorf("the pod has no controller, so there is no workload to divide: create it with a Deployment, StatefulSet or Job")
			}
		}
		return nil
	}
	spreads := r.spread.Divides() && !r.outranksSpread(pod)
	if !spreads && !r.split.Divides() {
		return nil
	}
	s := &Sharing{Labels: r.labels, Allows: r.allows, fallback: r.fallback}
	if r.split.Divides() {
		s.Values, s.Split, s.SplitBy = r.split.Weights, r.split.Value, r.splitBy.Text
	}
	if r.Sharing = s; !spreads {
		return nil
	}
	r.preferred, r.byOrdinal, r.groupBy = zoneList{}, zoneList{}, settings.Value{}
	if s.Zones, s.Spread = r.spread.Weights, r.spread.Value; len(r.allowed.zones) > 0 {
		s.Zones = s.Zones.Only(r.allows)
	}
	if !s.Zones.Usable() {
		return r.spread.Errorf("it gives no share to a zone of %s (%s), so they contradict each other", r.allowed.Origin(), message.QuoteAll(r.allowed.zones))
	}
	return nil
}

// outranksSpread reports whether a more specific setting gives this pod a home zone.
func (r *Rules) outranksSpread(pod *v1.Pod) bool {
	_, member := pod.Labels[r.groupBy.Text]
	return len(r.preferred.zones) > 0 && r.preferred.Level < r.spread.Level ||
		len(r.byOrdinal.zones) > 0 && r.byOrdinal.Level < r.spread.Level && (r.numbered || r.byOrdinal.Level == settings.PodLevel) ||
		member && r.groupBy.Level < r.spread.Level
}

// DomainOf returns where a pod on node counts.
func (s *Sharing) DomainOf(node *v1.Node) shares.Domain {
	return s.Domain(s.Labels.Of(node), node.Labels[s.SplitBy])
}

// HoldOut returns how long a pod accepts only its share. newVolume is as in Situation.
func (s *Sharing) HoldOut(newVolume bool) time.Duration {
	if s.Strict(newVolume) {
		return Never
	}
	return s.fallback.after
}

// Strict reports whether a pod waits for its share even while that is out of service.
func (s *Sharing) Strict(newVolume bool) bool {
	return s.fallback.explicitNever() || newVolume && !s.fallback.freesNewVolume()
}

// OnOutage reports whether a pod stops holding out while its home zone is down.
func (s *Sharing) OnOutage() bool { return s.fallback.onOutage }

// Serving returns the shares divided among only the zones in service. If none of those has a share, it changes nothing.
func (s *Sharing) Serving(service Service) shares.Shares {
	serving := s.Shares
	if !service.Full() {
		if left := s.Zones.Only(func(zone string) bool { return !service.Out(zone) }); left.Divides() {
			serving.Zones = left
		}
	}
	return serving
}

// LetsGo reports whether the state of the zones ends a pod's hold-out for its share in that zone, which may be "".
func (s *Sharing) LetsGo(zone string, service Service, newVolume bool) bool {
	return s.fallback.endsHoldOut(zone, service, newVolume)
}

// Including adds zones to an even spread, as far as the zones setting allows them. Other shares are returned as they are. Callers add
// the zones where the workload runs, whatever the state of their nodes, or a brief taint would make the pods there count as away.
func (s *Sharing) Including(zones ...string) *Sharing {
	if !s.Zones.Even {
		return s
	}
	all := slices.Clone(s.Zones.Names())
	for _, zone := range zones {
		if zone != "" && s.Allows(zone) && !s.Zones.Lists(zone) {
			all = append(all, zone)
		}
	}
	if len(all) == len(s.Zones.Names()) {
		return s
	}
	slices.Sort(all)
	wider := *s
	wider.Zones = s.Zones.Over(slices.Compact(all))
	return &wider
}

// Describe puts a domain into words.
func (s *Sharing) Describe(domain shares.Domain) string {
	zone, value := "zone "+message.Quote(domain.Zone), message.Quote(s.SplitBy+"="+domain.Value)
	if domain.Zone == "" {
		zone = "no zone"
	}
	if domain.Value == "" {
		value = "no listed value of " + message.Quote(s.SplitBy)
	}
	switch {
	case !s.Values.Divides():
		return zone
	case !s.Zones.Divides():
		return value
	}
	return zone + " with " + value
}
