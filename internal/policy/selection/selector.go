package selection

import (
	"fmt"
	"math"
	"strconv"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// selector matches as labels.Requirements do, but its time depends on the number of the node's labels, not of
// requirements. A setting may hold a thousand requirements, and is tried on every node.
type selector struct {
	requirements []labels.Requirement
	text, origin string
	// needed are the keys that a node must have, and unneeded those that it may lack.
	needed   []*keyRule
	unneeded map[string]*keyRule
	// reasons caches the message for each requirement, built on first use.
	reasons []atomic.Pointer[string]
}

// position is an index into a selector's requirements.
type position int

// none comes after every position, so that min finds the first failure.
const none position = math.MaxInt

// keyRule merges all requirements on one key. Each position names the requirement that fails in that case, or is none.
type keyRule struct {
	key                 string
	ifAbsent, ifPresent position
	ifValue             map[string]position
	// listed holds the values of the first "in" requirement, and allowed those of them that every later "in" has too.
	listed, allowed sets.Set[string]
	ifUnlisted      position
	// Of several ">" or "<", only the strictest is kept.
	above, below bound
}

type bound struct {
	limit int64
	blame position
}

func newSelector(requirements []labels.Requirement, origin string) *selector {
	s := &selector{
		requirements: requirements, text: labels.Requirements(requirements).String(), origin: origin,
		unneeded: map[string]*keyRule{}, reasons: make([]atomic.Pointer[string], len(requirements)),
	}
	for i := range requirements {
		key := requirements[i].Key()
		rule := s.unneeded[key]
		if rule == nil {
			rule = &keyRule{key: key, ifAbsent: none, ifPresent: none, ifUnlisted: none, above: bound{blame: none}, below: bound{blame: none}}
			s.unneeded[key] = rule
		}
		if rule.add(&requirements[i], position(i)); rule.ifAbsent == position(i) {
			s.needed = append(s.needed, rule)
		}
	}
	for _, rule := range s.needed {
		delete(s.unneeded, rule.key)
	}
	return s
}

func (k *keyRule) add(requirement *labels.Requirement, at position) {
	if !requirement.Matches(labels.Set{}) {
		k.ifAbsent = min(k.ifAbsent, at)
	}
	values := requirement.ValuesUnsorted()
	switch operator := requirement.Operator(); operator {
	case operators.DoesNotExist:
		k.ifPresent = min(k.ifPresent, at)
	case operators.NotIn, operators.NotEquals:
		k.refuse(values, at)
	case operators.In, operators.Equals, operators.DoubleEquals:
		if k.listed == nil {
			k.listed, k.allowed, k.ifUnlisted = sets.New(values...), sets.New(values...), at
		} else {
			dropped := k.allowed.Difference(sets.New(values...)).UnsortedList()
			k.refuse(dropped, at)
			k.allowed.Delete(dropped...)
		}
	case operators.GreaterThan, operators.LessThan:
		limit, _ := strconv.ParseInt(values[0], 10, 64) // The parser has checked it.
		if operator == operators.GreaterThan && (k.above.blame == none || limit > k.above.limit) {
			k.above = bound{limit, at}
		} else if operator == operators.LessThan && (k.below.blame == none || limit < k.below.limit) {
			k.below = bound{limit, at}
		}
	}
}

func (k *keyRule) refuse(values []string, at position) {
	if k.ifValue == nil {
		k.ifValue = map[string]position{}
	}
	for _, value := range values {
		if _, refused := k.ifValue[value]; !refused {
			k.ifValue[value] = at
		}
	}
}

func (k *keyRule) failure(value string) position {
	first := k.ifPresent
	if at, refused := k.ifValue[value]; refused {
		first = min(first, at)
	}
	if !k.listed.Has(value) {
		first = min(first, k.ifUnlisted)
	}
	if k.above.blame != none || k.below.blame != none {
		number, err := strconv.ParseInt(value, 10, 64)
		if err != nil || number <= k.above.limit {
			first = min(first, k.above.blame)
		}
		if err != nil || number >= k.below.limit {
			first = min(first, k.below.blame)
		}
	}
	return first
}

func (s *selector) firstFailure(nodeLabels map[string]string) position {
	first := none
	for _, rule := range s.needed {
		value, present := nodeLabels[rule.key]
		if !present {
			first = min(first, rule.ifAbsent)
			break
		}
		first = min(first, rule.failure(value))
	}
	switch {
	case len(s.unneeded) > len(nodeLabels):
		for key, value := range nodeLabels {
			if rule := s.unneeded[key]; rule != nil {
				first = min(first, rule.failure(value))
			}
		}
	case len(s.unneeded) > 0:
		for key, rule := range s.unneeded {
			if value, present := nodeLabels[key]; present {
				first = min(first, rule.failure(value))
			}
		}
	}
	return first
}

func (s *selector) reject(nodeLabels map[string]string) string {
	at := s.firstFailure(nodeLabels)
	if at == none {
		return ""
	}
	if s.reasons[at].Load() == nil {
		s.reasons[at].Store(new(fmt.Sprintf("node(s) didn't match %s (%s)", message.Quote(s.requirements[at].String()), s.origin)))
	}
	return *s.reasons[at].Load()
}
