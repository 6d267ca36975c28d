package groups

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const (
	// A vetoCache is reused for this many times as long as it took to build. That bounds its part of the scheduler's
	// time, however often members fail, and keeps a cheap one fresh.
	vetoCacheReuse = 20
	// retryInterval is how often one founder is requeued while vetoes limit the group. Many changes that end a veto,
	// such as one to another member's volume, do not requeue any founder.
	retryInterval = 30 * time.Second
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

// choiceState is what Choose remembers about a group between scheduling cycles. Store.mu guards it.
type choiceState struct {
	// vetoCache is used only by the scheduling cycle, without the lock. It is reused until staleAt.
	vetoCache *vetoCache
	staleAt   time.Time
	// newcomers are the waiting members that vetoCache has not seen yet.
	newcomers map[types.UID]*v1.Pod
	// withdrawn is set if a member has stopped waiting since vetoCache was built.
	withdrawn bool
	// heldBack is set if a veto has kept a founder out of a zone, and the members have not been requeued for a lifted veto since.
	heldBack bool
	// retryPod is the founder to requeue next, if any. If its attempt finds a veto gone, all members are requeued.
	retryPod types.UID
}

// Choose returns the zones that founder may pick, so that the other waiting members can follow. Only a scheduling cycle may call it.
func (s *Store) Choose(group zones.Group, labels zones.Labels, founder *v1.Pod, judge Judge) (choice Choice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, started := s.ensure(group, labels), s.clock.Now()
	if e.choiceState == nil {
		if pending := e.pods.pending; len(pending) == 0 || len(pending) == 1 && pending[founder.UID] != nil {
			return Choice{}
		}
		e.choiceState = &choiceState{}
	}
	defer s.dropIfUnused(e)
	state := e.choiceState
	c, unseen := state.vetoCache, state.newcomers
	if !started.Before(state.staleAt) {
		c, unseen, state.withdrawn = &vetoCache{}, e.pods.pending, false
	}
	state.newcomers = nil
	members := slices.Collect(maps.Values(unseen))
	s.unlocked(e, func() { choice = c.choice(judge, members, founder) })

	// If the cache was reused, retry as soon as it is stale: this attempt may have been caused by a change that the cache hides.
	now, retryAt := s.clock.Now(), state.staleAt
	if c != state.vetoCache {
		if state.heldBack && state.vetoCache.rulesOutMoreThan(c) {
			state.heldBack = false
			s.retries.Add(retry{e.id, true})
		}
		state.vetoCache, state.staleAt = c, now.Add(vetoCacheReuse*now.Sub(started))
		if retryAt = state.staleAt; !state.withdrawn {
			retryAt = now.Add(retryInterval)
		}
	}
	state.retryPod = ""
	if state.heldBack = state.heldBack || len(choice.Zones) > 0; state.heldBack {
		state.retryPod = founder.UID
		s.retries.AddAfter(retry{id: e.id}, retryAt.Sub(now))
	}
	return choice
}

// PeekChoice is Choose for a simulation. It changes nothing.
func (s *Store) PeekChoice(group zones.Group, founder *v1.Pod, judge Judge) Choice {
	return new(vetoCache).choice(judge, s.Waiting(group), founder)
}

// Waiting returns the members that have no node, and are not being deleted.
func (s *Store) Waiting(group zones.Group) []*v1.Pod {
	return slices.DeleteFunc(s.cluster.PodsOn(""), func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp != nil || !isMember(pod, group)
	})
}

// withdraw notes that a member waits no longer. Its vetoes may end with it, so the retry is brought forward.
func (s *Store) withdraw(e *entry, pod *v1.Pod) {
	if len(e.pods.pending) == 0 {
		e.choiceState = nil
	} else if state := e.choiceState; state != nil {
		take(&state.newcomers, pod.UID)
		if state.withdrawn = true; state.retryPod != "" {
			s.retries.AddAfter(retry{id: e.id}, state.staleAt.Sub(s.clock.Now()))
		}
	}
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

func (c *vetoCache) enter(judge Judge, member *v1.Pod) (kind string) {
	if kind = judge.Kind(member); c.first[kind] == nil {
		put(&c.first, kind, member)
		c.unasked = append(c.unasked, kind)
	}
	return kind
}

// choice adds members, and returns the zones that suit all that it has. If none does it allows all, since a split group is better than one that waits for ever.
func (c *vetoCache) choice(judge Judge, members []*v1.Pod, founder *v1.Pod) (choice Choice) {
	// A veto names the oldest member of its kind, so that the founder's reason does not change as others arrive.
	slices.SortFunc(members, workloads.CompareAge)
	for _, member := range members {
		if member.DeletionTimestamp == nil {
			c.enter(judge, member)
		}
	}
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
	return slices.ContainsFunc(c.zones, func(zone string) bool { return c.vetoes[zone] != Veto{} && later.vetoes[zone] == Veto{} })
}
