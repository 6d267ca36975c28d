package groups

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

const (
	// A vetoCache is reused for this many times as long as it took to build. That bounds its part of the scheduler's
	// time, however often members fail, and keeps a cheap one fresh.
	vetoCacheReuse = 20
	// retryInterval is how often one founder is requeued while vetoes limit the group. Many changes that end a veto,
	// such as one to another member's volume, do not requeue any founder.
	retryInterval = 30 * time.Second
)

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
	// retryPod is the founder to requeue at retryAt, if any. If its attempt finds a veto gone, all members are requeued.
	retryPod types.UID
	retryAt  time.Time
}

// Choose returns the zones that founder may pick, so that the other waiting members can follow. Only a scheduling cycle may call it.
func (s *Store) Choose(group zones.Group, labels zones.Labels, founder *v1.Pod, judge Judge) Choice {
	started := s.clock.Now()
	e, state, c, members := s.loadVetoCache(group, labels, founder, started)
	if c == nil {
		return Choice{}
	}
	c.add(judge, members)
	choice := c.choice(judge, founder)

	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := s.clock.Now(), state.staleAt
	if c != state.vetoCache {
		if state.heldBack && state.vetoCache.rulesOutMoreThan(c) {
			state.heldBack, e.needsRequeue = false, true
			s.queue.Add(e.id)
		}
		state.vetoCache, state.staleAt = c, now.Add(vetoCacheReuse*now.Sub(started))
		if next = state.staleAt; !state.withdrawn {
			next = now.Add(retryInterval)
		}
	}
	state.retryPod = ""
	if state.heldBack = state.heldBack || len(choice.Zones) > 0; state.heldBack {
		// If the cache was reused, retry as soon as it is stale: this attempt may have been caused by a change that the cache hides.
		state.retryPod, state.retryAt = founder.UID, next
		s.queue.AddAfter(e.id, next.Sub(now))
	}
	return choice
}

// loadVetoCache returns the group's cache, or a new one, and the members that it lacks. The cache is nil if no other member waits.
func (s *Store) loadVetoCache(group zones.Group, labels zones.Labels, founder *v1.Pod, now time.Time) (*entry, *choiceState, *vetoCache, []*v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensure(group, labels)
	if e.choiceState == nil {
		if pending := e.pods.pending; len(pending) == 0 || len(pending) == 1 && pending[founder.UID] != nil {
			return nil, nil, nil, nil
		}
		e.choiceState = &choiceState{}
	}
	state := e.choiceState
	c, members := state.vetoCache, state.newcomers
	if !now.Before(state.staleAt) {
		c, members, state.withdrawn = &vetoCache{}, e.pods.pending, false
	}
	state.newcomers = nil
	return e, state, c, staying(slices.Collect(maps.Values(members)))
}

func staying(pods []*v1.Pod) []*v1.Pod {
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// PeekChoice is Choose for a simulation. It changes nothing.
func (s *Store) PeekChoice(group zones.Group, founder *v1.Pod, judge Judge) Choice {
	var c vetoCache
	c.add(judge, s.Waiting(group))
	return c.choice(judge, founder)
}

// Waiting returns the members that have no node, and are not being deleted. It walks the pods of their namespace.
func (s *Store) Waiting(group zones.Group) []*v1.Pod {
	return staying(slices.DeleteFunc(s.podsIn(group.Namespace), func(pod *v1.Pod) bool {
		if pod.Spec.NodeName != "" || pod.Labels[group.Key] != group.Value {
			return true
		}
		_, member := MemberOf(pod, group.Key)
		return !member
	}))
}

// noteNewcomer records a member that has begun to wait, for the next Choose.
func (f *podSet) noteNewcomer(pod *v1.Pod) {
	for _, e := range f.entries {
		if e.choiceState != nil {
			put(&e.choiceState.newcomers, pod.UID, pod)
		}
	}
}

// noteWithdrawal records that a member waits no longer. Its vetoes may end with it, so the retry is brought forward.
func (e *entry) noteWithdrawal(pod types.UID) {
	if state := e.choiceState; state != nil {
		take(&state.newcomers, pod)
		state.withdrawn, state.retryAt = true, state.staleAt
		if len(e.pods.pending) == 0 {
			e.choiceState = nil
		}
	}
}

// dueRetry returns retryPod if it is due, or if a requeue is pending anyway. If that pod waits no longer, it has all members requeued.
func (s *Store) dueRetry(e *entry) []*v1.Pod {
	state := e.choiceState
	if state == nil || state.retryPod == "" {
		return nil
	}
	if wait := state.retryAt.Sub(s.clock.Now()); wait > 0 && !e.needsRequeue {
		s.queue.AddAfter(e.id, wait)
		return nil
	}
	retryPod := e.pods.pending[state.retryPod]
	if state.retryPod = ""; retryPod == nil || retryPod.DeletionTimestamp != nil {
		e.needsRequeue = true
		return nil
	}
	return []*v1.Pod{retryPod}
}
