package settings

import (
	"sync"

	"k8s.io/utils/lru"
)

const (
	// A value of fewer bytes is parsed as fast as it is looked up, so it is not cached.
	shortestRemembered = 128
	maxRemembered      = 256
)

// Memo caches the parsed form of long values, because queueing hints read the settings of every waiting pod on
// each change of a node, while they hold the queue's lock. The zero value is ready for use.
type Memo[T any] struct {
	create sync.Once
	parsed *lru.Cache
}

type outcome[T any] struct {
	result T
	err    error
}

// Get looks a setting up and parses it. parse must be the same in every call, and callers must not change its result.
func (m *Memo[T]) Get(sources Sources, name Name, parse func(Value) (T, error)) (result T, _ error) {
	value, err := sources.Get(name)
	if err != nil {
		return result, err
	}
	if len(value.Text) < shortestRemembered {
		return parse(value)
	}
	m.create.Do(func() { m.parsed = lru.New(maxRemembered) })
	if known, found := m.parsed.Get(value); found {
		return known.(outcome[T]).result, known.(outcome[T]).err
	}
	result, err = parse(value)
	m.parsed.Add(value, outcome[T]{result, err})
	return result, err
}
