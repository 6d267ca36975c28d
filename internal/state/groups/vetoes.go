package groups

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Judge tells which zones a waiting member could use.
type Judge interface {
	// Zones are those that a group may be founded in, sorted.
	Zones() []string
	// Kind is equal for two members only if they can use the same zones. It is cheap: it looks at no node.
	Kind(member *v1.Pod) string
	// Objections says, for each zone that the member cannot use, why not.
	Objections(member *v1.Pod) map[string]string
}

// Veto names a member that cannot use a zone, and the cause.
type Veto struct{ Member, Cause string }

// Choice limits a founder to the zones that suit the other waiting members. The zero value allows every zone.
type Choice struct {
	// Zones are those that the founder and the other members can all use.
	Zones []string
	// Vetoes has one entry for each other zone that the founder alone could use.
	Vetoes []Veto
}

// vetoCache collects the objections of a group's waiting members. It checks one member of each Kind, and none while all are alike.
type vetoCache struct {
	// first holds the oldest member of each kind, and unasked the kinds whose objections are not in vetoes yet.
	first   map[string]*v1.Pod
	unasked []string
	// objections are by kind, then by zone.
	objections map[string]map[string]string
	zones      []string
	vetoes     map[string]Veto
}

func (c *vetoCache) add(judge Judge, members []*v1.Pod) {
	// A veto names the oldest member of its kind, so that the founder's reason does not change as others arrive.
	slices.SortFunc(members, func(a, b *v1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	for _, member := range members {
		c.enter(judge, member)
	}
}

func (c *vetoCache) enter(judge Judge, member *v1.Pod) (kind string) {
	if kind = judge.Kind(member); c.first[kind] == nil {
		put(&c.first, kind, member)
		c.unasked = append(c.unasked, kind)
	}
	return kind
}

// choice returns the zones that suit every member. If none does it allows all, since a split group is better than one that waits for ever.
func (c *vetoCache) choice(judge Judge, founder *v1.Pod) (choice Choice) {
	if len(c.first) == 0 {
		return Choice{}
	}
	own := c.enter(judge, founder)
	if len(c.first) == 1 {
		return Choice{}
	}
	if c.zones == nil {
		c.zones = judge.Zones()
	}
	for ; len(c.unasked) > 0 && len(c.vetoes) < len(c.zones); c.unasked = c.unasked[1:] {
		c.ask(judge, c.unasked[0])
	}
	for _, zone := range c.zones {
		switch veto, vetoed := c.vetoes[zone]; {
		case c.objections[own][zone] != "":
		case vetoed:
			choice.Vetoes = append(choice.Vetoes, veto)
		default:
			choice.Zones = append(choice.Zones, zone)
		}
	}
	if len(choice.Zones) == 0 || len(choice.Vetoes) == 0 {
		return Choice{}
	}
	return choice
}

// ask records the vetoes of one kind of member. A member that can use no zone gets no veto, since no choice would help it.
func (c *vetoCache) ask(judge Judge, kind string) {
	objections := judge.Objections(c.first[kind])
	put(&c.objections, kind, objections)
	if !slices.ContainsFunc(c.zones, func(zone string) bool { return objections[zone] == "" }) {
		return
	}
	for _, zone := range c.zones {
		if _, vetoed := c.vetoes[zone]; !vetoed && objections[zone] != "" {
			put(&c.vetoes, zone, Veto{Member: c.first[kind].Name, Cause: objections[zone]})
		}
	}
}

// rulesOutMoreThan reports whether later may allow a founder a zone that c did not.
func (c *vetoCache) rulesOutMoreThan(later *vetoCache) bool {
	if len(later.vetoes) == len(later.zones) || !slices.Equal(c.zones, later.zones) {
		return true
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.vetoes)), func(zone string) bool { return later.vetoes[zone] == Veto{} })
}
