// Package shares is the arithmetic of dividing a workload among zones (spread) and among the values of a node
// label (split): where the next pod belongs, and in what order pods should be removed. A domain is a pair of a
// zone and a value. The shortest domain is the one furthest below its share. A floor is a value's split-min.
//
// It apportions by the Sainte-Laguë method, in which the next pod goes to the highest weight ÷ (2 × pods + 1). A
// pod never has to move as the workload grows, so one order serves every size.
package shares

import "cmp"

// Shares are how one workload is divided. Either Zones or Values may be unset.
type Shares struct{ Zones, Values Weights }

// Domain is a zone and a value. Each is "" if the workload is not divided by it.
type Domain struct {
	Zone  string `json:"zone,omitempty"`
	Value string `json:"value,omitempty"`
}

// Domain returns where a node with that zone and value counts. All values that are not listed count as one.
func (s Shares) Domain(zone, value string) Domain {
	if !s.Zones.Divides() {
		zone = ""
	}
	if !s.Values.Lists(value) {
		value = ""
	}
	return Domain{zone, value}
}

// Equal reports whether both divide a workload alike.
func (s Shares) Equal(other Shares) bool {
	return s.Zones.text == other.Zones.text && s.Values.text == other.Values.text
}

// tier is the class of a priority. A lower tier always gets the next pod first.
type tier int8

const (
	belowFloor tier = iota
	weighted
	onlyFallback
	unlisted
)

// priority ranks a zone or a value for the next pod.
type priority struct {
	tier         tier
	pods, weight int64
}

func (s share) priority(pods int64) priority {
	switch {
	case pods < s.floor:
		return priority{belowFloor, pods, s.floor}
	case s.weight > 0:
		return priority{weighted, pods, s.weight}
	case s.listed:
		return priority{onlyFallback, pods, 1}
	}
	return priority{unlisted, pods, 1}
}

// compare is negative if c comes first.
func (c priority) compare(other priority) int {
	return cmp.Or(int(c.tier-other.tier), cmp.Compare((2*c.pods+1)*other.weight, (2*other.pods+1)*c.weight))
}

// minima returns, in their order, the items that tie for the lowest key.
func minima[Item, Key any](items []Item, keyOf func(Item) Key, compare func(a, b Key) int) (tied []Item) {
	var lowest Key
	for i, item := range items {
		if key := keyOf(item); i == 0 || compare(key, lowest) < 0 {
			lowest, tied = key, append(tied[:0], item)
		} else if compare(key, lowest) == 0 {
			tied = append(tied, item)
		}
	}
	return tied
}

// shortest lists the names that are furthest below their share.
func (w Weights) shortest(pods map[string]int64) []string {
	return minima(w.names, func(name string) priority { return w.byName[name].priority(pods[name]) }, priority.compare)
}

// need ranks a domain for the next pod.
type need struct {
	value, zone priority
	// inValue is the zone's priority when only the pods on this value are counted.
	inValue priority
	// drift is -1 if the zone must get the value's next pod to stay near its share of them, and 1 if it must not.
	drift int8
}

// maxDriftQuarters keeps a value's pods within two of their zone shares. Without it, equal
// weights for zones and values, such as 2:1 and 2:1, would put each value into one zone.
const maxDriftQuarters = 7

// need takes the numbers of pods in a domain, in its zone and on its value.
func (s Shares) need(zone, value share, inDomain, inZone, onValue int64) need {
	result := need{value: value.priority(onValue), zone: zone.priority(inZone), inValue: zone.priority(inDomain)}
	if !value.listed || zone.weight == 0 {
		return result
	}
	// short and limit are numbers of pods, multiplied by 4 × the total weight to keep them whole.
	short, limit := 4*((onValue+1)*zone.weight-inDomain*s.Zones.total), maxDriftQuarters*s.Zones.total
	if short > limit {
		result.drift = -1
	} else if 4*s.Zones.total-short > limit {
		result.drift = 1
	}
	return result
}

// compare is negative if n comes first: by its value, and then by its zone.
func (n need) compare(other need) int {
	return cmp.Or(n.compareShortfall(other), n.inValue.compare(other.inValue))
}

// compareShortfall is compare without the tie-break.
func (n need) compareShortfall(other need) int {
	if order := n.value.compare(other.value); order != 0 {
		return order
	}
	if n.zone.tier == other.zone.tier && n.drift != other.drift {
		return int(n.drift - other.drift)
	}
	return n.zone.compare(other.zone)
}
